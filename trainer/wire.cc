#include "trainer/wire.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <span>
#include <stdexcept>

#include "core/base/utf8.h"
#include "proto/field_numbers.h"

namespace paceline::trainer {
namespace {

using Reader = protozero::pbf_reader;
using Writer = protozero::pbf_writer;

// Protobuf writes each entry of a map as a message with these two fields.
constexpr uint32_t kMapKey = 1;
constexpr uint32_t kMapValue = 2;

void Read(Reader& in, uint64_t& value) { value = in.get_uint64(); }
void Read(Reader& in, uint32_t& value) { value = in.get_uint32(); }
void Read(Reader& in, bool& value) { value = in.get_bool(); }
void Read(Reader& in, float& value) { value = in.get_float(); }
void Read(Reader& in, double& value) { value = in.get_double(); }
void Read(Reader& in, Duration& value) { value = FromSeconds(in.get_double()); }
void Read(Reader& in, std::string& value) { value = in.get_string(); }
void Read(Reader& in, std::vector<std::string>& values) { values.push_back(in.get_string()); }
void Read(Reader& in, std::vector<uint64_t>& values) {
  for (const uint64_t value : in.get_packed_uint64()) values.push_back(value);
}
void Read(Reader& in, std::vector<device::Reduction::Share>& shares);
void Read(Reader& in, device::Reduction& reduction);

// A field's number, and the member that takes its value.
template <typename Message, typename Value>
struct Member {
  Member(uint32_t number, Value Message::*pointer) : number(number), pointer(pointer) {}

  uint32_t number;
  Value Message::*pointer;
};

template <typename Message, typename... Values>
Message ReadMessage(Reader in, Member<Message, Values>... members) {
  Message message;
  while (in.next()) {
    const bool known =
        ((in.tag() == members.number && (Read(in, message.*members.pointer), true)) || ...);
    if (!known) in.skip();
  }
  return message;
}

void Read(Reader& in, std::vector<device::Reduction::Share>& shares) {
  using Share = device::Reduction::Share;
  namespace f = field::Reduction_Share;
  shares.push_back(ReadMessage(
      in.get_message(), Member(f::kRank, &Share::rank), Member(f::kWeight, &Share::weight),
      Member(f::kAbsent, &Share::absent), Member(f::kRetracted, &Share::retracted)));
}

void Read(Reader& in, device::Reduction& reduction) {
  using device::Reduction;
  namespace f = field::Reduction;
  reduction =
      ReadMessage(in.get_message(), Member(f::kGroup, &Reduction::group),
                  Member(f::kAddress, &Reduction::address), Member(f::kRank, &Reduction::rank),
                  Member(f::kRanks, &Reduction::ranks), Member(f::kShares, &Reduction::shares),
                  Member(f::kUnordered, &Reduction::unordered),
                  Member(f::kTimeoutSeconds, &Reduction::timeout));
}

Welcome ReadWelcome(Reader in) {
  namespace f = field::Welcome;
  return ReadMessage(in, Member(f::kSeed, &Welcome::seed), Member(f::kTrainer, &Welcome::trainer),
                     Member(f::kThreads, &Welcome::threads), Member(f::kSpec, &Welcome::spec),
                     Member(f::kMicroBatches, &Welcome::micro_batches),
                     Member(f::kPrograms, &Welcome::programs),
                     Member(f::kDeclared, &Welcome::declared),
                     Member(f::kReplicated, &Welcome::replicated), Member(f::kJob, &Welcome::job));
}

Placement ReadPlacement(Reader in) {
  namespace f = field::Placement;
  return ReadMessage(in, Member(f::kOffsets, &Placement::offsets),
                     Member(f::kFloats, &Placement::floats),
                     Member(f::kInitialFloats, &Placement::initial_floats));
}

Task ReadTask(Reader in) {
  namespace f = field::Task;
  return ReadMessage(in, Member(f::kKind, &Task::kind), Member(f::kStep, &Task::step),
                     Member(f::kMicroBatch, &Task::micro_batch), Member(f::kSeed, &Task::seed),
                     Member(f::kSamples, &Task::samples), Member(f::kChief, &Task::chief),
                     Member(f::kData, &Task::data), Member(f::kWeightsStep, &Task::weights_step),
                     Member(f::kAbsent, &Task::absent), Member(f::kOffer, &Task::offer),
                     Member(f::kBatch, &Task::batch), Member(f::kProfile, &Task::profile),
                     Member(f::kReduction, &Task::reduction), Member(f::kScale, &Task::scale),
                     Member(f::kGradNorm, &Task::grad_norm), Member(f::kGathered, &Task::gathered),
                     Member(f::kFolds, &Task::folds), Member(f::kFingerprint, &Task::fingerprint),
                     Member(f::kRecompute, &Task::recompute), Member(f::kPending, &Task::pending),
                     Member(f::kSameWeights, &Task::same_weights),
                     Member(f::kNextStep, &Task::next_step),
                     Member(f::kNextMicroBatch, &Task::next_micro_batch));
}

std::string Name(const char* text) {
  if (text == nullptr || !IsUtf8(text)) {
    throw std::invalid_argument("a name, or an optimizer's options, must be UTF-8 text");
  }
  return text;
}

void WriteGroups(Writer& out, uint32_t number, std::span<const paceline_optimizer> groups) {
  namespace f = field::Hyperparameters;
  for (const paceline_optimizer& g : groups) {
    Writer group(out, number);
    group.add_uint32(f::kAlgorithm, g.algorithm);
    group.add_double(f::kLr, g.lr);
    group.add_double(f::kWeightDecay, g.weight_decay);
    group.add_double(f::kMomentum, g.momentum);
    group.add_double(f::kDampening, g.dampening);
    group.add_double(f::kBeta1, g.beta1);
    group.add_double(f::kBeta2, g.beta2);
    group.add_double(f::kEps, g.eps);
    group.add_double(f::kAlpha, g.alpha);
    group.add_double(f::kLrDecay, g.lr_decay);
    group.add_double(f::kInitialAccumulatorValue, g.initial_accumulator_value);
    group.add_bool(f::kNesterov, g.nesterov != 0);
    group.add_bool(f::kAmsgrad, g.amsgrad != 0);
    group.add_bool(f::kCentered, g.centered != 0);
    group.add_bool(f::kMaximize, g.maximize != 0);
    if (g.options != nullptr) group.add_string(f::kOptions, Name(g.options));
  }
}

void WriteLogged(Writer& out, const Logged& logged) {
  for (const auto& [name, value] : logged) {
    Writer entry(out, field::Outcome::kLogged);
    entry.add_string(kMapKey, ValidUtf8(name));
    entry.add_double(kMapValue, value);
  }
}

std::string EncodeText(uint32_t body, std::string_view text) {
  std::string message;
  Writer(message).add_string(body, ValidUtf8(text));
  return message;
}

template <typename Write>
std::string Encode(uint32_t body, Write write) {
  std::string text;
  Writer message(text);
  {
    Writer out(message, body);
    write(out);
  }
  return text;
}

}  // namespace

bool IsCancellation(std::string_view message) {
  return Reader(message.data(), message.size()).next(field::Message::kCancel);
}

Incoming Decode(std::string_view message) {
  for (Reader in(message.data(), message.size()); in.next(); in.skip()) {
    switch (in.tag()) {
      case field::Message::kWelcome:
        return ReadWelcome(in.get_message());
      case field::Message::kPlacement:
        return ReadPlacement(in.get_message());
      case field::Message::kMapping:
        return ReadMessage(in.get_message(), Member(field::Mapping::kOffset, &Mapping::offset));
      case field::Message::kTask:
        return ReadTask(in.get_message());
      case field::Message::kFound:
        return Found();
      case field::Message::kAnswer:
        return ReadMessage(in.get_message(),
                           Member(field::Answer::kPartialResults, &Answer::partial_results),
                           Member(field::Answer::kUpdates, &Answer::updates),
                           Member(field::Answer::kForeign, &Answer::foreign));
      case field::Message::kWantedStates:
        return ReadMessage(in.get_message(),
                           Member(field::TensorList::kTensors, &WantedStates::tensors));
      case field::Message::kPending:
        return ReadMessage(in.get_message(), Member(field::Bounds::kBounds, &Pending::bounds));
      default:
        break;
    }
  }
  throw std::runtime_error("the worker sent a message that this libpaceline does not know");
}

std::string EncodeDeclaration(const paceline_declaration& declaration, bool on_gpu,
                              std::span<const Source> sources) {
  std::string message;
  if (declaration.rewrites_outputs != 0 && !on_gpu) {  // A GPU has pinned their pages.
    Writer(message).add_bool(field::Message::kRewritesOutputs, true);
  }
  if (declaration.catch_writes != 0 && declaration.resident == 0) {
    Writer(message).add_bool(field::Message::kAwaitsWeights, true);
  }
  return message + Encode(field::Message::kDeclaration, [&](Writer& out) {
           for (const paceline_tensor& t :
                std::span(declaration.tensors, declaration.tensor_count)) {
             const std::string name = Name(t.name);
             std::vector<std::string> aliases(t.alias_count);
             std::ranges::transform(std::span(t.aliases, t.alias_count), aliases.begin(), Name);
             Writer tensor(out, field::Declaration::kTensors);
             tensor.add_string(field::TensorInfo::kName, name);
             tensor.add_packed_uint64(field::TensorInfo::kShape, t.shape, t.shape + t.rank);
             tensor.add_uint32(field::TensorInfo::kGroup, t.group);
             tensor.add_uint32(field::TensorInfo::kKind, t.kind);
             tensor.add_uint32(field::TensorInfo::kDtype, t.dtype);
             tensor.add_bool(field::TensorInfo::kHidden, t.hidden != 0);
             for (const std::string& alias : aliases) {
               tensor.add_string(field::TensorInfo::kAliases, alias);
             }
             tensor.add_bool(field::TensorInfo::kShared, t.shared != 0);
             tensor.add_uint64(field::TensorInfo::kMerge, t.merge);
             tensor.add_bool(field::TensorInfo::kFrozen, t.frozen != 0);
             if (t.kind != PACELINE_KEYED_TABLE) continue;
             tensor.add_float(field::TensorInfo::kDeviation, t.deviation);
             tensor.add_uint32(field::TensorInfo::kAdmitAfter, t.admit_after);
             tensor.add_uint64(field::TensorInfo::kEvictAfter, t.evict_after);
           }
           WriteGroups(out, field::Declaration::kGroups,
                       {declaration.groups, declaration.group_count});
           out.add_double(field::Declaration::kClipGradNorm, declaration.clip_grad_norm);
           out.add_double(field::Declaration::kClipGradValue, declaration.clip_grad_value);
           out.add_uint64(field::Declaration::kDataSize, declaration.data_size);
           out.add_uint64(field::Declaration::kBatchSize, declaration.batch_size);
           out.add_uint64(field::Declaration::kSteps, declaration.steps);
           out.add_bool(field::Declaration::kShuffle, declaration.shuffle != 0);
           out.add_bool(field::Declaration::kDropLast, declaration.drop_last != 0);
           out.add_bool(field::Declaration::kResident, declaration.resident != 0);
           out.add_bool(field::Declaration::kReplicated, declaration.replicated != 0);
           out.add_bool(field::Declaration::kOnGpu, on_gpu);
           for (const Source& each : sources) {
             Writer source(out, field::Declaration::kSources);
             source.add_string(field::Source::kName, ValidUtf8(each.name));
             source.add_fixed64(field::Source::kChecksum, each.checksum);
             source.add_bool(field::Source::kFixed, each.fixed);
           }
         });
}

std::string EncodeOutcome(const paceline_outcome* outcome, uint32_t tensors, uint32_t groups,
                          const Logged& logged, std::span<const uint64_t> rows,
                          std::chrono::nanoseconds data_time, bool rescaling) {
  const paceline_outcome given = outcome != nullptr ? *outcome : paceline_outcome{};
  return Encode(field::Message::kOutcome, [&](Writer& out) {
    out.add_double(field::Outcome::kWeight, given.weight);
    for (uint32_t i = 0; given.absent != nullptr && i < tensors; ++i) {
      if (given.absent[i] != 0) out.add_uint32(field::Outcome::kAbsent, i);
    }
    if (given.groups != nullptr) WriteGroups(out, field::Outcome::kGroups, {given.groups, groups});
    WriteLogged(out, logged);
    if (given.data_bytes > 0) out.add_bytes(field::Outcome::kData, given.data, given.data_bytes);
    if (given.updates != nullptr) {
      out.add_packed_uint64(field::Outcome::kUpdates, given.updates, given.updates + tensors);
    }
    out.add_packed_uint64(field::Outcome::kRows, rows.begin(), rows.end());
    if (given.retract != 0) out.add_bool(field::Outcome::kRetract, true);
    if (data_time.count() > 0) out.add_uint64(field::Outcome::kDataNanoseconds, data_time.count());
    if (rescaling) out.add_bool(field::Outcome::kRescaling, true);
    if (given.samples > 0) out.add_uint64(field::Outcome::kSamples, given.samples);
    if (given.gathered_bytes > 0) {
      out.add_bytes(field::Outcome::kGathered, given.gathered, given.gathered_bytes);
    }
    if (given.next != 0) out.add_uint64(field::Outcome::kNext, given.next);
  });
}

std::string EncodeFingerprint(const Fingerprinter& numbers, const paceline_outcome& outcome,
                              std::string_view platform, bool inexact, uint64_t age) {
  namespace f = field::Fingerprint;
  constexpr size_t kMaxTextBytes = 200;
  return Encode(field::Message::kOutcome, [&](Writer& parent) {
    Writer out(parent, field::Outcome::kFingerprint);
    const auto add_text = [&](uint32_t number, std::string_view text) {
      out.add_string(number, ValidUtf8(text.substr(0, kMaxTextBytes)));
    };
    out.add_fixed64(f::kChecksum, numbers.checksum());
    out.add_packed_fixed32(f::kParts, numbers.parts().begin(), numbers.parts().end());
    out.add_double(f::kSquares, numbers.squares());
    out.add_packed_double(f::kProjections, numbers.projections().begin(),
                          numbers.projections().end());
    out.add_fixed64(f::kSamplesChecksum, outcome.loaded);
    if (outcome.sample_names != nullptr) add_text(f::kSamples, outcome.sample_names);
    if (outcome.changed != nullptr) add_text(f::kChanged, outcome.changed);
    add_text(f::kPlatform, platform);
    out.add_bool(f::kInexact, inexact);
    out.add_uint64(f::kAge, age);
  });
}

std::string EncodeReduced(const device::Reduced& reduced) {
  return Encode(field::Message::kOutcome, [&](Writer& out) {
    out.add_packed_uint64(field::Outcome::kSquares, reduced.squares.digits().begin(),
                          reduced.squares.digits().end());
    out.add_bool(field::Outcome::kNonfinite, !reduced.finite);
    out.add_string(field::Outcome::kTrouble, ValidUtf8(reduced.trouble));
  });
}

std::string EncodeAlive() {
  std::string message;
  Writer(message).add_bool(field::Message::kAlive, true);
  return message;
}

std::string EncodeLookup(std::span<const IdList> lists, uint64_t offset) {
  return Encode(field::Message::kLookup, [&](Writer& out) {
    for (const auto& [tensor, ids] : lists) {
      Writer list(out, field::Lookup::kLists);
      list.add_uint32(field::Lookup_List::kTensor, tensor);
      list.add_bytes(field::Lookup_List::kIds, reinterpret_cast<const char*>(ids.data()),
                     ids.size_bytes());
    }
    out.add_uint64(field::Lookup::kOffset, offset);
  });
}

std::string EncodeWeight(double weight) {
  std::string message;
  Writer(message).add_double(field::Message::kWeight, weight);
  return message;
}

std::string EncodeOffer(uint64_t begin, uint64_t end) {
  return Encode(field::Message::kOffer, [&](Writer& out) {
    out.add_uint64(field::Extent::kBegin, begin);
    out.add_uint64(field::Extent::kEnd, end);
  });
}

std::string EncodeOptimizerCall(uint64_t number, std::span<const paceline_optimizer> groups,
                                std::span<const uint8_t> stepped, float scale, float limit) {
  return Encode(field::Message::kRequest, [&](Writer& out) {
    Writer call(out, field::Request::kCall);
    call.add_uint64(field::OptimizerCall::kNumber, number);
    WriteGroups(call, field::OptimizerCall::kGroups, groups);
    for (uint32_t i = 0; i < stepped.size(); ++i) {
      if (stepped[i] != 0) call.add_uint32(field::OptimizerCall::kTensors, i);
    }
    call.add_float(field::OptimizerCall::kScale, scale);
    call.add_float(field::OptimizerCall::kLimit, limit);
  });
}

std::string EncodePartialResult(uint64_t topic, std::string_view data) {
  return Encode(field::Message::kRequest, [&](Writer& out) {
    Writer result(out, field::Request::kPartialResult);
    result.add_fixed64(field::PartialResult::kTopic, topic);
    if (!data.empty()) result.add_bytes(field::PartialResult::kData, data.data(), data.size());
  });
}

std::string EncodeStateRequest(uint32_t array) {
  return Encode(field::Message::kRequest,
                [&](Writer& out) { out.add_uint32(field::Request::kStateArray, array); });
}

std::string EncodeGradientRequest(uint64_t step) {
  return Encode(field::Message::kRequest,
                [&](Writer& out) { out.add_uint64(field::Request::kGradientStep, step); });
}

std::string EncodeOwnStatesRequest(std::span<const uint8_t> wanted) {
  std::string list;
  for (uint32_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] != 0) Writer(list).add_uint32(field::TensorList::kTensors, i);
  }
  return Encode(field::Message::kRequest,
                [&](Writer& out) { out.add_message(field::Request::kOwnStates, list); });
}

std::string EncodeDeposit() {
  std::string message;
  Writer(message).add_bool(field::Message::kDeposit, true);
  return message;
}

std::string EncodeLateSave() {
  std::string message;
  Writer(message).add_message(field::Message::kSnapshot, std::string());
  return message;
}

std::string EncodeFinalWeights(uint64_t name) {
  std::string message;
  Writer(message).add_fixed64(field::Message::kFinalWeights, name);
  return message;
}

std::string EncodeStage(const paceline_stage& stage) {
  return Encode(field::Message::kStage, [&](Writer& out) {
    namespace f = field::Stage;
    out.add_uint64(f::kKind, stage.kind);
    out.add_uint64(f::kStep, stage.step);
    out.add_uint64(f::kSteps, stage.steps);
    out.add_uint64(f::kDataSize, stage.data_size);
    out.add_uint64(f::kBatchSize, stage.batch_size);
    out.add_uint64(f::kEpoch, stage.epoch);
    out.add_uint64(f::kBatch, stage.batch);
    out.add_bool(f::kShuffle, stage.shuffle != 0);
    out.add_bool(f::kDropLast, stage.drop_last != 0);
    out.add_bool(f::kSampled, stage.sampled != 0);
    out.add_bool(f::kShared, stage.shared != 0);
    out.add_bool(f::kByChief, stage.by_chief != 0);
    out.add_bool(f::kCountsEpochs, stage.counts_epochs != 0);
  });
}

std::string EncodeResults(const Logged& logged) {
  return Encode(field::Message::kResults, [&](Writer& out) { WriteLogged(out, logged); });
}

std::string EncodeTraceEvents(std::string_view events) {
  return EncodeText(field::Message::kTraceEvents, events);
}
std::string EncodeError(std::string_view text) { return EncodeText(field::Message::kError, text); }
std::string EncodeWarning(std::string_view text) {
  return EncodeText(field::Message::kWarning, text);
}

}  // namespace paceline::trainer
