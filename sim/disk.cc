#include "sim/disk.h"

#include <utility>

#include "core/checkpoint/job_directory.h"

namespace paceline::sim {

using Fate = MemoryFileSystem::Fate;
using Operation = MemoryFileSystem::Operation;

Disk::Disk(World& world)
    : world_(world),
      shared_(files_,
              [this](Operation operation, const std::string& /*address*/) {
                world_.Count(operation == Operation::kRead ? "reads of a checkpoint by holders"
                                                           : "writes of a checkpoint by holders");
                return FateInTrouble(operation);
              }),
      is_shared_(world.random().Chance(0.4)) {
  files_.MakeDirectory(kRoot).IgnoreError();
  files_.SyncDirectory("/").IgnoreError();
  files_.Intercept(std::bind_front(&Disk::Intercept, this));
}

FileSystem& Disk::Mount(const Process& user) {
  if (user_ != nullptr) world_.Fail("the simulator has started a second coordinator");
  user_ = &user;
  if (is_shared_) return shared_;
  return files_;
}

void Disk::Suffer(Trouble trouble, Time until) {
  world_.Trace("the disk is in trouble until {:.6f}", ToSeconds(until.time_since_epoch()));
  trouble_ = trouble;
  trouble_until_ = until;
}

void Disk::CrashAfter(uint64_t operations, std::function<void()> crash) {
  operations_left_ = operations;
  crash_ = std::move(crash);
}

void Disk::LosePower() {
  world_.Trace("the disk loses power");
  harmed_ = true;
  ++version_;
  files_.LosePower([this](uint64_t most) { return world_.random().Between(0, most); });
}

bool Disk::DamageNewestCheckpoint() {
  const std::vector<std::string> whole = Checkpoints();
  if (whole.size() < 2 || !files_.PeekDurable(whole[1] + "/manifest")) return false;
  Random& random = world_.random();
  const std::string path = whole[0] + random.Pick({"/manifest", "/arrays.bin", "/arrays-0.bin"});
  std::string bytes(files_.Peek(path).value_or(""));
  if (bytes.empty()) return false;
  // Past a manifest's version, since damage there looks like a newer format, which is refused.
  const size_t position = random.Between(bytes.size() / 2, bytes.size() - 1);
  if (random.Chance(0.5)) {
    bytes[position] ^= 1;
  } else {
    bytes.resize(position);
  }
  world_.Trace("{} is damaged", path);
  harmed_ = true;
  files_.Put(path, std::move(bytes));
  damaged_.insert(Identify(whole[0]));
  return true;
}

std::vector<std::string> Disk::Checkpoints() {
  inspecting_ = true;
  const CheckpointStore store(files_, CheckpointsPath(kRoot));
  std::vector<std::string> paths;
  for (const Step step : store.Steps().value_or(std::vector<Step>())) {
    std::string path = store.PathOf(step);
    if (damaged_.empty() || !damaged_.contains(Identify(path))) paths.push_back(std::move(path));
  }
  inspecting_ = false;
  return paths;
}

Fate Disk::Intercept(Operation operation, const std::string& path) {
  if (inspecting_) return Fate::kSucceed;
  if (user_ == nullptr || !user_->alive()) return Fate::kFail;
  if (operation == Operation::kRead) return Fate::kSucceed;
  ++version_;
  if (crash_ && operations_left_-- == 0) {
    world_.Trace("the coordinator crashes at {}", path);
    std::exchange(crash_, {})();
    return world_.random().Pick({Fate::kFail, Fate::kFailHalfway});
  }
  return FateInTrouble(operation);
}

Fate Disk::FateInTrouble(Operation operation) {
  if (world_.now() >= trouble_until_) return Fate::kSucceed;
  switch (trouble_) {
    case Trouble::kFull:
      return operation == Operation::kGrow ? Fate::kFailHalfway : Fate::kSucceed;
    case Trouble::kReadOnly:
      return Fate::kFail;
    case Trouble::kFlaky:
      return world_.random().Chance(0.1) ? Fate::kFailHalfway : Fate::kSucceed;
  }
  return Fate::kSucceed;
}

// A checkpoint that is written again has another time in its manifest.
std::string Disk::Identify(const std::string& checkpoint) const {
  return checkpoint + std::string(files_.Peek(checkpoint + "/manifest").value_or(""));
}

}  // namespace paceline::sim
