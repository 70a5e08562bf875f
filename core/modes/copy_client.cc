#include "core/modes/copy_client.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/model/placement.h"

namespace paceline {

CopyClient::CopyClient(Environment& env, Fence fence, const pb::Plan& plan)
    : fence_(fence),
      ranges_(ServerRanges(Layout(plan.declaration()), plan.spec(), plan.servers_size())),
      landings_(env, Sharing::kPrivate) {}

void CopyClient::Start(uint32_t seat, Step step) {
  Request& request = requests_[seat] = {.message = fence_.Stamp()};
  pb::Pull& pull = *request.message.mutable_pull();
  pull.set_step(step);
  pull.set_number(++numbers_);
  pull.set_seat(seat);
  for (size_t server = 0; server < ranges_.size(); ++server) request.open[server] = LinkId::kNone;
  request.copy = {Step{std::numeric_limits<uint64_t>::max()}, std::vector<Slice>(ranges_.size())};
}

const Copy* CopyClient::Find(uint32_t seat) const {
  const auto request = requests_.find(seat);
  return request != requests_.end() && request->second.open.empty() ? &request->second.copy
                                                                    : nullptr;
}

Slice CopyClient::Place(size_t server, const pb::Weights& weights, size_t bytes) {
  return Awaited(server, weights, bytes) != nullptr ? landings_.Lend(bytes) : Slice();
}

void CopyClient::OnWeights(size_t server, const pb::Weights& weights, Slice payload) {
  Request* request = Awaited(server, weights, payload.size());
  if (request == nullptr) return;
  request->open.erase(server);
  request->copy.step = std::min(request->copy.step, Step{weights.step()});
  request->copy.parts[server] = std::move(payload);
}

void CopyClient::Advance(ShardClient& servers) {
  for (auto& [seat, request] : requests_) {
    for (auto& [server, asked] : request.open) {
      Dialer& dialer = servers.dialer(server);
      if (std::exchange(asked, dialer.link()) != dialer.link()) dialer.Send(request.message);
    }
  }
}

CopyClient::Request* CopyClient::Awaited(size_t server, const pb::Weights& weights, size_t bytes) {
  const auto request = requests_.find(weights.seat());
  const bool awaited = request != requests_.end() &&
                       request->second.message.pull().number() == weights.number() &&
                       request->second.open.contains(server) && bytes == ranges_[server].bytes();
  return awaited ? &request->second : nullptr;
}

}  // namespace paceline
