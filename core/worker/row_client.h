// Fetches the rows that a worker's trainers look up: one message to each server that has any, for
// all tables at once, and again if a link breaks.
#pragma once

#include <map>
#include <vector>

#include "core/model/placement.h"
#include "core/node/buffer_pool.h"
#include "core/tables/lookup.h"
#include "core/worker/shard_client.h"

namespace paceline {

class RowClient {
 public:
  RowClient(Environment& env, Fence fence, const pb::Plan& plan);

  // Replaces that seat's last lookup. The rows go to `out`.
  void Start(uint32_t seat, const Lookup& lookup, Slice out);
  // True once for each lookup, when `out` has them all.
  bool TakeFound(uint32_t seat);

  Slice Place(size_t server, const pb::Found& found, size_t bytes);
  void OnFound(size_t server, const pb::Found& found, const Slice& rows);
  void Advance(ShardClient& servers);

 private:
  struct Question {
    pb::Message message;
    std::vector<Range> places;  // In `out`, of each row in turn.
    uint64_t floats = 0;
    LinkId asked = LinkId::kNone;
  };
  struct Request {
    uint64_t number = 0;
    Slice out;
    std::map<size_t, Question> open;  // By server.
  };

  Question* Awaited(size_t server, const pb::Found& found, size_t bytes);

  Fence fence_;
  std::vector<uint32_t> tensors_;  // By table.
  std::vector<TablePlace> places_;
  size_t servers_;
  BufferPool landings_;
  uint64_t numbers_ = 0;
  std::map<uint32_t, Request> requests_;  // By seat.
};

}  // namespace paceline
