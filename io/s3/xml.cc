#include "io/s3/xml.h"

#include <boost/property_tree/xml_parser.hpp>
#include <sstream>

namespace paceline::s3 {

Xml ParseXml(const std::string& text) {
  Xml xml;
  std::istringstream stream(text);
  try {
    boost::property_tree::read_xml(stream, xml);
  } catch (const boost::property_tree::xml_parser_error&) {
    return {};
  }
  return xml;
}

std::string ToText(const Xml& xml) {
  std::ostringstream stream;
  boost::property_tree::write_xml(stream, xml);
  return stream.str();
}

}  // namespace paceline::s3
