#include "core/checkpoint/part_reader.h"

#include <string>

#include "core/base/status_macros.h"
#include "core/checkpoint/checked_file.h"
#include "core/checkpoint/download.h"

namespace paceline {
namespace {

// The server that is to hold just the records that this part has of the section, if any.
std::optional<uint32_t> HeirOf(const pb::Manifest::Part& part, uint32_t array,
                               const pb::Plan& plan) {
  const uint32_t table = (array - kFirstSectionArray) / kSectionsPerTable;
  const pb::Spread& spread = plan.spreads(static_cast<int>(table));
  for (const pb::Manifest::Part::Partition& partition : part.partitions()) {
    if (partition.table() != table || partition.count() != spread.partitions()) continue;
    return (spread.first() + partition.index()) % plan.servers_size();
  }
  return std::nullopt;
}

}  // namespace

StoredParts PartsForServers(const Checkpoint& checkpoint, const pb::Plan& plan) {
  StoredParts parts;
  if (plan.servers().empty() || !plan.chunk_servers().empty()) return parts;
  for (const Checkpoint::Part& part : checkpoint.parts()) {
    const std::string address = part.file->address();
    if (address.empty()) continue;
    pb::StoredPart& stored = *parts.Add();
    stored.set_address(address);
    stored.set_bytes(part.file->size());
    stored.set_checksum(part.entry.checksum());
    for (const auto& [array, floats, offset] : part.runs) {
      const std::optional<uint32_t> heir =
          array >= kFirstSectionArray ? HeirOf(part.entry, array, plan) : std::nullopt;
      if (array >= kCarriedArray && !heir) continue;
      pb::StoredPart::Run& run = *stored.add_runs();
      run.set_array(array);
      run.set_begin(floats.begin);
      run.set_end(floats.end);
      run.set_offset(offset);
      if (heir) run.set_shard(*heir);
    }
  }
  return parts;
}

class PartReader::Arrays {
 public:
  Arrays(SharedFiles& files, StoredParts parts) : files_(files), parts_(std::move(parts)) {}

  absl::StatusOr<Batch> Read(const std::vector<pb::Extent>& extents) {
    if (!parts_.empty()) RETURN_IF_ERROR(Open());
    ASSIGN_OR_RETURN(
        const std::vector<Slice> data,
        ReadExtents(extents, [&](uint32_t array, Range floats, std::span<std::byte> out) {
          return arrays_.at(array)->Read(floats.begin * sizeof(float), out);
        }));
    Batch batch;
    for (size_t i = 0; i < extents.size(); ++i) batch.emplace_back(extents[i], data[i]);
    return batch;
  }

 private:
  absl::Status Open() {
    std::map<uint32_t, std::vector<StoredRun>> runs;
    for (const pb::StoredPart& part : std::exchange(parts_, {})) {
      ASSIGN_OR_RETURN(std::unique_ptr<File> raw,
                       files_.Open(part.address(), CheckedSize(part.bytes())));
      ASSIGN_OR_RETURN(const std::shared_ptr<File> file,
                       OpenChecked(std::move(raw), part.bytes(), part.checksum()));
      for (const pb::StoredPart::Run& run : part.runs()) {
        runs[run.array()].push_back({{run.begin(), run.end()}, file, run.offset()});
      }
    }
    for (auto& [array, its_runs] : runs) arrays_[array] = Spliced("", std::move(its_runs));
    return absl::OkStatus();
  }

  SharedFiles& files_;
  StoredParts parts_;  // Until they are open.
  std::map<uint32_t, std::shared_ptr<File>> arrays_;
};

PartReader::PartReader(Environment& env, const StoredParts& parts, uint32_t shard)
    : arrays_(std::make_shared<Arrays>(env.shared_files(), parts)), reading_(env) {
  for (const pb::StoredPart& part : parts) {
    for (const pb::StoredPart::Run& run : part.runs()) {
      if (!run.has_shard() || run.shard() == shard)
        covered_[run.array()].Add({run.begin(), run.end()});
    }
  }
}

std::optional<Range> PartReader::RecordsIn(uint32_t array) const {
  const auto runs = covered_.find(array);
  if (array < kFirstSectionArray || runs == covered_.end()) return std::nullopt;
  return runs->second.empty() ? Range() : runs->second.runs().front();
}

bool PartReader::Covers(const pb::Extent& extent) const {
  const auto runs = covered_.find(extent.array());
  return runs != covered_.end() && runs->second.Contains(RangeOf(extent));
}

void PartReader::Start(std::vector<pb::Extent> extents) {
  reading_.Start(
      [arrays = arrays_, extents = std::move(extents)] { return arrays->Read(extents); });
}

}  // namespace paceline
