#include "trainer/paceline.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include "trainer/channel.h"
#include "trainer/wire.h"

namespace paceline::trainer {
namespace {

constexpr size_t kMaxErrorBytes = 64 << 10;

thread_local std::string last_error;

template <typename Work>
int Guarded(Work work) {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    last_error = error.what();
    return -1;
  }
}

void Require(bool condition, const char* otherwise) {
  if (!condition) throw std::logic_error(otherwise);
}

float* Map(void* at, size_t bytes, int protection, int flags, int fd, uint64_t offset) {
  void* address = mmap(at, bytes, protection, flags, fd, static_cast<off_t>(offset));
  if (address == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot map the model");
  }
  return static_cast<float*>(address);
}

struct Unmap {
  size_t bytes;
  void operator()(float* address) const { munmap(address, bytes); }
};
using Mapped = std::unique_ptr<float, Unmap>;

class Session {
 public:
  Session()
      : welcome_(std::get<Welcome>(Decode(channel_.Receive().message))),
        job_{welcome_.seed, welcome_.trainer, welcome_.threads, welcome_.spec.c_str()} {}

  [[nodiscard]] const paceline_job& job() const { return job_; }

  void Declare(const paceline_declaration& declaration, uint64_t* offsets) {
    Require(!weights_, "the model has been declared already");
    channel_.Send(EncodeDeclaration(declaration));
    const auto placement = std::get<Placement>(Decode(channel_.Receive().message));
    std::ranges::copy(placement.offsets, offsets);
    tensors_ = declaration.tensor_count;
    groups_ = declaration.group_count;
    // Only addresses. The shards' memory is laid over them, side by side.
    const size_t bytes = placement.floats * sizeof(float);
    weights_ = {Map(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                Unmap{bytes}};
  }

  paceline_task Next() {
    Require(weights_ != nullptr, "declare the model before asking for a task");
    Require(!task_, "complete the task in hand before asking for the next");
    while (true) {
      const Frame frame = channel_.Receive();
      auto message = Decode(frame.message);
      if (const Mapping* mapping = std::get_if<Mapping>(&message)) {
        Map(weights_.get() + mapping->offset, frame.bytes, PROT_READ, MAP_SHARED | MAP_FIXED,
            frame.memory.get(), frame.offset);
        continue;
      }
      const Task& task = task_.emplace(std::get<Task>(std::move(message)));
      return {.kind = task.kind,
              .micro_batch = task.micro_batch,
              .step = task.step,
              .seed = task.seed,
              .samples = task.samples.data(),
              .sample_count = task.samples.size(),
              .weights = weights_.get(),
              .output = OutputOf(frame),
              .chief = static_cast<uint8_t>(task.chief)};
    }
  }

  void Log(const char* name, double value) {
    Require(task_.has_value(), "there is no task to log with");
    Require(name != nullptr, "a logged number needs a name");
    logged_[name] = value;
  }

  void Complete(const paceline_outcome* outcome) {
    Require(task_.has_value(), "there is no task to complete");
    Require(outcome != nullptr || (task_ && task_->kind != PACELINE_COMPUTE),
            "a gradient needs an outcome");
    channel_.Send(EncodeOutcome(outcome, tensors_, groups_, std::exchange(logged_, {})));
    task_.reset();
  }

  void Fail(std::string_view message) {
    channel_.Send(
        EncodeError(message.substr(message.size() - std::min(message.size(), kMaxErrorBytes))));
  }

 private:
  float* OutputOf(const Frame& frame) {
    struct stat file {};
    if (fstat(frame.memory.get(), &file) < 0) return nullptr;
    Mapped& output = outputs_[file.st_ino];
    if (!output) {
      output = {Map(nullptr, frame.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, frame.memory.get(),
                    frame.offset),
                Unmap{frame.bytes}};
    }
    return output.get();
  }

  Channel channel_;
  Welcome welcome_;
  paceline_job job_;
  uint32_t tensors_ = 0;
  uint32_t groups_ = 0;
  Mapped weights_;
  std::map<ino_t, Mapped> outputs_;
  std::optional<Task> task_;
  Logged logged_;
};

}  // namespace
}  // namespace paceline::trainer

using paceline::trainer::Guarded;

struct paceline_trainer {
  paceline::trainer::Session session;
};

const char* paceline_error() { return paceline::trainer::last_error.c_str(); }

int paceline_connect(paceline_trainer** trainer) {
  return Guarded([&] { *trainer = new paceline_trainer; });
}

const paceline_job* paceline_get_job(const paceline_trainer* trainer) {
  return &trainer->session.job();
}

int paceline_declare(paceline_trainer* trainer, const paceline_declaration* declaration,
                     uint64_t* offsets) {
  return Guarded([&] { trainer->session.Declare(*declaration, offsets); });
}

int paceline_next(paceline_trainer* trainer, paceline_task* task) {
  return Guarded([&] { *task = trainer->session.Next(); });
}

int paceline_log(paceline_trainer* trainer, const char* name, double value) {
  return Guarded([&] { trainer->session.Log(name, value); });
}

int paceline_complete(paceline_trainer* trainer, const paceline_outcome* outcome) {
  return Guarded([&] { trainer->session.Complete(outcome); });
}

int paceline_fail(paceline_trainer* trainer, const char* message) {
  return Guarded([&] { trainer->session.Fail(message != nullptr ? message : "it failed"); });
}

void paceline_close(paceline_trainer* trainer) { delete trainer; }
