#include "trainer/abi.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "trainer/guard.h"

namespace paceline::trainer {
namespace {

// Copies the bytes that both structs have, and zeroes the rest of the target.
void CopyResized(const void* from, size_t from_bytes, void* to, size_t to_bytes) {
  const size_t common = std::min(from_bytes, to_bytes);
  std::memcpy(to, from, common);
  std::memset(static_cast<std::byte*>(to) + common, 0, to_bytes - common);
}

}  // namespace

Abi::Abi(const paceline_sizes* sizes) {
  Require(sizes != nullptr, "pass a paceline_sizes with the sizes of the program's structs");
  // A newer program may list more structs than the library has. Only using one is an error.
  CopyResized(sizes, sizes->sizes, &sizes_, sizeof sizes_);
}

void Abi::CheckSize(Layout layout) {
  if (layout.bytes > 0) return;
  throw std::invalid_argument(std::string("paceline_sizes lacks the size of paceline_") +
                              layout.name);
}

void Abi::CopyIn(const void* from, Layout layout, void* to, size_t own_bytes) {
  CheckSize(layout);
  for (size_t i = own_bytes; i < layout.bytes; ++i) {
    if (static_cast<const std::byte*>(from)[i] == std::byte{0}) continue;
    throw std::invalid_argument(std::string("the program sets a field of paceline_") + layout.name +
                                " that this libpaceline lacks: use a libpaceline as new as the "
                                "program's paceline.h, or leave the field zero");
  }
  CopyResized(from, layout.bytes, to, own_bytes);
}

void Abi::CopyOut(const void* from, size_t own_bytes, void* to, Layout layout) {
  CheckSize(layout);
  CopyResized(from, own_bytes, to, layout.bytes);
}

}  // namespace paceline::trainer
