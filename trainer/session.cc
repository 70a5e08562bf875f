#include "trainer/session.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "trainer/guard.h"
#include "trainer/write_guard.h"

namespace paceline::trainer {
namespace {

constexpr size_t kMaxErrorBytes = 64 << 10;
constexpr size_t kMaxSharedBytes = 16 << 20;

float* OutputOf(const Frame& frame, std::map<ino_t, Mapped>& known) {
  Mapped& output = known[InodeOf(frame)];
  if (!output) output = MapPayload(frame, PROT_READ | PROT_WRITE);
  return output.get();
}

// Each piece follows its length.
std::string Joined(std::span<const std::string> pieces) {
  std::string joined;
  for (const std::string& piece : pieces) {
    const uint64_t length = piece.size();
    joined.append(reinterpret_cast<const char*>(&length), sizeof length).append(piece);
  }
  return joined;
}

}  // namespace

Session::Session()
    : welcome_(std::get<Welcome>(Decode(channel_.Receive().message))),
      job_{welcome_.seed,          welcome_.trainer,  welcome_.threads,    welcome_.spec.c_str(),
           welcome_.micro_batches, welcome_.declared, welcome_.replicated, welcome_.job} {
  for (const std::string& path : welcome_.programs) sources_.AddProgram(path);
}

Session::~Session() {
  if (catch_writes_) GuardAgainstWrites({});
}

void Session::OpenGpu(int ordinal) {
  Require(!gpu_ && !weights_, "open one GPU, before declaring the model");
  gpu_ = std::make_unique<Gpu>(ordinal, channel_);
}

void Session::AddSource(const char* name, const char* path, bool fixed) {
  Require(!weights_, "add sources before declaring the model");
  Require(name != nullptr && path != nullptr, "a source needs a name and a path");
  sources_.Add(name, path, fixed);
}

void Session::Declare(const paceline_declaration& declaration, uint64_t* offsets) {
  Require(!weights_, "the model has been declared already");
  Require(gpu_ || declaration.resident == 0, "a resident model needs paceline_gpu_open() first");
  channel_.Send(EncodeDeclaration(declaration, gpu_ != nullptr, sources_.all()));
  const auto placement = std::get<Placement>(Decode(channel_.Receive().message));
  std::ranges::copy(placement.offsets, offsets);
  tensors_ = declaration.tensor_count;
  groups_ = declaration.group_count;
  // This only reserves addresses. Next() maps the shards' memory over them, side by side.
  const size_t bytes = placement.floats * sizeof(float);
  weights_ = {Map(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
              Unmap{bytes}};
  floats_ = placement.floats;
  initial_floats_ = placement.initial_floats;
  tables_.Declare({declaration.tensors, declaration.tensor_count});
  fingerprints_.Declare(declaration, placement.offsets);
  if (gpu_) gpu_->Declare(declaration, placement.offsets, welcome_.micro_batches);
  staged_ = between_stages_ = declaration.steps == 0;
  if (declaration.replicated != 0 ||
      std::ranges::count(std::span(declaration.groups, groups_), PACELINE_OWN,
                         &paceline_optimizer::algorithm) > 0) {
    relay_.emplace(channel_.peer());
  }
  catch_writes_ = declaration.catch_writes != 0;
  if (!catch_writes_) return;
  GuardAgainstWrites(std::as_writable_bytes(std::span(weights_.get(), floats_)));
  pending_.emplace(channel_, std::span(weights_.get(), floats_));
}

void Session::Begin(const paceline_stage& stage) {
  Require(staged_, "only a trainer that has declared no steps announces stages");
  Require(std::exchange(between_stages_, false), "the last stage is not over");
  channel_.Send(EncodeStage(stage));
}

paceline_task Session::Next() {
  Require(weights_ != nullptr, "declare the model before asking for a task");
  Require(!in_hand_, "complete the task in hand before asking for the next");
  Require(!between_stages_, "announce a stage before asking for a task");
  while (true) {
    auto [message, frame] = Receive();
    if (const Task& task = std::get<Task>(message); IsMeeting(task)) {
      gpu().Attend(task, frame);
      continue;
    }
    EndTask();
    task_ = std::get<Task>(std::move(message));
    between_stages_ = task_.kind == PACELINE_PROCEED;
    if (between_stages_ && saver() != nullptr) saver()->Wait();  // The program may be ending.
    in_hand_ = !between_stages_;
    received_ = std::chrono::steady_clock::now();
    data_time_.reset();
    rescaling_ = false;
    updates_ = 0;
    if (!task_.gathered.empty()) task_.data = Joined(task_.gathered);
    paceline_task task = Describe(frame);
    if (gpu_ && in_hand_) gpu_->clock().Start();
    if (!computing()) return task;
    if (!task_.pending.empty()) pending_.value().Hide(RangeSet::FromBounds(task_.pending));
    output_ = std::move(frame);
    gradient_ = task.output;
    if (gpu_) task.offer = static_cast<uint8_t>(gpu_->Begin(task, task_.recompute));
    return task;
  }
}

void Session::Loaded() {
  Require(computing(), "there are no samples to load");
  if (!data_time_) data_time_ = std::chrono::steady_clock::now() - received_;
}

void Session::LoadedNext(std::chrono::nanoseconds took) {
  Require(computing(), "there are no samples to load");
  data_time_ = data_time_.value_or(std::chrono::nanoseconds()) + took;
}

void Session::Rescaling() {
  Require(computing(), "there is no gradient to scale");
  rescaling_ = true;
}

bool Session::IsTraced() const {
  Require(in_hand_, "there is no task to trace");
  return task_.profile;
}

void Session::Trace(std::span<const paceline_span> spans) {
  spans_.Write(spans, [&](std::string_view events) { channel_.Send(EncodeTraceEvents(events)); });
}

void Session::Weigh(double weight) {
  Require(computing(), "there is no micro-batch to weigh");
  Require(weight >= 0, "a micro-batch's weight must be a number from 0");
  if (task_.offer) channel_.Send(EncodeWeight(weight));
}

void Session::Offer(uint64_t begin, uint64_t end) {
  Require(computing(), "there is no gradient to offer");
  Require(begin <= end && end <= floats_, "an offer lies outside the gradient");
  if (task_.offer) channel_.Send(EncodeOffer(begin, end));
}

void Session::Log(const char* name, double value) {
  Require(in_hand_ || between_stages_, "there is no task to log with");
  Require(name != nullptr, "a logged number needs a name");
  if (between_stages_) return channel_.Send(EncodeResults({{name, value}}));
  logged_[name] = value;
}

float* Session::CopyOnWrite(const float* array) {
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  constexpr int kFlags = MAP_PRIVATE | MAP_NORESERVE;
  const auto output = outputs_.find(InodeOf(output_));
  const bool is_output = output != outputs_.end() && output->second.get() == array;
  Require(is_output || (array == weights_.get() && !mappings_.empty()),
          "only a task's weights and a micro-batch's output can be copied on write");
  if (!is_output) AwaitWeights();
  const size_t bytes = weights_.get_deleter().bytes;
  float* copy = Map(nullptr, bytes, kAccess, kFlags | MAP_ANONYMOUS, -1, 0);
  copies_.emplace_back(copy, Unmap{bytes});
  const auto lay = [&](uint64_t offset, const Frame& frame) {
    Map(copy + offset, frame.bytes, kAccess, kFlags | MAP_FIXED, frame.memory.get(), frame.offset);
  };
  if (is_output) {
    lay(0, output_);
  } else {
    for (const auto& [offset, frame] : mappings_) lay(offset, frame);
  }
  return copy;
}

char* Session::Reserve(uint64_t bytes) {
  reserved_bytes_ = bytes;
  return reinterpret_cast<char*>(state_buffer_.Reserve(bytes));
}

void Session::SaveLater(uint64_t bytes, device::Stream stream) {
  Saver& saver = capturing_saver();
  Require(bytes > 0 && bytes <= std::exchange(reserved_bytes_, 0),
          "a share must be in the room that has been reserved");
  saver.Prepare(std::exchange(state_buffer_, {}), bytes, stream);
}

void Session::Complete(const paceline_outcome* outcome) {
  Require(in_hand_, "there is no task to complete");
  Require(outcome != nullptr || task_.kind != PACELINE_COMPUTE, "a gradient needs an outcome");
  AwaitWeights();
  Tables::Packed payload;
  paceline_outcome amended;
  std::string fingerprint;
  const bool saves_later = saver() != nullptr && saver()->prepared();
  if (task_.kind == PACELINE_SAVE && !saves_later) {
    Require(outcome != nullptr && outcome->data_bytes > 0, "an optimizer's state needs data");
    payload.bytes = outcome->data_bytes;
    if (static_cast<const void*>(outcome->data) != state_buffer_.data()) {
      std::memcpy(state_buffer_.Reserve(payload.bytes), outcome->data, payload.bytes);
    }
    state_buffer_.HandOver();
    amended = {.absent = std::exchange(outcome, &amended)->absent};
  } else if (task_.kind == PACELINE_COMPUTE) {
    payload = tables_.Pack(payload_buffer_);
    if (gpu_ && gpu_->Finish(*outcome)) {
      amended = *std::exchange(outcome, &amended);
      amended.retract = 1;
    }
    if (task_.fingerprint || outcome->check != 0) {
      fingerprint = fingerprints_.Encode(*outcome, gradient_, tables_, gpu_.get(), computed_);
    }
    ++computed_;
    if (task_.folds > 0) gpu().Fold(task_.folds);
  }
  channel_.Send(
      EncodeOutcome(outcome, tensors_, groups_, std::exchange(logged_, {}), payload.counts,
                    data_time_.value_or(std::chrono::nanoseconds()), rescaling_) +
          fingerprint,
      (task_.kind == PACELINE_SAVE ? state_buffer_ : payload_buffer_).fd(), payload.bytes);
  if (saves_later) saver()->Start();
  state_buffer_ = {};
  reserved_bytes_ = 0;
  if (gpu_) gpu_->clock().Stop(computing());
  in_hand_ = false;
}

void Session::Amend(uint64_t bytes) {
  Require(bytes <= reserved_bytes_, "amendments must be in the room that has been reserved");
  amended_bytes_ = bytes;
}

void Session::Update(std::span<const paceline_optimizer> groups, const uint8_t* stepped,
                     float scale, float limit) {
  const bool steps = stepped != nullptr;
  Require(!steps || (in_hand_ && task_.kind == PACELINE_APPLY), "there is no gradient to step on");
  const std::string call = EncodeOptimizerCall(steps ? ++updates_ : 0, groups,
                                               {stepped, steps ? tensors_ : 0}, scale, limit);
  read_.reset();
  foreign_ = FlagsOf(Ask(call, std::exchange(amended_bytes_, 0)).first.foreign);
  tables_.BeginTask();
}

void Session::ForgetWrites() {
  Require(catch_writes_, "only a trainer that has declared catch_writes can write to the weights");
  const std::span bytes = std::as_writable_bytes(std::span(weights_.get(), floats_));
  Require(mprotect(bytes.data(), bytes.size(), PROT_READ) == 0 &&
              madvise(bytes.data(), bytes.size(), MADV_DONTNEED) == 0,
          "cannot give up this trainer's copy of the weights");
  GuardAgainstWrites(bytes);
}

void Session::Deposit(uint64_t bytes) {
  Require(bytes <= reserved_bytes_, "a deposit must be in the room that has been reserved");
  SendWithRoom(EncodeDeposit(), bytes);
}

const float* Session::ReadGradient(uint64_t step) {
  read_.reset();
  const auto [answer, frame] = Ask(EncodeGradientRequest(step));
  Require(frame.bytes == floats_ * sizeof(float), "only a group keeps a gradient for replicas");
  read_ = MapPayload(frame, PROT_READ);
  return read_.get();
}

std::string_view Session::ReadOwnStates(const uint8_t* wanted) {
  read_.reset();
  const auto [answer, frame] = Ask(EncodeOwnStatesRequest({wanted, tensors_}));
  if (frame.bytes > 0) read_ = MapPayload(frame, PROT_READ);
  return {reinterpret_cast<const char*>(read_.get()), frame.bytes};
}

std::string_view Session::Share(uint64_t topic, std::string_view data) {
  Require(data.size() <= kMaxSharedBytes, "a trainer may share at most 16 MiB at a time");
  return found_ = Joined(Ask(EncodePartialResult(topic, data)).first.partial_results);
}

void Session::ReadState(uint32_t array, float* out, uint64_t* updates) {
  const auto [answer, frame] = Ask(EncodeStateRequest(array));
  Require(frame.bytes > 0 && frame.bytes <= floats_ * sizeof(float) &&
              answer.updates.size() == tensors_,
          "the job has no such array of optimizer state");
  std::memcpy(out, MapPayload(frame, PROT_READ).get(), frame.bytes);
  std::ranges::copy(answer.updates, updates);
}

void Session::SetFinalWeights(const float* weights) {
  Require(between_stages_, "final weights can be given only after the last stage");
  const size_t bytes = floats_ * sizeof(float);
  PayloadBuffer buffer;
  std::memcpy(buffer.Reserve(bytes), weights, bytes);
  buffer.HandOver();
  std::random_device entropy;
  const uint64_t name = std::uniform_int_distribution<uint64_t>(1)(entropy);
  channel_.Send(EncodeFinalWeights(name), buffer.fd(), bytes);
}

void Session::Warn(std::string_view message) {
  channel_.Send(EncodeWarning(message.substr(0, kMaxErrorBytes)));
}

void Session::Fail(std::string_view message) {
  channel_.Send(
      EncodeError(message.substr(message.size() - std::min(message.size(), kMaxErrorBytes))));
}

Tables& Session::tables() {
  Require((in_hand_ || between_stages_) && task_.kind != PACELINE_INITIALIZE,
          "tables can be read only in a task, or between stages after the first");
  AwaitWeights();
  return tables_;
}

Tables& Session::learning_tables() {
  Require(computing(), "there is no micro-batch to add to");
  return tables_;
}

// A micro-batch's weights stay as they are until it is completed.
void Session::Upload(void* device, const void* host, uint64_t bytes, device::Stream stream) {
  const std::span source(static_cast<const std::byte*>(host), bytes);
  // The device reads past the protection of pending pages, so each run sets out once it is final.
  for (RangeSet rest(Range{0, bytes}); !rest.empty();) {
    const RangeSet arrived = pending_ ? pending_->AwaitSome(source.data(), rest) : rest;
    gpu().Upload(device, source, arrived, stream);
    rest = rest - arrived;
  }
  if (!computing()) gpu().WaitForWeights();
}

Gpu& Session::gpu() {
  Require(gpu_ != nullptr, "call paceline_gpu_open() first");
  return *gpu_;
}

Gpu& Session::computing_gpu() {
  Require(computing(), "there is no micro-batch to add to");
  return gpu();
}

Saver& Session::capturing_saver() {
  Require(in_hand_ && task_.kind == PACELINE_SAVE && !task_.data.empty() && saver() != nullptr,
          "only the save of a share can be finished later");
  return *saver();
}

std::pair<Incoming, Frame> Session::Receive() {
  while (true) {
    Frame frame = channel_.Receive();
    Incoming message = Decode(frame.message);
    if (const Mapping* mapping = std::get_if<Mapping>(&message)) {
      Map(weights_.get() + mapping->offset, frame.bytes, PROT_READ,
          (catch_writes_ ? MAP_PRIVATE : MAP_SHARED) | MAP_FIXED, frame.memory.get(), frame.offset);
      if (gpu_) gpu_->OnMapping(weights_.get() + mapping->offset, frame);
      mappings_.insert_or_assign(mapping->offset, std::move(frame));
    } else if (const WantedStates* wanted = std::get_if<WantedStates>(&message)) {
      Require(deposit_ != nullptr, "with stateCopies, a replica must call paceline_on_wanted()");
      deposit_(FlagsOf(wanted->tensors).data());
    } else {
      return {std::move(message), std::move(frame)};
    }
  }
}

std::pair<Answer, Frame> Session::Ask(std::string_view request, uint64_t bytes) {
  Require((in_hand_ || between_stages_) && task_.kind != PACELINE_INITIALIZE,
          "the job can be asked only in a task, or between stages after the first");
  AwaitWeights();
  SendWithRoom(request, bytes);
  auto [message, frame] = Receive();
  return {std::get<Answer>(std::move(message)), std::move(frame)};
}

void Session::SendWithRoom(std::string_view message, uint64_t bytes) {
  if (bytes == 0) return channel_.Send(message);
  state_buffer_.HandOver();
  channel_.Send(message, state_buffer_.fd(), bytes);
  state_buffer_ = {};
  reserved_bytes_ = 0;
}

std::vector<uint8_t> Session::FlagsOf(std::span<const uint64_t> tensors) const {
  std::vector<uint8_t> flags(tensors_);
  for (const uint64_t tensor : tensors) flags.at(tensor) = 1;
  return flags;
}

void Session::EndTask() {
  if (task_.kind == PACELINE_INITIALIZE) {
    if (gpu_) gpu_->ForgetOutputs();
    outputs_.clear();
  }
  loaded_.reset();
  read_.reset();
  tables_.BeginTask();
}

paceline_task Session::Describe(const Frame& frame) {
  paceline_task task{.kind = task_.kind,
                     .micro_batch = task_.micro_batch,
                     .step = task_.step,
                     .seed = task_.seed,
                     .samples = task_.samples.data(),
                     .sample_count = task_.samples.size(),
                     .weights = weights_.get(),
                     .chief = static_cast<uint8_t>(task_.chief),
                     .floats = task_.kind == PACELINE_INITIALIZE ? initial_floats_ : floats_,
                     .data = task_.data.data(),
                     .data_bytes = task_.data.size(),
                     .offer = static_cast<uint8_t>(task_.offer),
                     .batch = task_.batch,
                     .profile = static_cast<uint8_t>(task_.profile),
                     .scale = task_.scale,
                     .grad_norm = task_.grad_norm,
                     .checked = task_.fingerprint,
                     .same_weights = task_.same_weights,
                     .next_step = task_.next_step,
                     .next_micro_batch = task_.next_micro_batch};
  if (task_.kind == PACELINE_APPLY) {
    absent_ = FlagsOf(task_.absent);
    task.absent = absent_.data();
    task.previewed = gpu_ && gpu_->WasPreviewed(task_.step);
  }
  if (frame.bytes == 0) return task;
  if (task_.kind == PACELINE_LOAD) {
    loaded_ = MapPayload(frame, PROT_READ);
    task.data = reinterpret_cast<const char*>(loaded_.get());
    task.data_bytes = frame.bytes;
  } else if (task_.kind == PACELINE_APPLY || task_.kind == PACELINE_SAVE) {
    // When the worker sends a new optimizer buffer, it has dropped the old one.
    if (!optimizer_buffer_.contains(InodeOf(frame))) optimizer_buffer_.clear();
    task.output = OutputOf(frame, optimizer_buffer_);
  } else {
    task.output = OutputOf(frame, outputs_);
  }
  return task;
}

}  // namespace paceline::trainer
