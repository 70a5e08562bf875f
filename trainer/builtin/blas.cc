#include "trainer/builtin/blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>

namespace paceline {
namespace {

constexpr char kLibrary[] = "libopenblas.so.0";

// OpenBLAS picks kernels by processor model, and takes its slowest for any model newer than itself.
// Picking by instruction set also gives different models the same bits, whatever the environment
// asks for: a pod does not inherit a laptop's.
void ChooseKernels() {
  const char* kernels = "Prescott";
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) kernels = "Haswell";
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    kernels = "SkylakeX";
  }
  setenv("OPENBLAS_CORETYPE", kernels, /*replace=*/1);
}

}  // namespace

absl::StatusOr<Blas> Blas::Load(int threads) {
  ChooseKernels();
  // This variable is capped at the number of cores, and the function below is not.
  setenv("OPENBLAS_NUM_THREADS", "1", /*replace=*/1);

  void* const library = dlopen(kLibrary, RTLD_LAZY | RTLD_LOCAL);  // Never closed.
  void* const sgemm = library == nullptr ? nullptr : dlsym(library, "cblas_sgemm");
  void* const set_threads = sgemm == nullptr ? nullptr : dlsym(library, "openblas_set_num_threads");
  if (set_threads == nullptr) {
    return absl::FailedPreconditionError(fmt::format(
        "this built-in model needs OpenBLAS; install libopenblas0-pthread ({})", dlerror()));
  }
  reinterpret_cast<decltype(&openblas_set_num_threads)>(set_threads)(threads);
  return Blas(sgemm);
}

void Blas::Multiply(size_t rows, size_t inner, size_t columns, Factor left, Factor right,
                    float* out, bool accumulate) const {
  const auto m = static_cast<blasint>(rows);
  const auto k = static_cast<blasint>(inner);
  const auto n = static_cast<blasint>(columns);
  reinterpret_cast<decltype(&cblas_sgemm)>(sgemm_)(
      CblasRowMajor, left.transposed ? CblasTrans : CblasNoTrans,
      right.transposed ? CblasTrans : CblasNoTrans, m, n, k, 1, left.data, left.transposed ? m : k,
      right.data, right.transposed ? k : n, accumulate ? 1 : 0, out, n);
}

}  // namespace paceline
