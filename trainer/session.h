// One trainer's conversation with its worker: what paceline.h and paceline_gpu.h say, in C++.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainer/abi.h"
#include "trainer/channel.h"
#include "trainer/fingerprints.h"
#include "trainer/gpu/gpu.h"
#include "trainer/mapped.h"
#include "trainer/paceline.h"
#include "trainer/pending_weights.h"
#include "trainer/signal_relay.h"
#include "trainer/spans.h"
#include "trainer/tables.h"
#include "trainer/wire.h"

namespace paceline::trainer {

class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  [[nodiscard]] const paceline_job& job() const { return job_; }
  [[nodiscard]] uint32_t group_count() const { return groups_; }

  void OpenGpu(int ordinal);
  void AddSource(const char* name, const char* path, bool fixed);
  void Declare(const paceline_declaration& declaration, uint64_t* offsets);
  void Begin(const paceline_stage& stage);
  paceline_task Next();

  void AwaitWeights() {
    if (pending_) pending_->AwaitAll();
  }
  void Loaded();
  void LoadedNext(std::chrono::nanoseconds took);
  void Rescaling();
  // Whether the task in hand is being traced, which Trace() needs. Throws if there is no task.
  [[nodiscard]] bool IsTraced() const;
  void Trace(std::span<const paceline_span> spans);
  void Weigh(double weight);
  void Offer(uint64_t begin, uint64_t end);
  void Log(const char* name, double value);
  float* CopyOnWrite(const float* array);
  char* Reserve(uint64_t bytes);
  void SaveLater(uint64_t bytes, device::Stream stream);
  void Complete(const paceline_outcome* outcome);

  void Amend(uint64_t bytes);
  void Update(std::span<const paceline_optimizer> groups, const uint8_t* stepped, float scale,
              float limit);
  [[nodiscard]] const uint8_t* foreign() const { return foreign_.data(); }
  void ForgetWrites();
  void Deposit(uint64_t bytes);
  void OnStatesWanted(std::function<void(const uint8_t*)> deposit) {
    deposit_ = std::move(deposit);
  }
  // Each of these is valid until the next call of either, or the next task.
  const float* ReadGradient(uint64_t step);
  std::string_view ReadOwnStates(const uint8_t* wanted);
  // What it returns is valid until the next call.
  std::string_view Share(uint64_t topic, std::string_view data);
  void ReadState(uint32_t array, float* out, uint64_t* updates);
  void SetFinalWeights(const float* weights);

  void Warn(std::string_view message);
  void Fail(std::string_view message);

  // Each of these throws if the trainer may not use the tables or the GPU at this point.
  Tables& tables();
  Tables& learning_tables();
  void Upload(void* device, const void* host, uint64_t bytes, device::Stream stream);
  Gpu& gpu();
  Gpu& computing_gpu();
  Saver& capturing_saver();
  // Null unless the model is resident.
  Saver* saver() { return gpu_ ? gpu_->saver() : nullptr; }

 private:
  // The worker's next message that is not handled on the way, as a mapping of the weights is.
  std::pair<Incoming, Frame> Receive();
  // With so many bytes of the room that Reserve() has given.
  std::pair<Answer, Frame> Ask(std::string_view request, uint64_t bytes = 0);
  void SendWithRoom(std::string_view message, uint64_t bytes);
  [[nodiscard]] std::vector<uint8_t> FlagsOf(std::span<const uint64_t> tensors) const;
  void EndTask();
  paceline_task Describe(const Frame& frame);
  [[nodiscard]] bool computing() const { return in_hand_ && task_.kind == PACELINE_COMPUTE; }

  Channel channel_;
  Welcome welcome_;
  paceline_job job_;
  SourceList sources_;
  uint32_t tensors_ = 0;
  uint32_t groups_ = 0;
  Mapped weights_;
  std::map<uint64_t, Frame> mappings_;  // What lies behind the weights, by offset.
  Frame output_;                        // What lies behind the output of the last PACELINE_COMPUTE.
  const float* gradient_ = nullptr;     // Where that is mapped.
  std::vector<Mapped> copies_;
  std::map<ino_t, Mapped> outputs_;
  std::map<ino_t, Mapped> optimizer_buffer_;  // The output of PACELINE_APPLY and PACELINE_SAVE.
  Mapped loaded_;
  std::vector<uint8_t> absent_;
  PayloadBuffer payload_buffer_;
  PayloadBuffer state_buffer_;  // The room that Reserve() has given.
  uint64_t reserved_bytes_ = 0;
  uint64_t amended_bytes_ = 0;
  Mapped read_;
  std::vector<uint8_t> foreign_;
  std::function<void(const uint8_t*)> deposit_;
  Tables tables_{channel_};
  Fingerprints fingerprints_;
  uint64_t computed_ = 0;  // Micro-batches.
  uint64_t floats_ = 0;
  uint64_t initial_floats_ = 0;
  std::optional<SignalRelay> relay_;
  bool catch_writes_ = false;
  std::optional<PendingWeights> pending_;
  bool staged_ = false;
  bool between_stages_ = false;
  Task task_;  // The latest task, which stays here after it is completed.
  bool in_hand_ = false;
  std::chrono::steady_clock::time_point received_;
  std::optional<std::chrono::nanoseconds> data_time_;
  bool rescaling_ = false;
  uint64_t updates_ = 0;  // That the task has asked for.
  std::string found_;
  Logged logged_;
  SpanWriter spans_;
  std::unique_ptr<Gpu> gpu_;
};

}  // namespace paceline::trainer

struct paceline_trainer {
  explicit paceline_trainer(const paceline_sizes* sizes)
      : abi(sizes), job(abi.Export(session.job())) {}

  paceline::trainer::Abi abi;
  paceline::trainer::Session session;
  std::vector<std::byte> job;  // A paceline_job in the program's layout.
};
