// Lets a server read its state straight from a checkpoint in shared files.
//
// That is only for bytes that no other holder needs: the flat arrays of servers without copies, and
// a table that is partitioned as it was when it was written. The coordinator reads the rest, once
// for all (core/checkpoint/relay.h).
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/range_set.h"
#include "core/checkpoint/checkpoint.h"
#include "core/runtime/transfer.h"

namespace paceline {

using StoredParts = google::protobuf::RepeatedPtrField<pb::StoredPart>;

// What the servers of that plan are to read so.
StoredParts PartsForServers(const Checkpoint& checkpoint, const pb::Plan& plan);

class PartReader {
 public:
  using Batch = std::vector<std::pair<pb::Extent, Slice>>;

  // For the server that holds the tables' partitions of that `shard`.
  PartReader(Environment& env, const StoredParts& parts, uint32_t shard);

  // The floats of that section which have this server's records, if it can read those.
  [[nodiscard]] std::optional<Range> RecordsIn(uint32_t array) const;
  [[nodiscard]] bool Covers(const pb::Extent& extent) const;

  // Needs extents that it covers, in order, and !busy().
  void Start(std::vector<pb::Extent> extents);
  std::optional<absl::StatusOr<Batch>> Take() { return reading_.Take(); }
  [[nodiscard]] bool busy() const { return reading_.busy(); }

 private:
  class Arrays;

  std::map<uint32_t, RangeSet> covered_;
  std::shared_ptr<Arrays> arrays_;  // Only transfers use it.
  Transfer<absl::StatusOr<Batch>> reading_;
};

}  // namespace paceline
