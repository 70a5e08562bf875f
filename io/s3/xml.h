// The XML in which AWS answers.
#pragma once

#include <boost/property_tree/ptree.hpp>
#include <string>

namespace paceline::s3 {

using Xml = boost::property_tree::ptree;

// Empty if `text` is not XML.
Xml ParseXml(const std::string& text);
std::string ToText(const Xml& xml);

}  // namespace paceline::s3
