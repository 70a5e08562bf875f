// The leader of a job whose pushes count one by one, as they come: `async` and `easgd`.
//
// It grants each trainer a run of batches, and the next when that one's push has counted or has
// come too late. So no trainer has more than one push waiting. A push is committed once every
// holder holds it and has applied the last, which gives all holders the same pushes in the same
// order.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/commit/leader.h"

namespace paceline {

class AsyncLeader final : public Leader {
 public:
  AsyncLeader(Environment& env, Fence fence, const pb::Plan& plan, const Holder& holder);

  void FillReport(pb::Report& report) const override;

 private:
  // A run of batches that has yet to count, and is not new.
  struct Grant {
    uint64_t batches = 0;
    std::vector<TrainerId> owners;
    Time given{};                   // When its latest owner got it.
    std::optional<uint32_t> loser;  // The last trainer to be too late with it.
  };
  struct Trainer {
    uint64_t sent = 0;
    bool busy = false;
    std::optional<uint64_t> grant;
    std::optional<uint64_t> pushed;  // The step of the weights behind its push.
    Duration pace{};
  };
  struct Candidate {
    uint64_t first_batch = 0;
    uint64_t weights_step = 0;
    std::vector<std::optional<pb::Ready>> parts;  // By voter.
    size_t holders = 0;
  };

  void OnTrainer(TrainerId id, const pb::Roster::Trainer& entry) override;
  void OnTrainerGone(TrainerId id) override;
  void OnVote(const pb::Vote& vote) override;
  [[nodiscard]] bool CouldCount(const pb::TaskError& task_error) const override;
  uint64_t CommittableSteps() override;
  void OnCommitted() override;
  Time Deal() override;
  [[nodiscard]] Duration patience() const override { return patience_; }
  [[nodiscard]] std::string AwaitedWork() const override;

  void Release(TrainerId id, Trainer& trainer, Repeat cause);
  // What that idle trainer should do. Lowers `next` to when there may be something, if not yet.
  std::optional<uint64_t> Choose(TrainerId id, const Trainer& trainer, Time& next);
  void Give(TrainerId id, Trainer& trainer, uint64_t first_batch);
  [[nodiscard]] bool CouldCount(const Candidate& candidate) const;

  pb::JobSpec spec_;
  uint64_t run_length_;
  size_t awaited_trainers_ = 0;  // Before the first grant, with easgd's barrier.
  Duration patience_{};

  std::map<uint64_t, Grant> grants_;  // By their first batch.
  uint64_t next_batch_ = 0;
  std::map<TrainerId, Trainer> trainers_;
  std::map<uint32_t, uint32_t> losses_in_a_row_;  // By a trainer's index.
  std::set<std::string> warnings_;

  std::vector<uint64_t> applied_;             // By voter.
  std::map<uint64_t, Candidate> candidates_;  // By push.
  std::vector<uint64_t> whole_;               // The pushes that every holder has, oldest first.
};

}  // namespace paceline
