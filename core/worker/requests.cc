#include "core/worker/requests.h"

#include <algorithm>
#include <utility>

#include "core/model/declaration.h"
#include "core/runtime/work.h"

namespace paceline {
namespace {

// Trainers are never more than a computation or two apart.
constexpr size_t kKeptTopics = 3;
// So that an answer with one more result still fits in a message.
constexpr size_t kFullAnswerBytes = 8 << 20;

}  // namespace

void Requests::Serve(Trainer& trainer) {
  const pb::Request* request = trainer.process().request();
  if (request == nullptr) return;
  if (request->has_call()) return Call(trainer, request->call());
  if (request->has_partial_result()) return Share(trainer, request->partial_result());
  ReadState(trainer, request->state_array());
}

void Requests::Call(Trainer& trainer, pb::OptimizerCall call) {
  const Holder* holder = exchange_.member() != nullptr ? exchange_.member()->holder() : nullptr;
  if (holder == nullptr) return;
  call.set_step(holder->shard().step());
  const bool made = exchange_.servers() != nullptr ? exchange_.servers()->Call(call)
                                                   : exchange_.member()->Call(call);
  if (made) trainer.process().Answer({}, exchange_.weights());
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

void Requests::ReadState(Trainer& trainer, uint32_t array) {
  const uint32_t local_rank = trainer.local_rank();
  if (array == 0 || array >= DenseArrays(trainer.declaration()))
    return trainer.process().Answer({});

  pb::Answer answer;
  const Layout& layout = trainer.process().model()->layout();
  if (GroupMember* member = exchange_.member(); member != nullptr && layout.served().empty()) {
    const std::optional<Slice> whole = member->Gather(array);
    if (!whole) return;
    const std::vector<uint64_t>& updates = member->holder()->shard().updates();
    answer.mutable_updates()->Assign(updates.begin(), updates.end());
    return trainer.process().Answer(answer, {}, *whole);
  }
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
  const size_t bytes = layout.bytes();
  if (!joining_.busy()) {
    joining_.Start(bytes, [chunks, whole = env_.Allocate(bytes, Sharing::kShared)] {
      std::byte* out = whole.bytes().data();
      for (const Slice& chunk : chunks) {
        CopyBytes(chunk.bytes(), out);
        out += chunk.size();
      }
      return Slice(whole);
    });
  }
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
