#include "core/state/late_save.h"

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "core/model/contents.h"

namespace paceline {
namespace {

Wanted WantedOf(const std::string& share, uint32_t tensor) {
  return static_cast<Wanted>(share[std::min<size_t>(tensor, share.size() - 1)]);
}

// Each wanted tensor has its weights, in order. They are empty if it has not changed.
bool HasWeightsOf(const std::string& share, std::span<const TensorRecord> records,
                  const Layout& layout) {
  for (const Segment& segment : layout.segments()) {
    const Wanted wanted = WantedOf(share, segment.tensor);
    if (wanted == Wanted::kNothing) continue;
    if (records.empty() || records[0].array != 0 || records[0].tensor != segment.tensor) {
      return false;
    }
    const uint64_t floats = FloatsFor(records[0].data.size());
    if (floats != segment.floats.size() && (floats > 0 || wanted == Wanted::kAll)) return false;
    records = records.subspan(1);
  }
  return std::ranges::count(records, 0U, &TensorRecord::array) == 0;
}

}  // namespace

// A replica's script may change what no optimizer trains.
RangeSet TrainersWeights(const pb::Declaration& declaration, const Layout& layout) {
  if (!declaration.resident()) return {};
  return layout.Select([&](const Segment& each) {
    return each.on_device || (declaration.replicated() && each.kind == Segment::Kind::kFrozen);
  });
}

std::string DescribeShare(const Layout& layout, const RangeSet& floats, const RangeSet& frozen,
                          bool rest) {
  std::string share(layout.tensors().size() + 1, static_cast<char>(Wanted::kNothing));
  const auto want = [&](const RangeSet& runs, Wanted wanted) {
    for (const Range run : runs) {
      for (const Segment& each : layout.SegmentsIn(run)) {
        share[each.tensor] = static_cast<char>(wanted);
      }
    }
  };
  want(floats - frozen, Wanted::kAll);
  want(floats & frozen, Wanted::kIfChanged);
  if (rest) share.back() = static_cast<char>(Wanted::kAll);
  return share;
}

std::vector<Slice> CutShare(const Slice& state, const std::string& share) {
  const auto records = SplitRecords(state);
  std::vector<Slice> pieces;
  for (const TensorRecord& record : records.value_or(std::vector<TensorRecord>{{.whole = state}})) {
    const uint32_t owner = record.array == kStorageArray ? record.tensor : kNoTensor;
    if (WantedOf(share, owner) != Wanted::kNothing) pieces.push_back(record.whole);
  }
  return pieces;
}

bool LateSave::Capture(Step step, std::string share) {
  if (stage_ == Stage::kNone || step != step_ || share != share_) {
    Cancel();
    stage_ = Stage::kWanted;
    step_ = step;
    share_ = std::move(share);
  }
  return !uncaptured();
}

std::optional<std::vector<TensorRecord>> LateSave::Take(Step step) {
  if (stage_ != Stage::kArrived || step != step_) return std::nullopt;
  return std::exchange(*this, {}).records_;
}

pb::Task LateSave::TaskFor(size_t local_rank) {
  stage_ = Stage::kCapturing;
  trainer_ = local_rank;
  pb::Task task;
  task.set_kind(pb::Task::KIND_SAVE);
  task.set_data(share_);
  return task;
}

void LateSave::OnCaptured(size_t local_rank) {
  if (stage_ == Stage::kCapturing && local_rank == trainer_) stage_ = Stage::kCopying;
}

void LateSave::OnGone(size_t local_rank) {
  if (local_rank != trainer_) return;
  if (stage_ == Stage::kCapturing) stage_ = Stage::kWanted;
  if (stage_ == Stage::kCopying) Cancel();
}

void LateSave::OnUpdate() {
  if (uncaptured()) Cancel();
}

absl::Status LateSave::OnArrived(size_t local_rank, const Slice& payload, const Layout& layout) {
  if (payload.empty()) return absl::InternalError("it could not copy its state from its GPU");
  if (!copying() || local_rank != trainer_) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::vector<TensorRecord> records, SplitRecords(payload));
  if (!HasWeightsOf(share_, records, layout)) {
    return absl::InvalidArgumentError("it saved other weights than it was asked for");
  }
  stage_ = Stage::kArrived;
  records_ = std::move(records);
  return absl::OkStatus();
}

}  // namespace paceline
