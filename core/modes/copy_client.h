// Fetches a copy of the weights for one trainer, from every server, and again if a link breaks.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/worker/shard_client.h"

namespace paceline {

struct Copy {
  Step step{};               // The oldest of its parts'. They may differ.
  std::vector<Slice> parts;  // Side by side. Good until that seat's next request.
};

class CopyClient {
 public:
  CopyClient(Environment& env, Fence fence, const pb::Plan& plan);

  // For the weights of `step` or a later one, in place of that seat's last request.
  void Start(uint32_t seat, Step step);
  // Null until all of it has come.
  [[nodiscard]] const Copy* Find(uint32_t seat) const;

  Slice Place(size_t server, const pb::Weights& weights, size_t bytes);
  void OnWeights(size_t server, const pb::Weights& weights, Slice payload);
  void Advance(ShardClient& servers);

 private:
  struct Request {
    pb::Message message;
    std::map<size_t, LinkId> open;  // By server: the link that it was asked on.
    Copy copy;
  };

  Request* Awaited(size_t server, const pb::Weights& weights, size_t bytes);

  Fence fence_;
  std::vector<Range> ranges_;
  BufferPool landings_;
  uint64_t numbers_ = 0;
  std::map<uint32_t, Request> requests_;  // By seat.
};

}  // namespace paceline
