#include "trainer/builtin/csv.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "fuzz/fuzz.h"

namespace paceline {
namespace {

absl::StatusOr<CsvSamples> Parse(std::string_view file, bool decimal_comma) {
  return ParseCsv({reinterpret_cast<const uint8_t*>(file.data()), file.size()},
                  {{{"id"}}, {"x"}, "y", decimal_comma});
}

}  // namespace

void Fuzz(std::string_view input) {
  for (const bool decimal_comma : {false, true}) {
    const absl::StatusOr<CsvSamples> samples = Parse(input, decimal_comma);
    if (!samples.ok()) {
      Expect(samples.status().message().find('\n') == std::string::npos, "an error is one line");
      continue;
    }
    const size_t size = samples->size();
    Expect(size > 0 && samples->ids[0].size() == size && samples->numbers[0].size() == size,
           "every column has a value for each sample");
    const auto is_finite = [](float value) { return std::isfinite(value); };
    Expect(std::ranges::all_of(samples->numbers[0], is_finite) &&
               std::ranges::all_of(samples->targets, is_finite),
           "numbers are finite");

    if (input.find('\0') != std::string_view::npos || input.starts_with("\x1f\x8b") ||
        input.starts_with("\xFE\xFF") || input.starts_with("\xFF\xFE")) {
      continue;
    }
    const auto padded = Parse("\xEF\xBB\xBF" + std::string(input) + "\r\n \r\n", decimal_comma);
    Expect(padded.ok() && *padded == *samples, "a byte-order mark and blank rows change nothing");
  }
}

}  // namespace paceline
