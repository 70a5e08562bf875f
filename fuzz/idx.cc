#include "trainer/builtin/idx.h"

#include <functional>
#include <numeric>

#include "fuzz/fuzz.h"

namespace paceline {

void Fuzz(std::string_view input) {
  for (const uint8_t rank : {1, 3}) {
    const absl::StatusOr<IdxArray> array =
        ParseIdx({reinterpret_cast<const uint8_t*>(input.data()), input.size()}, rank);
    if (!array.ok()) continue;
    const auto& shape = array->shape;
    Expect(shape.size() == rank &&
               array->size == std::reduce(shape.begin(), shape.end(), size_t{1}, std::multiplies()),
           "an array has as many values as its shape says");
  }
}

}  // namespace paceline
