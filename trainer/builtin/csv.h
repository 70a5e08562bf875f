// Samples from the named columns of a CSV or TSV file, gzipped or not, however a spreadsheet has
// saved it. Any bytes at all give samples or an error. docs/models.md has the rules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/spec/limits.h"

namespace paceline {

struct CsvColumns {
  struct Categorical {
    std::string name;
    bool text = false;  // Even a whole number is hashed.
  };

  std::vector<Categorical> categorical;
  std::vector<std::string> numeric;
  std::string target;
  bool decimal_comma = false;
  // A job keeps the version that it began with, so a file gives it the same samples for life.
  int reader_version = kCsvReaderVersion;
};

// At least one, in the order of the file. Numbers are finite.
struct CsvSamples {
  std::vector<std::vector<int64_t>> ids;    // For each categorical column.
  std::vector<std::vector<float>> numbers;  // For each numeric column.
  std::vector<float> targets;

  size_t size() const { return targets.size(); }
  bool operator==(const CsvSamples&) const = default;
};

// Errors do not name the file.
absl::StatusOr<CsvSamples> ParseCsv(std::span<const uint8_t> file, const CsvColumns& columns);

// Every error is in the user's input, and names the file and the cause.
absl::StatusOr<CsvSamples> ReadCsv(const std::string& path, const CsvColumns& columns);

}  // namespace paceline
