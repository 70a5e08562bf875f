#include "core/lineup/keeper.h"

#include <algorithm>
#include <utility>

namespace paceline {
namespace {

constexpr Duration kShortestLag = std::chrono::seconds(2);

}  // namespace

Keeper::Keeper(Environment& env, Slice workbench, Slice state)
    : env_(env), workbench_(std::move(workbench)), saved_(std::move(state)) {}

void Keeper::Apply(pb::Task task) {
  if (!has_work()) waiting_since_ = env_.Now();
  apply_ = std::move(task);
  wanted_ = false;
}

std::optional<Slice> Keeper::State() {
  if (!has_work()) waiting_since_ = env_.Now();
  wanted_ = true;
  return settled() ? saved_ : std::nullopt;
}

std::optional<Keeper::Chore> Keeper::TakeChore(LinkId process) {
  if (saved_ && saved_->empty()) holder_ = process;
  Chore chore;
  if (holder_ != process) {
    if (!saved_) return std::nullopt;
    chore.task.set_kind(pb::Task::KIND_LOAD);
    chore.payload = *saved_;
  } else if (apply_) {
    chore = {*apply_, workbench_};
    saved_.reset();
  } else if (has_work()) {
    chore.task.set_kind(pb::Task::KIND_SAVE);
  } else {
    return std::nullopt;
  }
  in_hand_ = chore.task.kind();
  given_ = env_.Now();
  return chore;
}

void Keeper::OnChoreDone(LinkId process, const Slice& state) {
  // It may have been given by the keeper of an earlier replica.
  const std::optional<pb::Task::Kind> kind = std::exchange(in_hand_, std::nullopt);
  if (!kind) return;
  timed_.insert(*kind);
  longest_ = std::max(longest_, env_.Now() - given_);
  waiting_since_ = env_.Now();
  if (kind == pb::Task::KIND_LOAD) holder_ = process;
  if (kind == pb::Task::KIND_APPLY) apply_.reset();
  if (kind == pb::Task::KIND_SAVE) {
    saved_ = env_.Allocate(state.size(), Sharing::kShared);
    std::ranges::copy(state.bytes(), saved_->bytes().begin());
  }
}

bool Keeper::IsLagging(Duration pace) const {
  if (in_hand_ && !timed_.contains(*in_hand_)) return false;
  return has_work() && env_.Now() - waiting_since_ > std::max(kShortestLag, 3 * (pace + longest_));
}

}  // namespace paceline
