// The trainer's messages of proto/protocol.proto, written and read without the protobuf library,
// which must not be loaded into a user's process beside their own copy.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/model/fingerprint.h"
#include "trainer/device/collective/reduction.h"
#include "trainer/paceline.h"
#include "trainer/sources.h"

namespace paceline::trainer {

struct Welcome {
  uint64_t seed = 0;
  uint32_t trainer = 0;
  uint32_t threads = 0;
  std::string spec;
  uint32_t micro_batches = 0;
  std::vector<std::string> programs;
  bool declared = false;
  bool replicated = false;
  uint64_t job = 0;
};

struct Placement {
  std::vector<uint64_t> offsets;
  uint64_t floats = 0;
  uint64_t initial_floats = 0;
};

struct Mapping {
  uint64_t offset = 0;
};

struct Task {
  uint32_t kind = 0;
  uint64_t step = 0;
  uint32_t micro_batch = 0;
  uint64_t seed = 0;
  std::vector<uint64_t> samples;
  bool chief = false;
  std::string data;
  uint64_t weights_step = 0;
  std::vector<uint64_t> absent;
  bool offer = false;
  uint64_t batch = 0;
  bool profile = false;
  device::Reduction reduction;
  float scale = 0;
  double grad_norm = 0;
  std::vector<std::string> gathered;
  uint32_t folds = 0;
  bool fingerprint = false;
  bool recompute = false;
  std::vector<uint64_t> pending;
  bool same_weights = false;
  uint64_t next_step = 0;
  uint32_t next_micro_batch = 0;
};

struct Pending {
  std::vector<uint64_t> bounds;
};

struct Answer {
  std::vector<std::string> partial_results;
  std::vector<uint64_t> updates;
  std::vector<uint64_t> foreign;
};

struct WantedStates {
  std::vector<uint64_t> tensors;
};

// The kinds of task that libpaceline does by itself.
enum : uint8_t { kMeet = PACELINE_LOAD + 1, kReduce };
inline bool IsMeeting(const Task& task) { return task.kind == kMeet || task.kind == kReduce; }

struct Found {};

struct IdList {
  uint32_t tensor = 0;
  std::span<const uint64_t> ids;
};

using Logged = std::map<std::string, double>;

using Incoming =
    std::variant<Welcome, Placement, Mapping, Task, Found, Answer, WantedStates, Pending>;

bool IsCancellation(std::string_view message);
// Throws if it is anything else.
Incoming Decode(std::string_view message);

std::string EncodeDeclaration(const paceline_declaration& declaration, bool on_gpu = false,
                              std::span<const Source> sources = {});
// `outcome` may be null.
std::string EncodeOutcome(const paceline_outcome* outcome, uint32_t tensors, uint32_t groups,
                          const Logged& logged, std::span<const uint64_t> rows = {},
                          std::chrono::nanoseconds data_time = {}, bool rescaling = false);
// To append to an outcome's message, with which it merges.
std::string EncodeFingerprint(const Fingerprinter& numbers, const paceline_outcome& outcome,
                              std::string_view platform, bool inexact, uint64_t age);
std::string EncodeReduced(const device::Reduced& reduced);
std::string EncodeAlive();
std::string EncodeLookup(std::span<const IdList> lists, uint64_t offset);
std::string EncodeWeight(double weight);
std::string EncodeOffer(uint64_t begin, uint64_t end);
// `stepped` has a flag for each tensor, or is empty.
std::string EncodeOptimizerCall(uint64_t number, std::span<const paceline_optimizer> groups,
                                std::span<const uint8_t> stepped, float scale, float limit);
std::string EncodePartialResult(uint64_t topic, std::string_view data);
std::string EncodeStateRequest(uint32_t array);
std::string EncodeGradientRequest(uint64_t step);
// `wanted` has a flag for each tensor.
std::string EncodeOwnStatesRequest(std::span<const uint8_t> wanted);
std::string EncodeDeposit();
std::string EncodeLateSave();
std::string EncodeFinalWeights(uint64_t name);
std::string EncodeStage(const paceline_stage& stage);
std::string EncodeResults(const Logged& logged);
std::string EncodeTraceEvents(std::string_view events);
std::string EncodeError(std::string_view text);
std::string EncodeWarning(std::string_view text);

}  // namespace paceline::trainer
