// The coordinator's disk, and what can go wrong with it.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "core/testing/memory_file_system.h"
#include "sim/process.h"
#include "sim/shared_disk.h"
#include "sim/world.h"

namespace paceline::sim {

inline constexpr const char* kRoot = "/out";

class Disk {
 public:
  enum class Trouble : uint8_t { kFull, kReadOnly, kFlaky };

  explicit Disk(World& world);

  // For the one process that may use it. Once that has died, nothing it still tries has an effect.
  FileSystem& Mount(const Process& user);
  void Unmount() { user_ = nullptr; }
  SharedFiles& shared_files() { return shared_; }

  void Suffer(Trouble trouble, Time until);
  // Calls `crash`, which must kill the user, just before that many more operations are done.
  void CrashAfter(uint64_t operations, std::function<void()> crash);
  void LosePower();
  // Returns false, and does nothing, unless an older checkpoint is there to go back to.
  bool DamageNewestCheckpoint();

  [[nodiscard]] const MemoryFileSystem& files() const { return files_; }
  // Whether it has ever lost or damaged what was written.
  [[nodiscard]] bool harmed() const { return harmed_; }
  // Grows with every operation that may change something.
  [[nodiscard]] uint64_t version() const { return version_; }
  // The directories of the checkpoints that were not damaged on purpose, newest first.
  [[nodiscard]] std::vector<std::string> Checkpoints();

 private:
  MemoryFileSystem::Fate Intercept(MemoryFileSystem::Operation operation, const std::string& path);
  MemoryFileSystem::Fate FateInTrouble(MemoryFileSystem::Operation operation);
  [[nodiscard]] std::string Identify(const std::string& checkpoint) const;

  World& world_;
  MemoryFileSystem files_;
  SharedDisk shared_;
  bool is_shared_;
  const Process* user_ = nullptr;
  bool inspecting_ = false;
  bool harmed_ = false;
  uint64_t version_ = 0;
  Trouble trouble_ = Trouble::kFull;
  Time trouble_until_{};
  uint64_t operations_left_ = 0;
  std::function<void()> crash_;
  std::set<std::string> damaged_;
};

}  // namespace paceline::sim
