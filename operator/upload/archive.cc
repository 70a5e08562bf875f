#include "operator/upload/archive.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/spec/bytes.h"
#include "io/posix/disk.h"
#include "operator/subprocess.h"
#include "operator/upload/pieces.h"

namespace paceline::kube {
namespace {

constexpr size_t kTarBlock = 512;
constexpr size_t kTarNameBytes = 100;
// A fixed time in 2020. Python's zipfile, and so pip, refuses files from before 1980.
constexpr int64_t kArchiveTime = 1'577'836'800;
constexpr size_t kLargestNamed = 5;

// Writes GNU's format, and compresses it as it goes.
class TarWriter {
 public:
  TarWriter() {
    constexpr int kGzipWindow = 15 + 16;
    if (deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindow, 8,
                     Z_DEFAULT_STRATEGY) != Z_OK) {
      throw std::runtime_error("zlib cannot start");
    }
  }
  TarWriter(const TarWriter&) = delete;
  TarWriter& operator=(const TarWriter&) = delete;
  ~TarWriter() { deflateEnd(&stream_); }

  void Add(const std::string& name, char type, int mode, std::string content,
           const std::string& link = "") {
    if (link.size() > kTarNameBytes) Add("././@LongLink", 'K', 0, link + '\0');
    if (name.size() > kTarNameBytes) Add("././@LongLink", 'L', 0, name + '\0');
    std::string header(kTarBlock, '\0');
    const auto put = [&](size_t offset, const std::string& text) {
      text.copy(&header[offset], kTarNameBytes);
    };
    put(0, name);
    put(100, fmt::format("{:07o}", mode));
    put(108, "0000000");  // The owner.
    put(116, "0000000");  // The group.
    put(124, fmt::format("{:011o}", content.size()));
    put(136, fmt::format("{:011o}", kArchiveTime));
    put(148, "        ");  // The checksum, as it counts towards itself.
    header[156] = type;
    put(157, link);
    put(257, "ustar  ");
    const auto add = [](unsigned sum, char byte) { return sum + static_cast<uint8_t>(byte); };
    put(148, fmt::format("{:06o}", std::accumulate(header.begin(), header.end(), 0U, add)) + '\0');
    Compress(header, Z_NO_FLUSH);
    content.resize((content.size() + kTarBlock - 1) / kTarBlock * kTarBlock);
    Compress(content, Z_NO_FLUSH);
  }

  std::string Finish() {
    std::string end(2 * kTarBlock, '\0');
    Compress(end, Z_FINISH);
    return std::move(archive_);
  }

  // It then takes no more.
  [[nodiscard]] bool is_too_large() const { return archive_.size() > kMaxUploadBytes; }

 private:
  void Compress(std::string& bytes, int flush) {
    stream_.next_in = reinterpret_cast<Bytef*>(bytes.data());
    stream_.avail_in = static_cast<uInt>(bytes.size());
    std::array<char, 64 << 10> buffer{};
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(buffer.data());
      stream_.avail_out = buffer.size();
      deflate(&stream_, flush);
      archive_.append(buffer.data(), buffer.size() - stream_.avail_out);
    } while (stream_.avail_out == 0 && !is_too_large());
  }

  z_stream stream_{};
  std::string archive_;
};

std::string Largest(const std::map<std::string, uint64_t>& sizes) {
  std::vector<std::pair<uint64_t, std::string>> ranked;
  ranked.reserve(sizes.size());
  for (const auto& [name, bytes] : sizes) ranked.emplace_back(bytes, name);
  std::ranges::sort(ranked, std::greater());
  ranked.resize(std::min(ranked.size(), kLargestNamed));
  std::string lines;
  for (const auto& [bytes, name] : ranked) {
    lines += fmt::format("  {:>10}  {}\n", FormatBytes(bytes), name);
  }
  return lines;
}

absl::Status TooLarge(const FolderEntries& entries, uint64_t total) {
  std::map<std::string, uint64_t> files;
  std::map<std::string, uint64_t> folders;
  for (const auto& [name, entry] : entries) {
    if (entry.kind != FolderEntry::Kind::kFile) continue;
    files[name] = entry.bytes;
    const size_t slash = name.find('/');
    if (slash != std::string::npos) folders[name.substr(0, slash + 1)] += entry.bytes;
  }
  return absl::InvalidArgumentError(fmt::format(
      "the folder is too large to upload, so nothing was sent. It has {}, and the limit is {} "
      "compressed and {} unpacked. Its largest files:\n{}{}{}"
      "Name in .gitignore what the job does not need. Data belongs on a volume, or in a store.",
      FormatBytes(total), FormatBytes(kMaxUploadBytes), FormatBytes(kMaxUnpackedBytes),
      Largest(files), folders.empty() ? "" : "Its largest folders:\n", Largest(folders)));
}

}  // namespace

absl::StatusOr<std::string> PackArchive(const FolderEntries& entries) {
  uint64_t total = 0;
  for (const auto& [name, entry] : entries) total += entry.bytes;
  if (total > kMaxUnpackedBytes) return TooLarge(entries, total);
  TarWriter writer;
  for (const auto& [name, entry] : entries) {
    if (entry.kind == FolderEntry::Kind::kFile) {
      ASSIGN_OR_RETURN(std::string content, ReadInput(entry.source, kMaxUnpackedBytes));
      writer.Add(name, '0', entry.executable ? 0755 : 0644, std::move(content));
    } else if (entry.kind == FolderEntry::Kind::kFolder) {
      writer.Add(name + "/", '5', 0755, "");
    } else {
      writer.Add(name, '2', 0777, "", entry.link_target);
    }
    if (writer.is_too_large()) return TooLarge(entries, total);
  }
  std::string archive = writer.Finish();
  if (archive.size() > kMaxUploadBytes) return TooLarge(entries, total);
  return archive;
}

// GNU tar refuses a name with "..", takes an absolute one as relative, and makes a link that could
// lead outside only after all else, so that nothing is written through it.
absl::Status UnpackArchive(const std::string& archive_path, const std::string& folder) {
  return RunToItsEnd({.command = {"tar", "--extract", "--gzip", "--force-local", "--no-same-owner",
                                  "--no-same-permissions", "--file=" + archive_path,
                                  "--directory=" + folder},
                      .environment = {{"TAR_OPTIONS", ""}}})
      .status();
}

}  // namespace paceline::kube
