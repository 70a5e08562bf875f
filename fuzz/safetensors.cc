#include "core/checkpoint/safetensors.h"

#include "core/testing/memory_file_system.h"
#include "fuzz/fuzz.h"

namespace paceline {
namespace {

absl::StatusOr<std::string> Rewrite(FileSystem& files, const std::string& from,
                                    const std::string& to) {
  const absl::StatusOr<StoredWeights> weights =
      ReadSafetensors(*files.Open(from, FileSystem::Mode::kRead));
  if (!weights.ok()) return weights.status();
  absl::StatusOr<std::string> digest = WriteSafetensors(*weights, files, to);
  Expect(digest.ok(), "every tensor that was accepted can be read");
  return digest;
}

}  // namespace

void Fuzz(std::string_view input) {
  // The input as a whole file, and as the header of one.
  const uint64_t length = input.size();
  const std::string framed = std::string(reinterpret_cast<const char*>(&length), sizeof length) +
                             std::string(input) + std::string(64, '\1');
  for (const std::string_view file : {input, std::string_view(framed)}) {
    MemoryFileSystem files;
    Expect(ReplaceFile(files, "/in", file).ok(), "the file is written");
    const absl::StatusOr<std::string> digest = Rewrite(files, "/in", "/out");
    if (digest.ok()) Expect(Rewrite(files, "/out", "/again") == digest, "our own files read back");
  }
}

}  // namespace paceline
