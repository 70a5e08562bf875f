#include "core/worker/row_client.h"

#include <algorithm>
#include <utility>

namespace paceline {

RowClient::RowClient(Environment& env, Fence fence, const pb::Plan& plan)
    : fence_(fence),
      tensors_(Layout(plan.declaration()).tables()),
      places_(TablePlaces(plan)),
      servers_(plan.servers_size()),
      landings_(env, Sharing::kPrivate) {}

void RowClient::Start(uint32_t seat, const Lookup& lookup, Slice out) {
  Request& request = requests_[seat] = {++numbers_, std::move(out)};
  std::vector<Question> questions(servers_);
  std::vector<std::vector<uint64_t>> ids(servers_);
  uint64_t at = 0;
  for (const Lookup::List& list : lookup.lists) {
    for (const uint64_t id : list.ids) {
      const uint32_t server = places_[list.table].HolderOf(id);
      ids[server].push_back(id);
      std::vector<Range>& places = questions[server].places;
      if (places.empty() || places.back().end != at) places.push_back({at, at});
      places.back().end = at += list.width;
    }
    for (size_t server = 0; server < servers_; ++server) {
      if (ids[server].empty()) continue;
      pb::Lookup::List& asked = *questions[server].message.mutable_lookup()->add_lists();
      asked.set_tensor(tensors_[list.table]);
      asked.set_ids(ids[server].data(), ids[server].size() * sizeof(uint64_t));
      questions[server].floats += ids[server].size() * list.width;
      ids[server].clear();
    }
  }
  for (size_t server = 0; server < servers_; ++server) {
    Question& question = questions[server];
    if (question.floats == 0) continue;
    question.message.MergeFrom(fence_.Stamp());
    question.message.mutable_lookup()->set_seat(seat);
    question.message.mutable_lookup()->set_number(request.number);
    request.open[server] = std::move(question);
  }
}

bool RowClient::TakeFound(uint32_t seat) {
  const auto request = requests_.find(seat);
  if (request == requests_.end() || !request->second.open.empty()) return false;
  requests_.erase(request);
  return true;
}

Slice RowClient::Place(size_t server, const pb::Found& found, size_t bytes) {
  return Awaited(server, found, bytes) != nullptr ? landings_.LendAbout(bytes) : Slice();
}

void RowClient::OnFound(size_t server, const pb::Found& found, const Slice& rows) {
  const Question* question = Awaited(server, found, rows.size());
  if (question == nullptr) return;
  Request& request = requests_[found.seat()];
  const float* from = rows.floats();
  for (const Range place : question->places) {
    std::copy_n(from, place.size(), request.out.floats() + place.begin);
    from += place.size();
  }
  request.open.erase(server);
}

void RowClient::Advance(ShardClient& servers) {
  for (auto& [seat, request] : requests_) {
    for (auto& [server, question] : request.open) {
      Dialer& dialer = servers.dialer(server);
      if (std::exchange(question.asked, dialer.link()) != dialer.link()) {
        dialer.Send(question.message);
      }
    }
  }
}

RowClient::Question* RowClient::Awaited(size_t server, const pb::Found& found, size_t bytes) {
  const auto request = requests_.find(found.seat());
  if (request == requests_.end() || request->second.number != found.number()) return nullptr;
  const auto question = request->second.open.find(server);
  const bool awaited =
      question != request->second.open.end() && question->second.floats * sizeof(float) == bytes;
  return awaited ? &question->second : nullptr;
}

}  // namespace paceline
