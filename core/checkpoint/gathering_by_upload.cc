// The holders' side is core/checkpoint/part_uploader.h.
#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>

#include "core/base/status_macros.h"
#include "core/checkpoint/gathering.h"

namespace paceline {
namespace {

class Uploading final : public Gathering {
 public:
  Uploading(Environment& env, Fence fence, const pb::Manifest& manifest,
            std::span<const HeldPart> holders, CheckpointWriter& writer)
      : env_(env), fence_(fence), manifest_(manifest), holders_(holders), writer_(writer) {}

  absl::StatusOr<bool> Advance() override {
    if (uploads_.empty()) RETURN_IF_ERROR(Order());
    for (; written_ < uploads_.size() && uploads_[written_].has_checksum(); ++written_) {
      RETURN_IF_ERROR(Record(holders_[written_], uploads_[written_]));
    }
    for (const pb::PartUpload& upload : uploads_) {
      if (!upload.trouble().empty()) return absl::UnavailableError(upload.trouble());
    }
    return written_ == uploads_.size();
  }
  [[nodiscard]] bool Moved(Time since) const override { return moved_ > since; }

  void OnUploaded(const pb::PartUpload& news) override {
    const auto upload = std::ranges::find(uploads_, news.address(), &pb::PartUpload::address);
    if (upload == uploads_.end()) return;
    *upload = news;
    moved_ = env_.Now();
  }

 private:
  absl::Status Order() {
    ASSIGN_OR_RETURN(const std::vector<std::string> addresses, writer_.Delegate(holders_.size()));
    for (size_t i = 0; i < holders_.size(); ++i) {
      pb::Message message = fence_.To(holders_[i].chunk).Stamp();
      pb::PartUpload& upload = *message.mutable_upload();
      upload.set_step(manifest_.step());
      upload.set_chunk(holders_[i].chunk);
      upload.set_address(addresses[i]);
      uploads_.push_back(upload);
      env_.Send(holders_[i].link, message);
    }
    moved_ = env_.Now();
    return absl::OkStatus();
  }

  absl::Status Record(const HeldPart& holder, const pb::PartUpload& upload) {
    pb::Manifest::Part part = PartOf(holder.snapshot);
    part.set_checksum(upload.checksum());
    part.mutable_partitions()->Assign(holder.partitions.begin(), holder.partitions.end());
    const uint64_t bytes = BytesOf(Contents(manifest_, part));
    if (upload.bytes() == bytes) return writer_.OnWritten(written_, std::move(part), bytes);
    return absl::UnavailableError(fmt::format(
        "a holder has written {} bytes of a checkpoint, and not {}", upload.bytes(), bytes));
  }

  Environment& env_;
  Fence fence_;
  const pb::Manifest& manifest_;
  std::span<const HeldPart> holders_;
  CheckpointWriter& writer_;
  std::vector<pb::PartUpload> uploads_;  // By holder.
  size_t written_ = 0;                   // So many of the first are recorded.
  Time moved_{};
};

}  // namespace

std::unique_ptr<Gathering> HaveUploaded(Environment& env, Fence fence, const pb::Manifest& manifest,
                                        std::span<const HeldPart> holders,
                                        CheckpointWriter& writer) {
  return std::make_unique<Uploading>(env, fence, manifest, holders, writer);
}

}  // namespace paceline
