#include "core/storage/ledger.h"

#include "core/testing/memory_file_system.h"
#include "fuzz/fuzz.h"

namespace paceline {

void Fuzz(std::string_view input) {
  constexpr Step kLast{2};
  MemoryFileSystem files;
  Expect(ReplaceFile(files, "/ledger", input).ok(), "the file is written");
  const absl::StatusOr<Step> kept =
      Ledger(*files.Open("/ledger", FileSystem::Mode::kAppend)).Cut(Step{}, kLast);
  const std::string left = *ReadFile(files, "/ledger", input.size());
  Expect(kept.ok() && *kept <= kLast, "any ledger can be cut");
  Expect(input.starts_with(left) && (left.empty() || left.ends_with('\n')), "whole lines are left");
}

}  // namespace paceline
