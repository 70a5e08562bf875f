#include "core/checkpoint/file_system.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/runtime/work.h"

namespace paceline {
namespace {

// Small enough to stay in cache between the read and its consumer.
constexpr uint64_t kPieceBytes = 256 << 10;

std::string DirectoryOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, std::max<size_t>(slash, 1));
}

}  // namespace

absl::StatusOr<std::string> ReadText(File& file, uint64_t offset, size_t size) {
  std::string text(size, '\0');
  RETURN_IF_ERROR(file.Read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::StatusOr<std::string> ReadFile(File& file, size_t limit) {
  if (file.size() <= limit) return ReadText(file, 0, file.size());
  return absl::InvalidArgumentError(
      fmt::format("{} has {} bytes, but the limit is {}", file.path(), file.size(), limit));
}

absl::StatusOr<std::string> ReadFile(FileSystem& files, const std::string& path, size_t limit) {
  ASSIGN_OR_RETURN(const auto file, files.Open(path, FileSystem::Mode::kRead));
  return ReadFile(*file, limit);
}

bool FileStartsWith(FileSystem& files, const std::string& path, std::string_view text) {
  const auto file = files.Open(path, FileSystem::Mode::kRead);
  return file.ok() && ReadText(**file, 0, text.size()).value_or("") == text;
}

absl::Status Stream(File& file, uint64_t offset, uint64_t size,
                    const std::function<absl::Status(std::span<const std::byte>)>& consume) {
  std::vector<std::byte> buffer(std::min(size, kPieceBytes));
  for (uint64_t done = 0; done < size; done += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), size - done));
    RETURN_IF_ERROR(file.Read(offset + done, piece));
    RETURN_IF_ERROR(consume(piece));
    CountWork(piece.size());
  }
  return absl::OkStatus();
}

absl::Status ReplaceFile(FileSystem& files, const std::string& path,
                         const std::function<absl::Status(File&)>& write) {
  const std::string partial = path + ".partial";
  ASSIGN_OR_RETURN(const auto file, files.Open(partial, FileSystem::Mode::kReplace));
  absl::Status status = write(*file);
  if (status.ok()) status = file->Sync();
  if (status.ok()) status = files.Rename(partial, path);
  if (status.ok()) return files.SyncDirectory(DirectoryOf(path));
  files.Remove(partial).IgnoreError();
  return status;
}

absl::Status ReplaceFile(FileSystem& files, const std::string& path, std::string_view text) {
  return ReplaceFile(files, path, [&](File& file) { return file.Append(AsBytes(text)); });
}

absl::Status CopyFile(File& source, FileSystem& files, const std::string& path) {
  return ReplaceFile(files, path, [&](File& copy) {
    return Stream(source, 0, source.size(), std::bind_front(&File::Append, &copy));
  });
}

}  // namespace paceline
