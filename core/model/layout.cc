#include "core/model/layout.h"

#include <algorithm>

#include "core/model/declaration.h"

namespace paceline {
namespace {

uint64_t RoundUp(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

uint64_t FloatsOf(const pb::TensorInfo& tensor) {
  if (IsTable(tensor)) return 0;
  return HasMasterWeights(tensor) ? Elements(tensor) : FloatsFor(Bytes(tensor));
}

Segment::Kind KindOf(const pb::TensorInfo& tensor) {
  return tensor.kind() == pb::TensorInfo::KIND_CONSTANT ? Segment::Kind::kFrozen
         : tensor.kind() == pb::TensorInfo::KIND_BUFFER ? Segment::Kind::kBuffer
                                                        : Segment::Kind::kTrained;
}

}  // namespace

Layout::Layout(const pb::Declaration& declaration) : replicated_(declaration.replicated()) {
  uint64_t end = 0;
  for (const pb::TensorInfo& tensor : declaration.tensors()) {
    const bool served = IsServed(declaration, tensor);
    const uint64_t begin =
        std::max(RoundUp(end, kTensorAlignmentFloats), served ? 0 : served_floats_);
    if (IsTable(tensor)) tables_.push_back(tensors_.size());
    end = begin + FloatsOf(tensor);
    has_frozen_ = has_frozen_ || tensor.frozen();
    if (served) served_floats_ = RoundUp(end, kBlockFloats);
    if (replicated_ && !served && tensor.kind() == pb::TensorInfo::KIND_PARAMETER) {
      own_end_ = RoundUp(end, kTensorAlignmentFloats);
    }
    if (end > begin) {
      segments_.push_back({static_cast<uint32_t>(tensors_.size()),
                           {begin, end},
                           KindOf(tensor),
                           tensor.dtype(),
                           tensor.merge(),
                           tensor.shared(),
                           IsResident(declaration, tensor),
                           tensor.frozen()});
    }
    tensors_.push_back({begin, end});
    initial_offsets_.push_back(begin);
  }
  initial_floats_ = floats_ = std::max(RoundUp(end, kBlockFloats), kBlockFloats);
  if (declaration.resident()) {
    const auto hosted = std::ranges::find_if(segments_, [](const Segment& segment) {
      return !segment.on_device && segment.kind != Segment::Kind::kFrozen;
    });
    first_hosted_ =
        hosted == segments_.end() ? floats_ : hosted->floats.begin / kBlockFloats * kBlockFloats;
  }
  for (const uint32_t table : tables_) {
    initial_offsets_[table] = initial_floats_;
    initial_floats_ += RoundUp(Elements(InfoOf(declaration, table)), kTensorAlignmentFloats);
  }
}

std::span<const Segment> Layout::SegmentsIn(Range range) const {
  if (range.empty()) return {};
  const auto first = std::ranges::partition_point(
      segments_, [&](const Segment& segment) { return segment.floats.end <= range.begin; });
  return {first, std::partition_point(first, segments_.end(), [&](const Segment& segment) {
            return segment.floats.begin < range.end;
          })};
}

std::vector<RangeSet> Layout::InOrderOfUse(Range floats, size_t count) const {
  if (count == 1) return {floats};
  RangeSet buffers;
  for (const Segment& segment : SegmentsIn(floats)) {
    if (segment.kind != Segment::Kind::kBuffer) continue;
    buffers.Add(floats.Intersect({segment.floats.begin / kBlockFloats * kBlockFloats,
                                  RoundUp(segment.floats.end, kBlockFloats)}));
  }
  std::vector<RangeSet> pieces;
  for (const Range piece : CutIntoChunks(floats, count)) pieces.push_back(piece - buffers);
  pieces.insert(pieces.begin(), buffers);
  std::erase_if(pieces, [](const RangeSet& piece) { return piece.empty(); });
  if (pieces.empty()) pieces.emplace_back();
  return pieces;
}

std::vector<Range> Layout::Chunks(size_t count, uint64_t from) const {
  const Range all{std::max(first_hosted_, from), floats_};
  if (!has_frozen_) return CutIntoChunks(all, count);
  RangeSet blocks;
  for (const Range run : all - Frozen({})) {
    blocks.Add({run.begin / kBlockFloats, RoundUp(run.end, kBlockFloats) / kBlockFloats});
  }
  std::vector<Range> chunks;
  for (uint64_t begin = all.begin; chunks.size() < count; begin = chunks.back().end) {
    const RangeSet rest = blocks - blocks.First(EvenCut(blocks.size(), count, chunks.size() + 1));
    chunks.push_back({begin, rest.empty() ? all.end : rest.begin()->begin * kBlockFloats});
  }
  return chunks;
}

std::vector<RangeSet> Layout::StateChunks(size_t count) const {
  const std::vector<Range> own_chunks = OwnChunks(count);
  std::vector<RangeSet> chunks;
  for (const Range chunk : Chunks(count)) {
    chunks.push_back((chunk - RangeSet(own())) | own_chunks[chunks.size()]);
  }
  return chunks;
}

// A tensor goes to the chunk that its middle would be in.
std::vector<Range> Layout::OwnChunks(size_t count) const {
  const auto weight = [](const Segment& each) {
    return each.starts_frozen ? 0 : each.floats.size();
  };
  const std::span<const Segment> segments = SegmentsIn(own());
  uint64_t total = 0;
  for (const Segment& segment : segments) total += weight(segment);
  std::vector<Range> chunks;
  auto next = segments.begin();
  uint64_t taken = 0;
  for (uint64_t begin = own().begin; chunks.size() < count; begin = chunks.back().end) {
    const uint64_t cut = EvenCut(total, count, chunks.size() + 1);
    while (next != segments.end() && taken + weight(*next) / 2 <= cut) taken += weight(*next++);
    chunks.push_back({begin, next == segments.end() ? own().end : next->floats.begin});
  }
  return chunks;
}

std::vector<uint32_t> Layout::OwnTensorsIn(const RangeSet& floats) const {
  std::vector<uint32_t> tensors;
  for (const Range run : floats& own()) {
    for (const Segment& segment : SegmentsIn(run)) {
      if (segment.floats.begin >= run.begin) tensors.push_back(segment.tensor);
    }
  }
  return tensors;
}

RangeSet Layout::Select(const std::function<bool(const Segment&)>& test) const {
  RangeSet floats;
  for (const Segment& segment : segments_) {
    if (!test(segment)) continue;
    floats.Add({segment.floats.begin, RoundUp(segment.floats.end, kTensorAlignmentFloats)});
  }
  return floats;
}

RangeSet Layout::Frozen(std::span<const uint64_t> updates) const {
  if (!has_frozen_) return {};
  return Select([&](const Segment& segment) {
    return segment.starts_frozen &&
           (segment.tensor >= updates.size() || updates[segment.tensor] == 0);
  });
}

std::vector<Range> CutIntoChunks(Range floats, size_t count) {
  const uint64_t blocks = floats.size() / kBlockFloats;
  const auto cut = [&](size_t i) {
    return floats.begin + EvenCut(blocks, count, i) * kBlockFloats;
  };
  std::vector<Range> chunks;
  chunks.reserve(count);
  for (size_t i = 0; i < count; ++i) chunks.push_back({cut(i), cut(i + 1)});
  return chunks;
}

}  // namespace paceline
