// What trainers read from the servers on their own account: rows of tables, and in the asynchronous
// modes a copy of the weights. A trainer has one read of each kind at a time. A read is one
// question to each server that has a part of it, which is asked again if a link breaks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "core/model/placement.h"
#include "core/runtime/buffer_pool.h"
#include "core/runtime/dialer.h"
#include "core/state/tables/lookup.h"

namespace paceline {

class ServerReads {
 public:
  // A copy of the weights.
  struct Weights {
    Step step{};                // The oldest of its chunks'. They may differ.
    std::vector<Slice> chunks;  // Good until that trainer's next read of the weights.
    google::protobuf::RepeatedField<uint64_t> updates;  // With an array of optimizer state.
  };

  ServerReads(Environment& env, const pb::Plan& plan);

  // The rows go to `out`. TakeRows() returns true once, when they are all there.
  void ReadRows(uint32_t local_rank, const Lookup& lookup, Slice out);
  bool TakeRows(uint32_t local_rank);
  // For the weights of `step` or a later one. FindWeights() is null until they are all there.
  void ReadWeights(uint32_t local_rank, Step step, uint32_t array = 0);
  [[nodiscard]] const Weights* FindWeights(uint32_t local_rank) const;

  // As in Node, for an answer of that server.
  Slice Place(size_t server, const pb::Message& answer, size_t bytes);
  void OnAnswer(size_t server, const pb::Message& answer, Slice payload);
  // Asks whatever has not been asked of that chunk's server on its present link.
  void Ask(size_t server, Dialer& dialer, Fence fence);

 private:
  enum class Kind : uint8_t { kRows, kWeights };
  // Where the rows of one list of a lookup go.
  struct Places {
    uint64_t width = 0;
    std::vector<uint32_t> starts;  // In `out`.
  };
  struct Question {
    pb::Message message;
    uint64_t floats = 0;  // Of the answer.
    std::vector<Places> lists;
    LinkId asked = LinkId::kNone;
  };
  struct Read {
    uint64_t number = 0;
    std::map<size_t, Question> open;  // By server.
    Slice out;
    Weights weights;
  };

  // The read that awaits that answer, or null.
  Read* Awaiting(size_t server, const pb::Message& answer, size_t bytes);

  std::vector<Range> servers_;     // Their chunks.
  std::vector<uint32_t> tensors_;  // By table.
  std::vector<TablePlace> places_;
  BufferPool row_landings_;
  BufferPool chunk_landings_;
  uint64_t numbers_ = 0;
  std::map<std::pair<Kind, uint32_t>, Read> reads_;  // By local rank.
};

}  // namespace paceline
