// Each fuzzer defines Fuzz(), and includes this once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace paceline {

void Fuzz(std::string_view input);

inline void Expect(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "It is not true that %s.\n", property);
  std::abort();
}

}  // namespace paceline

// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  paceline::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
