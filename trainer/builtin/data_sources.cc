#include "trainer/builtin/data_sources.h"

#include <system_error>

#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "trainer/builtin/dataset.h"
#include "trainer/sources.h"

namespace paceline {

absl::StatusOr<std::vector<DataSource>> DataSources(const pb::DataSpec& data) {
  std::vector<DataSource> sources;
  if (data.has_csv()) sources.push_back({data.csv().train(), data.csv().train()});
  if (data.csv().has_test()) sources.push_back({data.csv().test(), data.csv().test()});
  if (!data.has_idx()) return sources;
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, FindImageFiles(data.idx().directory()));
  for (const std::string& path : paths) {
    sources.push_back({std::string(absl::StripSuffix(path, ".gz")), path});
  }
  return sources;
}

absl::StatusOr<google::protobuf::RepeatedPtrField<pb::Source>> ChecksumData(
    const pb::DataSpec& data) {
  ASSIGN_OR_RETURN(const std::vector<DataSource> files, DataSources(data));
  trainer::SourceList list;
  try {
    for (const DataSource& file : files) list.Add(file.name, file.path, /*fixed=*/true);
  } catch (const std::system_error& error) {
    return absl::InvalidArgumentError(error.what());
  }
  google::protobuf::RepeatedPtrField<pb::Source> sources;
  for (const trainer::Source& each : list.all()) {
    pb::Source& source = *sources.Add();
    source.set_name(each.name);
    source.set_checksum(each.checksum);
  }
  return sources;
}

}  // namespace paceline
