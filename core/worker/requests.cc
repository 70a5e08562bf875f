#include "core/worker/requests.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/model/contents.h"
#include "core/model/declaration.h"
#include "core/reduce/transfers.h"

namespace paceline {
namespace {

// Trainers are never more than a computation or two apart.
constexpr size_t kKeptTopics = 3;
// So that an answer with one more result still fits in a message.
constexpr size_t kFullAnswerBytes = 8 << 20;

}  // namespace

void Requests::Serve(Trainer& trainer) {
  const pb::Request* request = trainer.process().request();
  if (request == nullptr || request->has_call()) return;
  if (request->has_partial_result()) return Share(trainer, request->partial_result());
  const uint32_t array = request->state_array();
  const bool exists = request->has_state_array()
                          ? array > 0 && array < DenseArrays(trainer.declaration())
                          : in_group_ && trainer.declaration().replicated();
  if (!exists) return trainer.process().Answer({});
  in_group_ ? ReadFromGroup(trainer, *request) : ReadFromServers(trainer, array);
}

void Requests::Share(Trainer& trainer, const pb::PartialResult& result) {
  if (Dialer* leader = exchange_.first().leader(); leader != nullptr && !result.data().empty()) {
    pb::Message message = exchange_.first().leader_fence().Stamp();
    *message.mutable_partial_result() = result;
    leader->Send(message);
  }
  Topic& topic = Post(result);
  pb::Answer answer;
  size_t bytes = 0;
  for (size_t& seen = topic.seen[trainer.link()];
       seen < topic.results.size() && bytes < kFullAnswerBytes; ++seen) {
    bytes += topic.results[seen].size();
    answer.add_partial_results(topic.results[seen]);
  }
  trainer.process().Answer(answer);
}

void Requests::ReadFromGroup(Trainer& trainer, const pb::Request& request) {
  const Shard* shard = exchange_.member()->shard();
  if (shard == nullptr) return;
  Fetcher::Read read{request.state_array(), shard->step(), shard->calls()};
  if (request.has_gradient_step()) read = {kGradientArray, Step{request.gradient_step()}};
  if (request.has_own_states()) {
    read.array = kOwnStateArray;
    const auto& wanted = request.own_states().tensors();
    std::ranges::set_intersection(shard->layout().OwnTensorsIn(shard->range()), wanted,
                                  std::back_inserter(read.tensors));
  }
  const std::optional<Slice> whole = exchange_.member()->Gather(read);
  if (!whole) return;
  pb::Answer answer;
  answer.mutable_updates()->Assign(shard->updates().begin(), shard->updates().end());
  trainer.process().Answer(answer, {}, *whole);
}

void Requests::ReadFromServers(Trainer& trainer, uint32_t array) {
  const uint32_t local_rank = trainer.local_rank();
  pb::Answer answer;
  ServerReads& reads = exchange_.servers()->reads();
  if (trainer.process().TakeNewRequest()) reads.ReadWeights(local_rank, Step{}, array);
  const ServerReads::Weights* copy = reads.FindWeights(local_rank);
  if (copy == nullptr) return;
  const std::vector<Slice> chunks = copy->chunks;
  *answer.mutable_updates() = copy->updates;
  if (reader_ != trainer.link()) {
    if (joining_.running()) return;
    joining_.Take();
    reader_ = trainer.link();
  }
  if (!joining_.busy()) StartJoining(env_, chunks, joining_);
  if (const std::optional<Slice> whole = joining_.Take()) {
    trainer.process().Answer(answer, {}, *whole);
  }
}

Requests::Topic& Requests::Post(const pb::PartialResult& result) {
  auto topic = std::ranges::find(topics_, result.topic(), &Topic::name);
  if (topic == topics_.end()) {
    if (topics_.size() == kKeptTopics) topics_.pop_front();
    topic = topics_.insert(topics_.end(), {.name = result.topic()});
  }
  if (!result.data().empty()) topic->results.push_back(result.data());
  return *topic;
}

}  // namespace paceline
