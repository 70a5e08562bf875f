// Has micro-batches of one step computed again, and compares the fingerprints.
//
// Each that is wanted needs a second computation, on another worker unless none gets to it in time.
// All else is a *wish*, for which the step waits only so long:
//  - a trainer that a micro-batch has changed computes it again itself;
//  - if all are wanted, each trainer that would otherwise have no part computes one;
//  - once two results differ, every trainer computes that micro-batch twice. A tie between two
//    workers also waits for a third, if the job has one that is yet to come.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/commit/dispatcher.h"
#include "proto/protocol.pb.h"

namespace paceline {

class Recomputation {
 public:
  struct Setting {
    uint32_t trainers_a_worker = 1;
    uint32_t workers = 1;  // That the job may expect, whether or not they have come.
    bool on_gpu = false;
    Duration patience{};  // As in Dispatcher.
  };
  struct Result {
    uint32_t trainer = 0;
    pb::Fingerprint fingerprint;
  };
  struct Order {
    TrainerId trainer;
    std::vector<MicroBatch> micro_batches;
  };
  using Roster = std::span<const Dispatcher::Standing>;

  // `counted` are the step's results, of which it wants `all`, or those that have fingerprints.
  // `owing` are the trainers for which a wish waits even if they are busy at first.
  Recomputation(Setting setting, std::span<const pb::MicroBatchResult* const> counted, bool all,
                std::set<uint32_t> owing, Time now);

  std::vector<Order> Deal(Roster roster, Time now);
  void OnResult(uint32_t trainer, MicroBatch micro_batch, const pb::Fingerprint& fingerprint);
  // Treats that micro-batch as if two of its results had differed, unless some have.
  void Dispute(MicroBatch micro_batch);

  [[nodiscard]] bool IsOver(Roster roster, Time now) const;
  // When a result becomes late, or the wishes expire.
  [[nodiscard]] Time NextDeal(Time now) const;

  [[nodiscard]] std::optional<MicroBatch> disputed() const { return disputed_; }
  // The counted one comes first, if it has a fingerprint.
  [[nodiscard]] std::span<const Result> ResultsOf(MicroBatch micro_batch) const {
    return work_[micro_batch].results;
  }
  // The most that the weighted sum of those micro-batches' gradients can have as its norm.
  [[nodiscard]] double NormBound(Range micro_batches) const;
  [[nodiscard]] double TotalWeight() const;
  // Whether every counted result has a fingerprint.
  [[nodiscard]] bool whole() const { return whole_; }
  // Whether all results so far are from one platform, which is exact.
  [[nodiscard]] bool IsUniform() const;
  // The trainers that have agreed with any, even themselves.
  [[nodiscard]] const std::set<uint32_t>& proven() const { return proven_; }
  [[nodiscard]] pb::StepCheck Summary() const;
  [[nodiscard]] std::string Awaited() const;

 private:
  struct Work {
    uint32_t author = 0;  // Of the counted result.
    double weight = 0;
    bool wanted = false;
    bool seconded = false;
    std::vector<Result> results;
    std::vector<uint32_t> asked;
    Time asked_at{};
  };
  using Queues = std::vector<std::vector<MicroBatch>>;  // By place in the roster.

  void DealSeconds(Roster roster, Time now, Queues& queues);
  [[nodiscard]] bool NeedsTrainer(const Work& work, Roster roster, Time now) const;
  void MakeWishes(Roster roster, const Queues& queues, Time now);
  void WishForAPart(uint32_t trainer);
  // Asks the trainers that have not been asked about the disputed micro-batch.
  void CallWitnesses(Roster roster, Time now);
  [[nodiscard]] bool AwaitsAThird(Time now) const;
  [[nodiscard]] uint32_t WorkerOf(uint32_t trainer) const {
    return trainer / setting_.trainers_a_worker;
  }

  Setting setting_;
  Time began_;
  std::set<uint32_t> owing_;
  std::vector<Work> work_;
  bool whole_ = true;
  std::optional<MicroBatch> disputed_;
  std::set<TrainerId> witnesses_;

  bool has_wished_ = false;
  std::map<uint32_t, std::vector<MicroBatch>> wishes_;  // By trainer.
  Time wishes_expire_{};

  std::set<uint32_t> proven_;
  std::set<uint32_t> passed_;
  std::string inexact_;
};

}  // namespace paceline
