#include <fmt/core.h>
#include <xxhash.h>

#include "core/checkpoint/checkpoint.h"
#include "core/testing/memory_file_system.h"
#include "fuzz/fuzz.h"

namespace paceline {

void Fuzz(std::string_view input) {
  // No fuzzer finds a checksum, so the input is also tried under a correct one.
  const std::string sealed =
      fmt::format("{} {} {:016x}\n{}", kCheckpointFormat.name, kCheckpointFormat.version,
                  XXH3_64bits(input.data(), input.size()), input);
  for (const std::string_view manifest : {input, std::string_view(sealed)}) {
    MemoryFileSystem files;
    Expect(files.MakeDirectory("/c").ok() && ReplaceFile(files, "/c/manifest", manifest).ok() &&
               ReplaceFile(files, "/c/arrays.bin", "").ok(),
           "the files are written");
    const absl::Status status = Checkpoint::Open(files, "/c").status();
    Expect(absl::IsDataLoss(status) || absl::IsFailedPrecondition(status),
           "a checkpoint without data is damaged, or of a newer format");
  }
}

}  // namespace paceline
