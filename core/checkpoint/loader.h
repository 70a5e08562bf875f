// Fills an empty shard from a checkpoint, or from another shard's snapshot. Of the flat arrays it
// brings what Shard::Expect() has named.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/checkpoint/download.h"
#include "core/checkpoint/part_reader.h"
#include "core/runtime/dialer.h"
#include "core/state/shard.h"

namespace paceline {

class Loader {
 public:
  // `source` must be valid, and of the shard's step. So many `loaders` may be using it at once.
  // What `parts` have is read from there, for as long as that works.
  Loader(Environment& env, Shard& shard, const pb::Snapshot& source, size_t loaders,
         const StoredParts& parts = {});

  Download& download() { return download_; }
  // Takes in what has arrived and asks for more, again if the link has changed. Returns whether the
  // shard is whole.
  bool Advance(Dialer& source, Fence fence);
  // Whether only the tables' rows are still to come.
  [[nodiscard]] bool has_all_but_rows() const { return has_all_but_rows_; }
  // The state of a trainer's own optimizer.
  [[nodiscard]] Slice own_state() const { return own_state_.Sub(0, source_.own_state_bytes()); }

 private:
  [[nodiscard]] std::vector<Array> ListWanted(const pb::Snapshot& source) const;
  void TakeFromParts();
  void Store(const Download::Transfer& transfer);

  Environment& env_;
  Shard& shard_;
  pb::Snapshot source_;
  std::vector<Section> sections_;
  std::unique_ptr<PartReader> parts_;
  Download download_;
  LinkId asked_ = LinkId::kNone;
  bool has_all_but_rows_ = false;
  Slice carried_;
  Slice own_state_;
  OwnStateFilter filter_{shard_.layout(), shard_.held()};
};

}  // namespace paceline
