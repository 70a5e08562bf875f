#include "trainer/device/collective/ready_buckets.h"

#include <utility>

namespace paceline::device {

ReadyBuckets::ReadyBuckets(Device& device, const Blocks& blocks, const Buckets& buckets)
    : buckets_of_(blocks.tensors()), buckets_(buckets.count()), order_(buckets.Backwards()) {
  finish_.whole = device.MakeEvent();
  for (uint32_t number = 0; number < buckets.count(); ++number) {
    buckets_[number].whole = device.MakeEvent();
    const Range segments = blocks.SegmentsOf(buckets.BlocksOf(number));
    for (const auto& segment : blocks.segments().subspan(segments.begin, segments.size())) {
      Range& own = buckets_of_[segment.tensor];
      own = {own.empty() ? number : own.begin, number + 1};
    }
  }
}

void ReadyBuckets::Begin(std::span<const uint64_t> absent) {
  if (!next_order_.empty()) order_ = std::exchange(next_order_, {});
  awaited_.assign(buckets_of_.size(), true);
  for (const uint64_t tensor : absent) awaited_.at(tensor) = false;
  finish_.is_ready = false;
  for (Bucket& bucket : buckets_) {
    bucket.missing = 0;
    bucket.is_ready = false;
  }
  for (size_t tensor = 0; tensor < awaited_.size(); ++tensor) {
    const auto [begin, end] = buckets_of_[tensor];
    for (uint64_t i = begin; i < end && awaited_[tensor]; ++i) ++buckets_[i].missing;
  }
}

void ReadyBuckets::Add(std::span<const uint32_t> tensors, Stream stream) {
  for (const uint32_t tensor : tensors) {
    if (!awaited_[tensor]) continue;
    awaited_[tensor] = false;
    const auto [begin, end] = buckets_of_[tensor];
    for (uint64_t i = begin; i < end; ++i) --buckets_[i].missing;
  }
  MarkReady(stream);
}

void ReadyBuckets::Finish(Stream stream) {
  awaited_.assign(awaited_.size(), false);
  for (Bucket& bucket : buckets_) bucket.missing = 0;
  MarkReady(stream);
  if (!finish_.is_ready) finish_.MarkReady(stream);
}

void ReadyBuckets::MarkReady(Stream stream) {
  for (const uint32_t number : order_) {
    Bucket& bucket = buckets_[number];
    if (bucket.missing > 0 || bucket.is_ready) continue;
    bucket.MarkReady(stream);
    next_order_.push_back(number);
  }
}

void ReadyBuckets::Bucket::MarkReady(Stream stream) {
  whole->Record(stream);
  is_ready = true;
}

bool ReadyBuckets::Bucket::HoldUp(Stream stream) {
  if (!is_ready) return false;
  whole->HoldUp(stream);
  return true;
}

}  // namespace paceline::device
