#include "core/coordinator/collection.h"

#include <utility>

#include "core/model/layout.h"
#include "core/status_macros.h"

namespace paceline {

Collection::Collection(Environment& env, Fence fence, JobDirectory& directory,
                       pb::Manifest manifest, std::vector<LinkId> holders)
    : env_(env),
      fence_(fence),
      directory_(directory),
      manifest_(std::move(manifest)),
      holders_(std::move(holders)),
      download_(Step{manifest_.step()}, manifest_.arrays(),
                Layout(manifest_.declaration()).Shards(holders_.size())) {}

absl::StatusOr<bool> Collection::Advance() {
  if (!writer_) {
    ASSIGN_OR_RETURN(writer_, directory_.BeginCheckpoint());
  }
  while (const auto chunk = download_.NextArrival()) {
    RETURN_IF_ERROR(writer_->Append(chunk->data.bytes()));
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
