#include "core/server/holdings.h"

#include <algorithm>
#include <utility>

#include "core/membership/chunk_map.h"

namespace paceline {

Holdings::Holdings(Environment& env, CoordinatorLink& coordinator)
    : env_(env),
      coordinator_(coordinator),
      fence_(coordinator.fence()),
      has_copies_(HasServerCopies(plan())) {
  const Identity& self = coordinator.identity();
  if (plan().has_origin() && plan().group().copies().empty() &&
      plan().servers(static_cast<int>(self.index)).instance() == self.instance) {
    LoadCheckpoint();
  }
}

void Holdings::FollowPlan() {
  if (!has_copies_ || !plan().open()) return;
  const pb::WorkerGroup& group = plan().group();
  if (group.number() > announced_) {
    announced_ = group.number();
    for (auto& [chunk, copy] : copies_) copy.service.reset();
  }
  if (group.number() != announced_ || entered_ == announced_) return;
  if (group.open()) return Enter(group);
  for (const pb::WorkerGroup::ServerCopy& entry : group.copies()) {
    if (entry.donor() && group.has_decision() &&
        entry.instance() == coordinator_.identity().instance) {
      copies_.at(entry.chunk()).holder.RecordDecision(group.decision());
    }
  }
}

Slice Holdings::Place(LinkId link, const pb::Message& message, size_t bytes) {
  ShardService* service = Receiver(link, message);
  return service != nullptr ? service->Place(link, message, bytes) : Slice();
}

bool Holdings::OnMessage(LinkId link, const pb::Message& message, Slice payload) {
  if (!coordinator_.dialer().Owns(link) || message.has_fetched()) {
    ShardService* service = Receiver(link, message);
    if (service != nullptr) service->OnMessage(link, message, std::move(payload));
    return service != nullptr;
  }
  if (!fence_.Admits(message)) return false;
  for (auto& [chunk, copy] : copies_) {
    if ((message.has_fetch() || message.has_upload()) && message.chunk() == chunk) {
      copy.holder.snapshotter().OnRequest(link, fence_, message);
    } else if (message.has_durable() && (!has_copies_ || message.group() == entered_)) {
      copy.holder.snapshotter().OnDurable(message.durable());
    }
  }
  return true;
}

void Holdings::OnClosed(LinkId link) {
  for (auto& [chunk, copy] : copies_) {
    if (copy.service) copy.service->OnClosed(link);
  }
}

Time Holdings::Advance() {
  if (!has_copies_) announced_ = std::max(announced_, IsCountedOn() ? plan().group().number() : 0);
  Time next = kNever;
  for (auto& [chunk, copy] : copies_) {
    copy.holder.snapshotter().AdvanceUpload();
    if (copy.service) {
      next = std::min(next, copy.service->Advance(plan()));
    } else if (copy.whole()) {
      // Between two groups, any copy of the first chunk may be the last to have the ledger's lines.
      copy.holder.Advance();
      next = std::min(next, copy.holder.backlog().Flush(coordinator_.dialer(),
                                                        fence_.Within(entered_), env_.Now()));
      if (copy.holder.has_work()) next = env_.Now();
    }
  }
  const auto stands_still = [](const auto& entry) {
    return entry.second.holder.step().has_value();
  };
  if (!copies_.empty() && std::ranges::all_of(copies_, stands_still)) env_.meter().OnStep(step());
  return next;
}

void Holdings::FillReport(pb::Report& report) const {
  pb::GroupStatus& group_status = *report.mutable_group_status();
  group_status.set_group(announced_);
  group_status.set_last_group_with_state(copies_.empty() ? 0 : entered_);
  report.set_ready(!copies_.empty());
  pb::Durable& durable = *report.mutable_durable();
  for (const auto& [chunk, copy] : copies_) {
    const Snapshotter& snapshotter = copy.holder.snapshotter();
    pb::ChunkStatus& status = *report.add_chunks();
    status.set_chunk(chunk);
    status.set_whole(copy.whole());
    status.set_group(entered_);
    if (has_copies_ ? !copy.service : plan().has_group() && !plan().group().open()) {
      *status.mutable_decision() = copy.holder.decision();
    }
    if (snapshotter.held() != nullptr) *status.mutable_snapshot() = snapshotter.held()->snapshot();
    if (copy.service) copy.service->FillReport(report);
    if (!copy.whole()) report.set_ready(false);
    const pb::Durable& known = snapshotter.durable();
    durable.set_ledger_step(std::max(durable.ledger_step(), known.ledger_step()));
    durable.set_checkpoint_step(std::max(durable.checkpoint_step(), known.checkpoint_step()));
  }
}

void Holdings::Describe(pb::Vitals& vitals) const {
  for (const auto& [chunk, copy] : copies_) {
    if (copy.service) copy.service->Describe(vitals);
  }
}

void Holdings::Describe(pb::Readings& readings) const {
  for (const auto& [chunk, copy] : copies_) {
    if (copy.holder.snapshotter().scope().rest) copy.holder.shard().Describe(readings);
  }
}

Step Holdings::step() const {
  std::optional<Step> step;
  for (const auto& [chunk, copy] : copies_) {
    step = std::min(step.value_or(copy.holder.shard().step()), copy.holder.shard().step());
  }
  return step.value_or(Step{});
}

bool Holdings::IsCountedOn() const {
  const auto is_own = [&](const pb::WorkerGroup::ServerCopy& copy) {
    return copy.instance() == coordinator_.identity().instance;
  };
  const auto& listed = plan().group().copies();
  return std::ranges::any_of(copies_, [](const auto& entry) { return entry.second.whole(); }) &&
         (listed.empty() || std::ranges::any_of(listed, is_own));
}

bool Holdings::IsSaved() const {
  return std::ranges::all_of(copies_, [](const auto& entry) {
    const Holder& holder = entry.second.holder;
    return holder.HasCheckpointOf(Step{holder.decision().step()});
  });
}

void Holdings::LoadCheckpoint() {
  const Step step{plan().origin().step()};
  pb::Decision start;
  start.set_step(step);
  start.set_snapshot_step(step);
  const ChunkMap map = has_copies_ ? ChunkMap() : MapToServers(plan());
  for (const HolderSpec& self : FirstCopiesOf(plan(), coordinator_.identity().index)) {
    Copy& copy = copies_.try_emplace(self.chunk, env_, plan(), self, start, step).first->second;
    copy.service.emplace(env_, fence_, plan(), map, self, copy.holder, coordinator_.dialer());
  }
}

void Holdings::Enter(const pb::WorkerGroup& group) {
  entered_ = group.number();
  const ChunkMap map = MapToServers(plan());
  std::map<uint32_t, Copy> last = std::exchange(copies_, {});
  for (const HolderSpec& self : map) {
    const pb::WorkerGroup::ServerCopy& entry = group.copies(static_cast<int>(self.voter));
    if (entry.instance() != coordinator_.identity().instance) continue;
    if (entry.donor()) copies_.insert(last.extract(self.chunk));
    last.erase(self.chunk);
    Copy& copy = copies_
                     .try_emplace(self.chunk, env_, plan(), self, group.decision(),
                                  Step{group.checkpoint_step()})
                     .first->second;
    copy.holder.Join(group, self);
    copy.service.emplace(env_, fence_.Within(entered_), plan(), map, self, copy.holder,
                         coordinator_.dialer());
  }
}

ShardService* Holdings::Receiver(LinkId link, const pb::Message& message) {
  auto copy = std::ranges::find_if(copies_, [&](const auto& entry) {
    return entry.second.service && entry.second.service->Owns(link);
  });
  if (copy == copies_.end()) {
    copy = copies_.find(message.has_fetched() ? message.fetched().chunk() : message.chunk());
  }
  if (copy == copies_.end() || !copy->second.service) return nullptr;
  // Before its first group, a copy only loads.
  const bool takes_part = !has_copies_ || entered_ != 0 || message.has_fetched();
  ShardService& service = *copy->second.service;
  return takes_part && service.fence().Admits(message) ? &service : nullptr;
}

}  // namespace paceline
