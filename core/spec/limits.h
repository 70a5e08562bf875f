// The sizes that Paceline accepts. A job that ReadJob returned is within them; what a trainer or a
// peer declares later is checked against the same numbers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace paceline {

inline constexpr int kMaxMicroBatches = 4096;
inline constexpr int kMaxBatchSize = 1 << 20;
inline constexpr int kMaxWorkers = 4096;
inline constexpr int kMaxTrainersPerWorker = 64;
inline constexpr int kMaxThreadsPerTrainer = 1024;
inline constexpr int kMaxServers = 256;

inline constexpr int kMaxTensors = 65536;
inline constexpr int kMaxRank = 16;
inline constexpr int64_t kMaxParameters = int64_t{1} << 38;  // Floats in a model.
inline constexpr uint64_t kMaxDataSize = uint64_t{1} << 48;

// Small enough that steps times batch size fits 64 bits, and that a double holds any step.
inline constexpr int64_t kMaxSteps = 1'000'000'000'000;
inline constexpr int64_t kMaxEpochs = 1'000'000;

// The newest `data.csv.readerVersion`.
inline constexpr int kCsvReaderVersion = 2;
// The newest `scriptRules`.
inline constexpr int kScriptRulesVersion = 2;

// The text of a job file. Its aliases may stand for as much again.
inline constexpr size_t kMaxSpecBytes = size_t{1} << 20;
// Lists and mappings within each other.
inline constexpr int kMaxSpecDepth = 64;

}  // namespace paceline
