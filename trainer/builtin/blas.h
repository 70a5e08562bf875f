// Matrix products from OpenBLAS, whose bits depend only on the instruction set and thread count.
//
// The library is loaded on demand. Linked, it would start a spinning thread for every core in every
// process of a job, since all roles are one program.
#pragma once

#include <cstddef>

#include "absl/status/statusor.h"

namespace paceline {

class Blas {
 public:
  // A dense row-major matrix, or with `transposed` the transpose of the one stored.
  struct Factor {
    const float* data;
    bool transposed = false;
  };

  // Sets environment variables, so call it before starting threads. The thread count is the whole
  // process's.
  static absl::StatusOr<Blas> Load(int threads);

  // out = left * right, or with `accumulate` out += left * right. `out` is rows x columns.
  void Multiply(size_t rows, size_t inner, size_t columns, Factor left, Factor right, float* out,
                bool accumulate) const;

 private:
  explicit Blas(void* sgemm) : sgemm_(sgemm) {}

  void* sgemm_;
};

}  // namespace paceline
