// One simulated trainer.
//
// A trainer speaks the real messages over a reliable, ordered link. It reads the weights and writes
// its output a part at a time, in memory that it shares with others, so whoever changes those bytes
// too early changes its result. It runs on while its worker is frozen, and dies with it.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sim/trainer.h"

namespace paceline::sim {

class TrainerProcess final : public Port {
 public:
  TrainerProcess(Trainers& all, Process& worker, uint32_t index);

  void Send(const pb::Message& message, Slice payload) override;
  [[nodiscard]] bool shares_memory() const override { return true; }
  void Close() override { Stop(); }
  void Abort(Duration /*notice*/) override { Stop(); }

  // It goes on for a moment, as a real process may.
  void Kill();
  void Suffer(Trainers::Fault fault);

  [[nodiscard]] bool running() const { return alive_ && !hung_; }
  [[nodiscard]] const Process& worker() const { return worker_; }
  [[nodiscard]] LinkId link() const { return link_; }

 private:
  void Receive(const pb::Message& message, const Slice& payload, uint64_t generation);
  [[nodiscard]] const char* Objection(const pb::Task& task) const;
  [[nodiscard]] bool GoesBack(const pb::Task& task) const;
  void ExpectWeights(uint64_t step, uint64_t digest, std::string_view complaint);
  void Log(const std::string& name, double value);
  void Succeed(uint64_t step);
  void Raise();
  void Reply(pb::Message message, Slice payload = {});
  void Exit(int status);
  void Stop();
  // Keeps the order of all that goes one way, whose latest arrival is `last`.
  void Later(Time& last, std::function<void()> action);
  Duration Third();
  void Fail(std::string_view what);
  template <typename Action>
  void After(Duration delay, Action action) {
    world_.After(delay, [this, action = std::move(action)] {
      if (running()) action();
    });
  }

  // For a program that decides its steps. The first is the job's step before the present stage.
  [[nodiscard]] uint64_t StageStep() const;
  [[nodiscard]] bool FitsScript(const pb::Task& task) const;
  void Proceed(const pb::Task& task);
  // The user's code between two stages.
  void RunScript();
  void EndScript();
  [[nodiscard]] bool HasWitness() const;

  // Tasks that read the weights.
  void Start(const pb::Task& task, const Slice& output);
  [[nodiscard]] bool HasOwnWeights() const;
  [[nodiscard]] std::vector<float> ReadWeights() const;
  void GoOn();
  // Reads what it may of weights that were pending, and begins once it has them all.
  void OnPending(const RangeSet& floats);
  // Of the stretches of that half, which are done. Now and then one is wrong until later, and so is
  // the weight that it announces.
  void Offer(size_t half);
  // One half of every block, so that each shard's part can tear.
  void Compute(size_t half);
  void Complete();
  // Lets a trial tamper with a micro-batch, and then adds its fingerprint if that is wanted.
  void Attest(float* gradient, pb::Outcome& outcome);
  bool Raises();

  // Tables.
  void LookUp();
  void OnFound(const Slice& buffer);
  // Always in the same memory, so that a worker which keeps it is found out.
  Slice Payload(std::span<const std::byte> first, std::span<const std::byte> second);
  Slice PackRows(pb::Outcome& outcome);

  // Its own optimizer.
  void DoOptimizerTask(const pb::Task& task, const Slice& payload);
  void Load(const Slice& state);
  Slice Shared(std::string_view bytes);
  // Only the first group is ever its own.
  void Apply(const pb::Task& task, float* weights, const float* gradient);

  // A resident model.
  struct Device {
    std::vector<float> weights;
    std::map<std::pair<uint64_t, uint32_t>, std::vector<float>> gradients;
    std::vector<float> mean;
    uint64_t summed_step = 0;
    uint64_t reductions = 0;
    std::vector<Range> folded;  // The subtrees that it would have only the sums of.
    uint64_t folded_step = 0;
    bool reducing = false;
    std::optional<std::string> captured;  // A share that it has yet to send.
    uint64_t captures = 0;
  };
  [[nodiscard]] bool resident() const { return job_.declaration().resident(); }
  void ForEachResident(const std::function<void(uint32_t, Range)>& visit) const;
  // Unless `all`, it keeps its own resident parameters.
  void Upload(bool all);
  void Download(float* weights) const;
  // Leaves no resident gradient in `output`.
  void KeepGradient(float* output);
  void Meet();
  void Reduce(const pb::Task& task);
  [[nodiscard]] bool IsReducing(uint64_t number) const;
  void StayAlive(uint64_t number, Time deadline);
  void GiveUp(const char* why);
  void Sum(const pb::Task& task);
  void EndMeeting(pb::Outcome outcome);
  void ApplyOnDevice(const pb::Task& task);
  void Capture(const pb::Task& task);
  void SendShare();

  Trainers& all_;
  World& world_;
  const Job& job_;
  Process& worker_;
  uint32_t index_;
  uint64_t id_;
  LinkId link_;
  Time inbound_{};
  Time outbound_{};

  bool alive_;
  bool hung_ = false;
  bool raises_ = false;
  bool slow_ = false;
  bool quits_ = false;

  std::optional<Script> script_;
  uint64_t generation_ = 0;  // Of the last task that ended a stage, or the job.
  Time declared_ = kNever;
  bool chief_ = false;  // Ever since its last step.
  std::map<std::string, double> logged_;

  std::vector<Slice> stretches_;  // Of the weights.
  bool busy_ = false;
  pb::Task task_;
  Slice output_;
  uint64_t digest_ = 0;
  std::array<uint64_t, 2> copied_{};  // The digest of each half of the weights that it last copied.
  uint64_t computed_ = 0;             // Micro-batches.
  std::vector<float> first_read_;     // Its own weights, when the task came.
  std::map<size_t, std::vector<float>> read_early_;  // By stretch.
  bool retracts_ = false;
  float first_float_ = 0;
  std::optional<RowUse> rows_;
  bool looking_up_ = false;
  uint64_t lookup_offset_ = 0;
  Slice payload_;
  std::vector<float> momentum_;
  Device device_;
};

}  // namespace paceline::sim
