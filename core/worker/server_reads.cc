#include "core/worker/server_reads.h"

#include <algorithm>
#include <limits>

#include "core/base/row_loops.h"
#include "core/model/layout.h"

namespace paceline {

ServerReads::ServerReads(Environment& env, const pb::Plan& plan)
    : servers_(ServerRanges(plan.declaration(), plan.spec(), plan.servers_size())),
      tensors_(Layout(plan.declaration()).tables()),
      places_(TablePlaces(plan)),
      row_landings_(env, Sharing::kPrivate),
      chunk_landings_(env, Sharing::kPrivate) {}

void ServerReads::ReadRows(uint32_t local_rank, const Lookup& lookup, Slice out) {
  Read& read = reads_[{Kind::kRows, local_rank}] = {.number = ++numbers_, .out = std::move(out)};
  std::vector<Question> questions(servers_.size());
  std::vector<std::vector<uint64_t>> ids(servers_.size());
  std::vector<std::vector<uint32_t>> starts(servers_.size());
  uint32_t at = 0;
  for (const Lookup::List& list : lookup.lists) {
    for (const uint64_t id : list.ids) {
      const uint32_t server = places_[list.table].HolderOf(id);
      ids[server].push_back(id);
      starts[server].push_back(std::exchange(at, at + list.width));
    }
    for (size_t server = 0; server < servers_.size(); ++server) {
      if (ids[server].empty()) continue;
      pb::Lookup::List& asked = *questions[server].message.mutable_lookup()->add_lists();
      asked.set_tensor(tensors_[list.table]);
      asked.set_ids(ids[server].data(), ids[server].size() * sizeof(uint64_t));
      questions[server].floats += ids[server].size() * list.width;
      questions[server].lists.push_back({list.width, std::exchange(starts[server], {})});
      ids[server].clear();
    }
  }
  for (size_t server = 0; server < servers_.size(); ++server) {
    Question& question = questions[server];
    if (question.floats == 0) continue;
    question.message.mutable_lookup()->set_local_rank(local_rank);
    question.message.mutable_lookup()->set_number(read.number);
    read.open[server] = std::move(question);
  }
}

bool ServerReads::TakeRows(uint32_t local_rank) {
  const auto read = reads_.find({Kind::kRows, local_rank});
  if (read == reads_.end() || !read->second.open.empty()) return false;
  reads_.erase(read);
  return true;
}

void ServerReads::ReadWeights(uint32_t local_rank, Step step, uint32_t array) {
  Read& read = reads_[{Kind::kWeights, local_rank}] = {.number = ++numbers_};
  read.weights = {Step{std::numeric_limits<uint64_t>::max()}, std::vector<Slice>(servers_.size())};
  pb::Message message;
  message.mutable_pull()->set_step(step);
  message.mutable_pull()->set_array(array);
  message.mutable_pull()->set_number(read.number);
  message.mutable_pull()->set_local_rank(local_rank);
  for (size_t server = 0; server < servers_.size(); ++server) {
    read.open[server] = {message, servers_[server].size()};
  }
}

const ServerReads::Weights* ServerReads::FindWeights(uint32_t local_rank) const {
  const auto read = reads_.find({Kind::kWeights, local_rank});
  return read != reads_.end() && read->second.open.empty() ? &read->second.weights : nullptr;
}

Slice ServerReads::Place(size_t server, const pb::Message& answer, size_t bytes) {
  if (Awaiting(server, answer, bytes) == nullptr) return {};
  return answer.has_found() ? row_landings_.LendAbout(bytes) : chunk_landings_.Lend(bytes);
}

void ServerReads::OnAnswer(size_t server, const pb::Message& answer, Slice payload) {
  Read* read = Awaiting(server, answer, payload.size());
  if (read == nullptr) return;
  const Question question = std::move(read->open.extract(server).mapped());
  if (answer.has_weights()) {
    read->weights.step = std::min(read->weights.step, Step{answer.weights().step()});
    read->weights.chunks[server] = std::move(payload);
    read->weights.updates = answer.weights().updates();
    return;
  }
  const float* from = payload.floats();
  float* const out = read->out.floats();
  for (const auto& [width, starts] : question.lists) {
    for (size_t i = 0; i < starts.size(); ++i, from += width) {
      if (i + kRowsAhead < starts.size()) PrefetchRow(out + starts[i + kRowsAhead], width);
      CopyRow(from, width, out + starts[i]);
    }
  }
}

void ServerReads::Ask(size_t server, Dialer& dialer, Fence fence) {
  for (auto& [key, read] : reads_) {
    const auto open = read.open.find(server);
    if (open == read.open.end()) continue;
    Question& question = open->second;
    if (std::exchange(question.asked, dialer.link()) == dialer.link()) continue;
    question.message.MergeFrom(fence.Stamp());
    dialer.Send(question.message);
  }
}

ServerReads::Read* ServerReads::Awaiting(size_t server, const pb::Message& answer, size_t bytes) {
  const bool rows = answer.has_found();
  const auto read = reads_.find(rows ? std::pair(Kind::kRows, answer.found().local_rank())
                                     : std::pair(Kind::kWeights, answer.weights().local_rank()));
  const uint64_t number = rows ? answer.found().number() : answer.weights().number();
  if (read == reads_.end() || read->second.number != number) return nullptr;
  const auto question = read->second.open.find(server);
  const bool awaited =
      question != read->second.open.end() && question->second.floats * sizeof(float) == bytes;
  return awaited ? &read->second : nullptr;
}

}  // namespace paceline
