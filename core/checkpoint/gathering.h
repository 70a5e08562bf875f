// The two ways in which a snapshot's data get from its holders into a checkpoint.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/checkpoint/checkpoint_store.h"
#include "core/checkpoint/download.h"
#include "core/checkpoint/import.h"

namespace paceline {

// What one process has of the snapshot.
struct HeldPart {
  LinkId link = LinkId::kNone;
  uint32_t chunk = 0;  // Of a server.
  pb::Snapshot snapshot;
  std::vector<pb::Manifest::Part::Partition> partitions;
};

// It must not outlive the arguments that it was made with.
class Gathering {
 public:
  virtual ~Gathering() = default;

  // Returns true once the writer has everything. After an error it is of no more use.
  virtual absl::StatusOr<bool> Advance() = 0;
  [[nodiscard]] virtual bool Moved(Time since) const = 0;

  // Where what is fetched from that holder goes, or null.
  virtual Download* download(LinkId /*link*/, uint32_t /*chunk*/) { return nullptr; }
  virtual void OnUploaded(const pb::PartUpload& /*news*/) {}
};

// For files that only this process reaches. It draws the data out of the holders, and writes them
// as one part.
std::unique_ptr<Gathering> FetchAndMerge(Environment& env, Fence fence,
                                         const pb::Manifest& manifest,
                                         std::span<const HeldPart> holders,
                                         CheckpointWriter& writer,
                                         const std::optional<Import>& import);

// For shared files. Each holder writes a part of its own, and all do at once.
std::unique_ptr<Gathering> HaveUploaded(Environment& env, Fence fence, const pb::Manifest& manifest,
                                        std::span<const HeldPart> holders,
                                        CheckpointWriter& writer);

}  // namespace paceline
