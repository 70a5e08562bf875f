#include "core/worker/replica_calls.h"

#include <algorithm>
#include <utility>

namespace paceline {
namespace {

const pb::OptimizerCall* CallOf(const Trainer& trainer) {
  const pb::Request* request = trainer.process().request();
  return request != nullptr && request->has_call() ? &request->call() : nullptr;
}

}  // namespace

ReplicaCalls::ReplicaCalls(const pb::Plan& plan, Exchange& exchange, std::deque<Trainer>& trainers)
    : exchange_(exchange),
      member_(*exchange.member()),
      trainers_(trainers),
      shares_out_(!Divided(plan.declaration(), plan.spec()).empty()),
      shares_own_(shares_out_ && plan.spec().has_state_copies()) {}

bool ReplicaCalls::Advance() {
  Shard* shard = member_.shard();
  if (shard == nullptr) return false;
  const uint64_t calls = shard->calls();
  if (shares_out_ && member_.barrier() != nullptr) MakeNextCall(*shard);
  for (Trainer& trainer : trainers_) {
    if (CallOf(trainer) != nullptr) Answer(trainer, *shard);
    if (!site().HasState(trainer.local_rank())) continue;
    // The end of a loop may be the end of the program, and a checkpoint would come too late.
    if (shares_own_ && trainer.program().has_closed_loop()) {
      shard->own_states().Want(shard->layout().OwnTensorsIn(shard->held()));
    }
    AskForStates(trainer, shard->own_states());
  }
  return shard->calls() != calls;
}

void ReplicaCalls::OnDeposit(const Trainer& trainer, std::span<const TensorRecord> records) {
  Shard* shard = member_.shard();
  if (shard == nullptr || !site().HasState(trainer.local_rank())) return;
  for (const TensorRecord& record : records) shard->own_states().Add(record.tensor, record.whole);
}

void ReplicaCalls::MakeNextCall(Shard& shard) {
  CallBarrier& barrier = *member_.barrier();
  if (!shard.FinishCall()) return;
  barrier.Reach({shard.step(), site().settled() ? CallPoint::kPastAll : shard.calls()});
  const CallPoint next{shard.step(), shard.calls() + 1};
  const Trainer* caller = nullptr;
  for (const Trainer& trainer : trainers_) {
    if (!site().IsUpdating(trainer.local_rank())) continue;
    if (CallOf(trainer) == nullptr || CallOf(trainer)->number() != next.call) return;
    if (caller == nullptr) caller = &trainer;
  }
  if (caller == nullptr) return;
  barrier.Reach(next);
  if (!barrier.IsOpen(next)) return;
  pb::OptimizerCall call = *CallOf(*caller);
  call.set_step(next.step);
  shard.Call(call, caller->process().amendments());
}

void ReplicaCalls::Answer(Trainer& trainer, Shard& shard) {
  pb::OptimizerCall call = *CallOf(trainer);
  call.set_step(shard.step());
  ServerClient* servers = exchange_.servers();
  const bool servers_have = servers == nullptr || servers->Call(call);
  const bool group_has = shares_out_ ? call.number() <= shard.calls() && member_.FetchWeights()
                                     : servers != nullptr || shard.Call(call);
  if (!servers_have || !group_has) return;
  pb::Answer answer;
  for (const uint32_t tensor : shard.layout().OwnTensorsIn(shard.range() - shard.held())) {
    answer.add_foreign(tensor);
  }
  trainer.process().Answer(answer, exchange_.weights());
}

void ReplicaCalls::AskForStates(Trainer& trainer, OwnStates& states) {
  if (std::exchange(steps_, states.steps()) != states.steps()) asked_.clear();
  if (states.wanted().empty() || !trainer.process().listens()) return;
  pb::TensorList list;
  for (const uint32_t tensor : states.wanted()) {
    if (asked_[trainer.link()].insert(tensor).second) list.add_tensors(tensor);
  }
  if (!list.tensors().empty()) trainer.process().AskForStates(list);
}

}  // namespace paceline
