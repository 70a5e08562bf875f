#include "core/checkpoint/ledger.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>

#include "core/checkpoint/ledger_reader.h"
#include "core/testing/memory_file_system.h"
#include "fuzz/fuzz.h"
#include "tools/audit/test_support.h"
#include "tools/audit/wording.h"

namespace paceline {
namespace {

constexpr uint64_t kSampleBudget = 1 << 12;

void FuzzCutting(std::string_view input) {
  constexpr Step kLast{2};
  MemoryFileSystem files;
  Expect(ReplaceFile(files, "/ledger", input).ok(), "the file is written");
  const absl::StatusOr<Step> kept =
      Ledger(*files.Open("/ledger", FileSystem::Mode::kAppend)).Cut(Step{}, kLast);
  const std::string left = *ReadFile(files, "/ledger", input.size());
  Expect(kept.ok() && *kept <= kLast, "any ledger can be cut");
  Expect(input.starts_with(left) && (left.empty() || left.ends_with('\n')), "whole lines are left");
}

void FuzzReading(std::string_view input) {
  MemoryFileSystem files;
  files.Put("/ledger", std::string(input));
  const auto file = *files.Open("/ledger", FileSystem::Mode::kRead);
  LineReader reader(*file);
  std::string read;
  while (const auto line = reader.Next().value_or(std::nullopt)) {
    read += std::string(*line) + "\n";
    for (const absl::Status& status :
         {ParseStepRecord(*line).status(), ParseEvent(*line).status()}) {
      Expect(status.ok() || absl::IsDataLoss(status), "a line is read, or damaged");
    }
  }
  Expect(input.starts_with(read) && reader.offset() == read.size(), "the lines are the file's");
}

// Unfinished runs that any ledger may go on, in /sync, /async and /easgd; and a program in /staged.
const MemoryFileSystem& Runs() {
  static const auto runs = [] {
    auto files = std::make_unique<MemoryFileSystem>();
    const auto write = [&](MadeUpRun run, const std::string& root) {
      run.succeeded = false;
      run.checkpoints = {0};
      Expect(run.Write(*files, root).ok(), "the run is written");
    };
    write(MadeUpRun(pb::MODE_SYNC), "/sync");
    write(MadeUpRun(pb::MODE_ASYNC), "/async");
    write(MadeUpRun(pb::MODE_EASGD), "/easgd");
    MadeUpRun staged;
    staged.model.clear_steps();
    staged.model.clear_data_size();
    staged.model.clear_batch_size();
    write(staged, "/staged");
    return files;
  }();
  return *runs;
}

void FuzzAuditing(const std::string& root, const std::string& name, std::string_view content) {
  const std::unique_ptr<MemoryFileSystem> files = Runs().Clone();
  files->Put(root + name, std::string(content));
  const absl::StatusOr<Audit> audit = AuditRun(*files, root, kSampleBudget);
  Expect(audit.ok() || absl::IsDataLoss(audit.status()), "a run passes, or has a fault");
  const std::string text =
      audit.ok() ? AsText(*audit) : FaultAsText(std::string(audit.status().message()));
  Expect(std::ranges::none_of(text, [](uint8_t c) { return c < ' ' && c != '\n'; }) &&
             (audit.ok() || std::ranges::count(text, '\n') == 1),
         "a file cannot steer the terminal");
  if (!audit.ok()) return;
  const absl::StatusOr<RunDifference> difference = CompareRuns(*files, root, root);
  Expect(difference.ok() && difference->same(), "a run that passes is the same as itself");
}

}  // namespace

void Fuzz(std::string_view input) {
  FuzzCutting(input);
  FuzzReading(input);
  for (const char* root : {"/sync", "/async", "/easgd"}) FuzzAuditing(root, "/steps.jsonl", input);
  // No fuzzer finds a checksum.
  FuzzAuditing("/staged", "/job",
               fmt::format("{} {} {:016x}\n{}", kJobStateFormat.name, kJobStateFormat.version,
                           XXH3_64bits(input.data(), input.size()), input));
}

}  // namespace paceline
