#include "core/step/follower.h"

namespace paceline {

Slice Follower::Place(LinkId link, const pb::Message& message, size_t bytes, const Tally& tally) {
  const bool needless = message.push().step() == step_ && !tally.Wants(message.push());
  return message.has_push() && needless && collecting_ ? Slice()
                                                       : inbox_.Place(link, message, bytes);
}

void Follower::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (!inbox_.Receive(link, message, std::move(payload))) faulty_.push_back(link);
}

void Follower::Open(Step step, uint32_t ahead) {
  if (std::exchange(step_, step) == step) return;
  inbox_.Expect(step, Step{step + ahead});
  ready_.reset();
  unannounced_.clear();
  has_news_ = collecting_ = false;
}

void Follower::Collect(Tally& tally) {
  collecting_ = true;
  for (auto& [link, parcel] : inbox_.Take(step_)) {
    if (!tally.Wants(parcel.push)) continue;
    const Range covered = Covered(parcel.push);
    const absl::Status added = tally.Add(std::move(parcel));
    if (added.ok()) {
      for (uint64_t i = covered.begin; i < covered.end; ++i) {
        unannounced_.push_back(static_cast<MicroBatch>(i));
      }
      has_news_ = true;
    } else if (absl::IsFailedPrecondition(added)) {
      failure_ = std::string(added.message());
    } else {
      env_.Log(Severity::kWarning, "closing a link: " + std::string(added.message()));
      faulty_.push_back(link);
    }
  }
}

void Follower::SetReady(pb::Ready ready) {
  ready_ = std::move(ready);
  has_news_ = true;
}

std::optional<pb::Holding> Follower::News(LinkId lead, const Tally& tally) {
  if (std::exchange(told_, lead) != lead) {
    if (collecting_) unannounced_ = tally.Held();
  } else if (!has_news_) {
    return std::nullopt;
  }
  has_news_ = false;
  pb::Holding holding;
  holding.set_shard(place_);
  holding.set_step(step_);
  for (const MicroBatch micro_batch : unannounced_) holding.add_micro_batches(micro_batch);
  unannounced_.clear();
  if (ready_) *holding.mutable_ready() = *ready_;
  return holding;
}

}  // namespace paceline
