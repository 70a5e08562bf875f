#include "trainer/device/collective/testing/ranks.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <set>
#include <stdexcept>
#include <thread>
#include <utility>

#include "trainer/gpu/library.h"

namespace paceline::device {
namespace {

std::unique_ptr<Device> OpenDevice(Library library, int ordinal) {
  const std::filesystem::path build =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const char* name = library == Library::kGpu ? "libpaceline_cuda.so" : "libpaceline_stand_in.so";
  return trainer::OpenDevice(build / "lib" / name, ordinal);
}

// `run` returns the exit status.
pid_t Fork(const std::function<int()>& run) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  int status = EXIT_FAILURE;
  try {
    status = run();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  std::fflush(nullptr);
  _exit(status);
}

uint32_t CountGpus() {
  constexpr int kNone = 100;  // Apart from the statuses of failures.
  const pid_t child = Fork([] {
    uint32_t count = 0;
    try {
      for (; count < kMostRanks; ++count) OpenDevice(Library::kGpu, count);
    } catch (const std::exception& error) {
      if (count == 0) std::printf("No GPU: %s\n", error.what());
    }
    return kNone + count;
  });
  int status = 0;
  waitpid(child, &status, 0);
  const int count = WIFEXITED(status) ? WEXITSTATUS(status) - kNone : -1;
  if (count < 0) throw std::runtime_error("opening a GPU crashed");
  return count;
}

uint32_t CountDevices(Library library) {
  if (library == Library::kStandIn) return kMostRanks;
  static const uint32_t kGpus = CountGpus();
  return kGpus;
}

// NCCL lets ranks share a GPU if it takes them for different hosts, and then joins them by sockets.
void PassForAnotherHost() {
  setenv("NCCL_HOSTID", std::to_string(getpid()).c_str(), /*overwrite=*/1);
  setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/1);
  setenv("NCCL_IB_DISABLE", "1", /*overwrite=*/1);
}

// At the first failure it ends the others, who would wait for that one.
Casualties Supervise(std::set<pid_t> running) {
  Casualties casualties;
  std::set<pid_t> stopped;
  bool failed = false;
  const auto has_ended = [&](pid_t child) {
    int status = 0;
    if (waitpid(child, &status, WNOHANG | WUNTRACED) != child) return false;
    if (WIFSTOPPED(status)) {
      ++casualties.stopped;
      stopped.insert(child);
      return false;
    }
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
      ++casualties.killed;
    } else if (status != 0) {
      ADD_FAILURE() << "a rank ended with the wait status " << status;
      failed = true;
    }
    return true;
  };
  EXPECT_TRUE(Eventually([&] {
    std::erase_if(running, has_ended);
    if (running == stopped) {
      for (const pid_t child : std::exchange(stopped, {})) kill(child, SIGCONT);
    }
    return failed || running.empty();
  })) << "a rank hangs";
  for (const pid_t child : running) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
  return casualties;
}

// A flat array on the device, with a pinned twin.
class Mirrored {
 public:
  Mirrored(Device& device, std::span<const float> values, Stream stream)
      : device_(device),
        bytes_(values.size_bytes()),
        memory_(device.Allocate(bytes_, "a test")),
        pinned_(device.AllocatePinned(bytes_, "a test")) {
    std::memcpy(pinned_.get(), values.data(), bytes_);
    device.Copy(memory_.get(), pinned_.get(), bytes_, stream);
  }

  [[nodiscard]] float* on_device() const { return static_cast<float*>(memory_.get()); }

  [[nodiscard]] std::vector<float> Download(Stream stream) const {
    device_.Copy(pinned_.get(), memory_.get(), bytes_, stream);
    Finish(device_, stream);
    std::vector<float> values(bytes_ / sizeof(float));
    std::memcpy(values.data(), pinned_.get(), bytes_);
    return values;
  }

 private:
  Device& device_;
  size_t bytes_;
  Memory memory_;
  Memory pinned_;
};

}  // namespace

bool Eventually(const std::function<bool()>& holds) {
  const Time deadline = Time::clock::now() + kAges;
  while (!holds()) {
    if (Time::clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void Finish(Device& device, Stream stream) {
  const std::unique_ptr<Event> event = device.MakeEvent();
  event->Record(stream);
  event->Wait();
}

void SkipWithout(Library library) {
  if (CountDevices(library) > 0) return;
  const char* required = std::getenv("PACELINE_REQUIRE_GPU");
  if (required != nullptr && std::strcmp(required, "1") == 0) {
    FAIL() << "PACELINE_REQUIRE_GPU is set, but there is no GPU";
  }
  GTEST_SKIP() << "needs a GPU";
}

Rank::Rank(Device& device, Board& shared, uint32_t rank, uint32_t ranks)
    : board(shared),
      watched(device),
      reduction{.rank = rank, .ranks = ranks, .timeout = kAges},
      device_(device),
      stream_(device.MakeStream()) {}

void Rank::Declare(const std::vector<Range>& tensors) {
  collective_.reset();
  collective_ = std::make_unique<Collective>(watched, tensors);
  JoinGroup(reduction.rank, reduction.ranks);
}

void Rank::JoinGroup(uint32_t rank, uint32_t ranks) {
  reduction = {.group = reduction.group + 1, .rank = rank, .ranks = ranks, .timeout = kAges};
  if (ranks == 1) return;
  if (rank == 0) {
    board.address = {};
    collective_->MakeAddress().copy(board.address.data(), board.address.size() - 1);
  }
  Meet();
  reduction.address = board.address.data();
  Meet();
}

void Rank::Meet() {
  std::atomic<uint32_t>& arrivals = board.arrivals.at(meetings_++);
  ++arrivals;
  if (!Eventually([&] { return arrivals >= reduction.ranks; })) {
    throw std::runtime_error("a rank did not come");
  }
}

Answer Rank::Reduce(const Example& example, const Backward& backward) {
  reduction.shares = example.shares;
  const Mirrored mean(device_, std::vector<float>(example.mean.size(), NAN), stream_);
  std::map<size_t, Mirrored> held;
  Operands operands{std::vector<const float*>(example.shares.size()), mean.on_device()};
  for (size_t i = 0; i < example.shares.size(); ++i) {
    if (example.shares[i].rank != reduction.rank) continue;
    const auto entry = held.try_emplace(i, device_, example.gradients[i], stream_).first;
    operands.gradients[i] = entry->second.on_device();
  }
  Answer answer;
  try {
    if (backward) backward(*collective_, operands, stream_);
    answer.reduced = collective_->Reduce(reduction, operands, stream_, goes_on);
  } catch (const std::exception&) {
    collective_->CallOff();
    Finish(device_, stream_);
    throw;
  }
  answer.mean = mean.Download(stream_);
  for (const auto& [i, gradient] : held) {
    const std::vector<float> after = gradient.Download(stream_);
    EXPECT_EQ(std::memcmp(after.data(), example.gradients[i].data(), std::span(after).size_bytes()),
              0)
        << "the gradient of micro-batch " << i << " has changed";
  }
  return answer;
}

void Rank::ReduceAndCheck(const Example& example, const Backward& backward) {
  const Answer answer = Reduce(example, backward);
  EXPECT_TRUE(HasMeanOf(answer, example));
  CheckSquares(answer.reduced, example.squares, example.finite);
}

void Rank::CheckSquares(const Reduced& reduced, const ExactSum& squares, bool finite) {
  board.squares[reduction.rank] = reduced.squares;
  board.finite[reduction.rank] = reduced.finite;
  Meet();
  ExactSum all_squares;
  bool all_finite = true;
  for (uint32_t rank = 0; rank < reduction.ranks; ++rank) {
    all_squares.Add(board.squares[rank].digits());
    all_finite = all_finite && board.finite[rank];
  }
  EXPECT_EQ(all_finite, finite);
  EXPECT_TRUE(!finite || std::ranges::equal(all_squares.digits(), squares.digits()))
      << "the squares add up to " << all_squares.Value() << ", not to " << squares.Value();
  Meet();
}

testing::AssertionResult HasMeanOf(const Answer& answer, const Example& example) {
  if (!answer.reduced.trouble.empty()) return testing::AssertionFailure() << answer.reduced.trouble;
  for (const Range& tensor : example.tensors) {
    for (uint64_t i = tensor.begin; i < tensor.end; ++i) {
      const float actual = answer.mean[i];
      const float expected = example.mean[i];
      if (std::bit_cast<uint32_t>(actual) == std::bit_cast<uint32_t>(expected)) continue;
      if (std::isnan(actual) && std::isnan(expected)) continue;
      return testing::AssertionFailure()
             << "float " << i << " is " << actual << ", not " << expected;
    }
  }
  return testing::AssertionSuccess();
}

Casualties RunRanks(Library library, uint32_t ranks, const std::function<void(Rank&)>& body,
                    const std::map<std::string, std::string>& environment) {
  void* shared =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::runtime_error("cannot map the board");
  Board& board = *new (shared) Board();
  const uint32_t devices = CountDevices(library);
  std::set<pid_t> children;
  for (uint32_t number = 0; number < ranks; ++number) {
    children.insert(Fork([&] {
      SCOPED_TRACE("in process " + std::to_string(number));
      setenv("PACELINE_STAND_IN_DELAYS", std::to_string(number).c_str(), /*overwrite=*/0);
      for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
      if (ranks > devices) PassForAnotherHost();
      const std::unique_ptr<Device> device = OpenDevice(library, number % devices);
      Rank rank(*device, board, number, ranks);
      body(rank);
      return testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS;
    }));
  }
  const Casualties casualties = Supervise(std::move(children));
  munmap(shared, sizeof(Board));
  return casualties;
}

}  // namespace paceline::device
