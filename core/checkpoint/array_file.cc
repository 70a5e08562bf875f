#include "core/checkpoint/array_file.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "core/base/status_macros.h"

namespace paceline {
namespace {

// How much of each run a merge reads at a time.
constexpr uint64_t kMergedFloats = 1 << 18;

class SplicedFile final : public ReadOnlyFile {
 public:
  SplicedFile(std::string path, std::vector<StoredRun> runs)
      : path_(std::move(path)), runs_(std::move(runs)) {
    std::ranges::sort(runs_, {}, EndOf);
  }

  [[nodiscard]] const std::string& path() const override { return path_; }
  [[nodiscard]] uint64_t size() const override { return runs_.empty() ? 0 : EndOf(runs_.back()); }

  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    std::ranges::fill(out, std::byte{});
    const Range wanted{offset, offset + out.size()};
    for (auto run = std::ranges::upper_bound(runs_, offset, {}, EndOf); run != runs_.end(); ++run) {
      const uint64_t begin = run->floats.begin * sizeof(float);
      const Range part = wanted.Intersect({begin, EndOf(*run)});
      if (part.empty()) break;
      RETURN_IF_ERROR(run->file->Read(run->offset + (part.begin - begin),
                                      out.subspan(part.begin - offset, part.size())));
    }
    return absl::OkStatus();
  }

 private:
  static uint64_t EndOf(const StoredRun& run) { return run.floats.end * sizeof(float); }

  std::string path_;
  std::vector<StoredRun> runs_;
};

class MergedFile final : public ReadOnlyFile {
 public:
  MergedFile(std::string path, const Section& section, std::vector<StoredRun> runs)
      : path_(std::move(path)), section_(section), runs_(std::move(runs)) {
    for (const StoredRun& run : runs_) size_ += run.floats.bytes();
  }

  [[nodiscard]] const std::string& path() const override { return path_; }
  [[nodiscard]] uint64_t size() const override { return size_; }

  absl::Status Read(uint64_t offset, std::span<std::byte> out) override {
    if (offset + out.size() > size_) return absl::DataLossError(path_ + " ends too early");
    absl::Status status = Merge(offset, out);
    // The buffers are not kept after an error, nor once the last record has been reached.
    if (!status.ok() || position_ + RecordBytes() == size_) cursors_.clear();
    return status;
  }

 private:
  struct Cursor {
    uint64_t read = 0;  // Floats of its run.
    std::vector<float> buffer;
    size_t at = 0;  // Its next record, in the buffer.
  };
  using Head = std::pair<uint64_t, size_t>;  // The key of a cursor's next record.

  [[nodiscard]] uint64_t RecordBytes() const { return section_.record_floats() * sizeof(float); }

  absl::Status Merge(uint64_t offset, std::span<std::byte> out) {
    if (cursors_.empty() || offset < position_) RETURN_IF_ERROR(Rewind());
    while (!out.empty()) {
      const size_t first = heads_.top().second;
      Cursor& cursor = cursors_[first];
      if (offset < position_ + RecordBytes()) {
        const auto record = std::as_bytes(std::span(cursor.buffer).subspan(cursor.at));
        const size_t bytes = std::min(out.size(), position_ + RecordBytes() - offset);
        std::copy_n(&record[offset - position_], bytes, out.begin());
        offset += bytes;
        out = out.subspan(bytes);
      } else {
        heads_.pop();
        position_ += RecordBytes();
        cursor.at += section_.record_floats();
        RETURN_IF_ERROR(Enter(first));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Rewind() {
    cursors_.assign(runs_.size(), {});
    heads_ = {};
    position_ = 0;
    for (size_t i = 0; i < runs_.size(); ++i) RETURN_IF_ERROR(Enter(i));
    return absl::OkStatus();
  }

  // Lets that cursor's next record compete, if it has one.
  absl::Status Enter(size_t i) {
    Cursor& cursor = cursors_[i];
    const StoredRun& run = runs_[i];
    if (cursor.at == cursor.buffer.size()) {
      const uint64_t most =
          (kMergedFloats / section_.record_floats() + 1) * section_.record_floats();
      cursor.buffer.resize(std::min(most, run.floats.size() - cursor.read));
      if (cursor.buffer.empty()) return absl::OkStatus();
      RETURN_IF_ERROR(run.file->Read(run.offset + cursor.read * sizeof(float),
                                     std::as_writable_bytes(std::span(cursor.buffer))));
      cursor.read += cursor.buffer.size();
      cursor.at = 0;
    }
    heads_.emplace(section_.Key(LoadWord(&cursor.buffer[cursor.at])), i);
    return absl::OkStatus();
  }

  std::string path_;
  Section section_;
  std::vector<StoredRun> runs_;
  uint64_t size_ = 0;

  std::vector<Cursor> cursors_;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads_;
  uint64_t position_ = 0;  // Of the first head's record, in bytes.
};

}  // namespace

std::shared_ptr<File> Spliced(std::string path, std::vector<StoredRun> runs) {
  std::erase_if(runs, [](const StoredRun& run) { return run.floats.empty(); });
  return std::make_shared<SplicedFile>(std::move(path), std::move(runs));
}

std::shared_ptr<File> Merged(std::string path, const Section& section,
                             std::vector<StoredRun> runs) {
  std::erase_if(runs, [](const StoredRun& run) { return run.floats.empty(); });
  if (runs.size() < 2) return Spliced(std::move(path), std::move(runs));
  return std::make_shared<MergedFile>(std::move(path), section, std::move(runs));
}

}  // namespace paceline
