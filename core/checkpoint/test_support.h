// What the tests of a job's files share: a disk in memory, with a job on it.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "core/base/random.h"
#include "core/base/status_macros.h"
#include "core/checkpoint/import.h"
#include "core/checkpoint/job_directory.h"
#include "core/model/carried.h"
#include "core/model/layout.h"
#include "core/testing/memory_file_system.h"
#include "core/testing/models.h"

#define ASSERT_OK(status) ASSERT_EQ((status), absl::OkStatus())

namespace paceline::storage_testing {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using Fate = MemoryFileSystem::Fate;
using Operation = MemoryFileSystem::Operation;
using enum absl::StatusCode;

inline constexpr Step kAnyStep{std::numeric_limits<uint64_t>::max()};
inline constexpr const char* kLedger = "/out/steps.jsonl";

inline testing::AssertionResult Fails(const absl::Status& status, absl::StatusCode code,
                                      const std::string& words) {
  if (status.code() == code && testing::Value(status.ToString(), HasSubstr(words))) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status;
}

inline MemoryFileSystem::Luck LuckOf(uint64_t seed) {
  return [seed](uint64_t most) mutable { return (seed = Scramble(seed)) % (most + 1); };
}

// Lets that many changes through, and then nothing.
inline MemoryFileSystem::Interceptor CrashAfter(int changes) {
  return [changes](Operation operation, const std::string&) mutable {
    if (operation != Operation::kRead) --changes;
    return changes >= 0 ? Fate::kSucceed : changes == -1 ? Fate::kFailHalfway : Fate::kFail;
  };
}

inline pb::StepRecord RecordOf(uint64_t step, int micro_batches = 1) {
  pb::StepRecord record;
  record.set_step(step);
  for (int i = 0; i < micro_batches; ++i) record.add_contributions()->set_micro_batch(i);
  return record;
}

// What a coordinator does in two parts, with the disk's work in between.
inline absl::Status CommitWritten(JobDirectory& directory, std::shared_ptr<CheckpointWriter> writer,
                                  const pb::Manifest& manifest) {
  ASSIGN_OR_RETURN(pb::Manifest committed, directory.PrepareCommit(std::move(writer), manifest)());
  directory.OnCommitted(std::move(committed));
  return absl::OkStatus();
}
inline absl::StatusOr<Checkpoint> RollBack(JobDirectory& directory) {
  ASSIGN_OR_RETURN(JobDirectory::Origin origin, directory.FindOrigin()());
  return directory.RollBack(std::move(origin));
}

class StorageTest : public testing::Test {
 protected:
  StorageTest() {
    files_.Put("/out/secret", "");
    job_.mutable_metadata()->set_name("a");
    job_.mutable_spec()->mutable_checkpoint()->set_keep(2);
  }

  std::string Text(const std::string& path) { return std::string(files_.Peek(path).value_or("")); }

  std::vector<uint64_t> LedgerSteps() {
    std::vector<uint64_t> steps;
    std::istringstream lines(Text(kLedger));
    for (std::string line; std::getline(lines, line);) {
      steps.push_back(std::stoull(line.substr(std::strlen(R"({"step":)"))));
    }
    return steps;
  }

  Ledger OpenLedger() { return Ledger(*files_.Open(kLedger, FileSystem::Mode::kAppend)); }

  absl::StatusOr<JobDirectory> Open(uint64_t id = 7) {
    return JobDirectory::Open(files_, "/out", job_, id);
  }
  JobDirectory Claim() {
    JobDirectory directory = Open().value();
    EXPECT_EQ(directory.Claim(), absl::OkStatus());
    return directory;
  }

  // Each weight is its position plus the step.
  absl::Status Commit(JobDirectory& directory, uint64_t step) {
    for (uint64_t i = 1; i <= step; ++i) directory.ledger()->Add(RecordOf(i));
    RETURN_IF_ERROR(directory.ledger()->Write());
    std::vector<float> weights(Layout(model_).floats());
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = static_cast<float>(i + step);
    ASSIGN_OR_RETURN(const auto writer, directory.BeginCheckpoint()());
    RETURN_IF_ERROR(writer->Append(std::as_bytes(std::span(weights))));
    pb::Manifest manifest;
    manifest.set_step(step);
    manifest.set_arrays(1);
    *manifest.mutable_declaration() = model_;
    return CommitWritten(directory, writer, manifest);
  }

  static std::string PathOf(uint64_t step) {
    return "/out/checkpoints/step-00000000" + std::to_string(step);
  }

  void FlipABit(const std::string& path) {
    std::string bytes = Text(path);
    bytes[bytes.size() / 2] ^= 1;
    files_.Put(path, bytes);
  }

  absl::Status ReadHeader(const std::string& header, size_t data_bytes) {
    const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
    files_.Put("/m", std::string(length.data(), 8) + header + std::string(data_bytes, '\0'));
    return OpenWeights(files_, "/m").status();
  }

  MemoryFileSystem files_;
  pb::TrainingJob job_;
  pb::Declaration model_ = ModelOf({2, 3});
};

}  // namespace paceline::storage_testing
