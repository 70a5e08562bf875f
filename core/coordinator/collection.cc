#include "core/coordinator/collection.h"

#include <utility>

#include "core/model/carried.h"
#include "core/model/layout.h"
#include "core/status_macros.h"

namespace paceline {

Collection::Collection(Environment& env, Fence fence, JobDirectory& directory,
                       pb::Manifest manifest, std::vector<LinkId> holders,
                       std::optional<Import> import)
    : env_(env),
      fence_(fence),
      directory_(directory),
      manifest_(std::move(manifest)),
      holders_(std::move(holders)),
      import_(std::move(import)),
      download_(Step{manifest_.step()}, manifest_.arrays(),
                Layout(manifest_.declaration()).Shards(holders_.size()),
                CarriedFloats(manifest_.carried_bytes())) {}

absl::StatusOr<bool> Collection::Advance() {
  if (!writer_) {
    ASSIGN_OR_RETURN(writer_, directory_.BeginCheckpoint());
  }
  while (const auto chunk = download_.NextArrival()) {
    std::span<const std::byte> bytes = chunk->data.bytes();
    std::vector<std::byte> imported;
    if (import_) {
      imported.assign(bytes.begin(), bytes.end());
      RETURN_IF_ERROR(import_->Overlay(chunk->extent.begin(), imported));
      bytes = imported;
    }
    RETURN_IF_ERROR(writer_->Append(bytes));
  }
  while (const auto request = download_.NextRequest()) {
    pb::Message message = fence_.Stamp();
    *message.mutable_fetch() = request->extent;
    env_.Send(holders_[request->source], message);
  }
  if (!download_.done() || directory_.ledger()->written() < manifest_.step()) return false;
  RETURN_IF_ERROR(directory_.Commit(*writer_, manifest_));
  return true;
}

}  // namespace paceline
