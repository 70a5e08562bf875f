// Checks a job whose pushes count as they come: `async` and `easgd`.
//
// Their order is the job's to choose, so it follows the ledger. Each line names, by its loss, one
// computation that a trainer really made. That is checked, and its push is applied to the plain
// model, which all shards, checkpoints and calls must then match bit for bit. The ledger lags
// behind the steps, so what is seen of a step may have to wait for its line.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "sim/process.h"
#include "sim/reference.h"

namespace paceline::sim {

class AsyncChecker final : public Observer {
 public:
  struct Computation {
    uint32_t trainer = 0;
    pb::Task task;
    std::vector<float> weights;  // As it read them.
    Gradient gradient;
  };

  // Observes nothing in the other modes.
  AsyncChecker(World& world, const Job& job, Reference& reference);

  // Returns the loss that is to name it.
  double Note(Computation computation);
  // Fails with `complaint` unless the job's weights have that digest after that step.
  void ExpectWeights(uint64_t generation, uint64_t step, uint64_t digest, std::string complaint);

  void OnSend(Process& from, const pb::Message& message, const Slice& payload) override;
  void OnReceive(Process& at, const pb::Message& message, const Slice& payload) override;

 private:
  void OnPlan(const pb::Plan& plan);
  [[nodiscard]] std::vector<float> WholeOf(const Slice& part) const;
  void OnPart(const Process& worker, const pb::Part& part, const Slice& payload);
  void OnPush(const Process& worker, const pb::Push& push, const Slice& payload);
  void OnAssignment(const Process& worker, const pb::Assignment& assignment);
  void OnRecord(const pb::StepRecord& record);
  void CheckServed(const Process& server, const pb::Weights& weights, const Slice& payload);
  void CheckComputation(const pb::StepRecord& record, const Computation& computation);
  // `change` is what was pushed after it, if anything.
  void CheckLocalStep(const pb::StepRecord& record, const Computation& computation,
                      const Gradient* change);
  // Whether each block passes `test` against the job's weights after one of those steps.
  bool EachBlockFits(uint32_t tensor, Range steps,
                     const std::function<bool(Range, const float*)>& test) const;
  // Whether each block is as it was after one of those steps, apart from a trainer's own buffers.
  [[nodiscard]] bool WereCurrent(std::span<const float> weights, Range steps) const;
  [[nodiscard]] bool HasCounted(uint64_t batch, uint64_t by_step) const;
  void OnceKnown(uint64_t step, std::function<void()> check);

  World& world_;
  const Job& job_;
  Reference& reference_;
  std::vector<Computation> computations_;
  std::map<size_t, Gradient> changes_;  // By the last computation that went into each.
  // Changes whose push is yet to be sent, by the worker's instance and the push's number.
  std::map<std::pair<uint64_t, uint64_t>, std::vector<float>> streamed_;
  std::vector<float> stepped_;     // A trainer's weights after the last step that is known.
  std::vector<uint64_t> batches_;  // Of each step that is known.

  // Of the newest generation.
  uint64_t generation_ = 0;
  bool begun_ = false;
  std::map<uint64_t, Range> ranges_;  // By a server's instance.
  std::multimap<uint64_t, std::function<void()>> checks_;
  // The last, by worker, trainer and life.
  std::map<std::tuple<uint64_t, uint32_t, uint32_t>, pb::Assignment> grants_;
};

}  // namespace paceline::sim
