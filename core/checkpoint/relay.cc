#include "core/checkpoint/relay.h"

#include <functional>
#include <optional>

#include "core/base/status_macros.h"
#include "core/checkpoint/download.h"

namespace paceline {

Relay::Relay(Environment& env, Checkpoint checkpoint, Audience& audience, Duration patience)
    : env_(env),
      checkpoint_(std::move(checkpoint)),
      audience_(audience),
      patience_(patience),
      reading_(env) {}

void Relay::OnFetch(LinkId link, const pb::Extent& extent) {
  if (extent.step() != checkpoint_.manifest().step()) return;
  if (FindArray(checkpoint_.contents(), extent) == nullptr) return;
  const auto kept = kept_.find(KeyOf(extent));
  if (kept == kept_.end()) {
    awaited_[KeyOf(extent)].emplace_back(link, extent);
    return;
  }
  last_delivery_ = env_.Now();
  audience_.Deliver(link, extent, kept->second.data);
  if (--kept->second.readers == 0) kept_.erase(kept);
}

absl::StatusOr<bool> Relay::Advance() {
  const std::optional<absl::StatusOr<std::vector<Slice>>> read = reading_.Take();
  if (read) {
    RETURN_IF_ERROR(read->status());
    OnRead(**read);
  }
  if (reading_.busy()) return false;
  if (!kept_.empty() && env_.Now() > last_delivery_ + patience_) {
    waits_for_the_slow_ = waits_for_the_slow_ && awaited_.empty();
    kept_.clear();
  }
  ReadMore();
  return read.has_value();
}

void Relay::OnRead(const std::vector<Slice>& data) {
  last_delivery_ = env_.Now();
  for (size_t i = 0; i < batch_.size(); ++i) {
    const Key key = KeyOf(batch_[i]);
    const Requests requests = std::move(awaited_.extract(key).mapped());
    for (const auto& [link, extent] : requests) audience_.Deliver(link, extent, data[i]);
    const size_t readers = audience_.CountReaders(batch_[i]);
    if (readers > requests.size()) kept_[key] = {data[i], readers - requests.size()};
  }
  constexpr size_t kLeadExtents = kLeadBytes / (kExtentFloats * sizeof(float));
  while (!waits_for_the_slow_ && kept_.size() > kLeadExtents) kept_.erase(kept_.begin());
}

// Only what is kept *before* an extent holds it back, so the slowest reader is never kept waiting.
void Relay::ReadMore() {
  batch_.clear();
  uint64_t lead = 0;
  auto kept = kept_.begin();
  for (const auto& [key, requests] : awaited_) {
    for (; kept != kept_.end() && kept->first < key; ++kept) lead += kept->second.data.size();
    if (batch_.size() == WindowExtents(1) || (waits_for_the_slow_ && lead >= kLeadBytes)) break;
    batch_.push_back(requests.front().second);
  }
  if (batch_.empty()) return;
  reading_.Start(kMayBlock, [this] {
    return ReadExtents(batch_, std::bind_front(&Checkpoint::Read, &checkpoint_));
  });
}

}  // namespace paceline
