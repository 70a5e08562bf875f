#include "core/checkpoint/part_uploader.h"

#include <string>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"

namespace paceline {
namespace {

// A table's records are copied out on the event loop, so many extents at a time.
constexpr size_t kBatchExtents = 16;

absl::Status WriteBatch(SharedFiles& files, std::optional<CheckedWriter>& writer,
                        const std::vector<Slice>& batch, bool is_last, pb::PartUpload& state) {
  if (!writer) {
    ASSIGN_OR_RETURN(std::unique_ptr<File> file, files.Create(state.address()));
    writer.emplace(std::move(file));
  }
  for (const Slice& data : batch) {
    RETURN_IF_ERROR(writer->Append(data.bytes()));
    state.set_bytes(state.bytes() + data.size());
  }
  if (!is_last) return absl::OkStatus();
  ASSIGN_OR_RETURN(const uint64_t checksum, writer->Finish());
  state.set_checksum(checksum);
  return absl::OkStatus();
}

}  // namespace

PartUploader::PartUploader(Environment& env, ShardSnapshot& snapshot, LinkId coordinator,
                           Fence fence, pb::PartUpload order)
    : env_(env),
      snapshot_(snapshot),
      coordinator_(coordinator),
      fence_(fence),
      state_(std::move(order)),
      extents_(Step{state_.step()}, snapshot.contents(), /*window_extents=*/1),
      writer_(std::make_shared<std::optional<CheckedWriter>>()),
      writing_(env) {
  WriteNext();
}

void PartUploader::Advance() {
  std::optional<pb::PartUpload> news = writing_.Take();
  if (!news) return;
  state_ = *std::move(news);
  pb::Message message = fence_.Stamp();
  *message.mutable_uploaded() = state_;
  env_.Send(coordinator_, message);
  if (state_.has_checksum() || !state_.trouble().empty()) return writer_.reset();
  WriteNext();
}

void PartUploader::WriteNext() {
  std::vector<Slice> batch;
  for (; extents_.array() && batch.size() < kBatchExtents; extents_.Pop()) {
    batch.push_back(snapshot_.Read(*extents_.NextRequest()));
  }
  writing_.Start([&files = env_.shared_files(), writer = writer_, batch = std::move(batch),
                  is_last = !extents_.array(), state = state_]() mutable {
    const absl::Status status = WriteBatch(files, *writer, batch, is_last, state);
    state.set_trouble(std::string(status.message()));
    return state;
  });
}

}  // namespace paceline
