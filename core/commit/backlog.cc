#include "core/commit/backlog.h"

#include <utility>

namespace paceline {
namespace {

// About 50 MB at the worst.
constexpr size_t kMaxContributions = 250'000;
constexpr size_t kMaxRecordsPerMessage = 128;
// Quick steps share a message rather than each waking the coordinator.
constexpr Duration kFlushInterval = std::chrono::milliseconds(10);

// A logged value takes about as much room as a contribution.
size_t Weight(const pb::StepRecord& record) {
  return record.contributions_size() + record.logged().size();
}

}  // namespace

void Backlog::Add(pb::StepRecord record) {
  contributions_ += Weight(record);
  records_.push_back(std::move(record));
}

void Backlog::DropThrough(Step step) {
  for (; !records_.empty() && records_.front().step() <= step; records_.pop_front()) {
    contributions_ -= Weight(records_.front());
    if (sent_ > 0) --sent_;
  }
}

Time Backlog::Flush(Dialer& coordinator, Fence fence, Time now) {
  if (std::exchange(link_, coordinator.link()) != coordinator.link()) sent_ = 0;
  if (sent_ == records_.size() || !coordinator.answered()) return kNever;
  if (now < next_flush_) return next_flush_;
  while (sent_ < records_.size()) {
    pb::Message message = fence.Stamp();
    for (size_t i = 0; i < kMaxRecordsPerMessage && sent_ < records_.size(); ++i) {
      *message.mutable_records()->add_records() = records_[sent_++];
    }
    coordinator.Send(message);
  }
  next_flush_ = now + kFlushInterval;
  return kNever;
}

bool Backlog::full() const { return contributions_ >= kMaxContributions; }

}  // namespace paceline
