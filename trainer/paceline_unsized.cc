// The symbols that programs built with release d642f1d's header call, which pass no sizes. In
// today's header their names belong to inline functions, so here they are given by asm labels.
#include "trainer/paceline.h"

namespace paceline::trainer {

// These never change, however the structs grow.
constexpr paceline_sizes kSizesOfFirstRelease = {.sizes = sizeof(paceline_sizes),
                                                 .job = 32,
                                                 .optimizer = 96,
                                                 .tensor = 72,
                                                 .declaration = 72,
                                                 .stage = 64,
                                                 .task = 120,
                                                 .outcome = 56,
                                                 .ids = 24,
                                                 .detail = 16,
                                                 .span = 56,
                                                 .preview = 40,
                                                 .gpu_gradient = 16};

PACELINE_API int UnsizedConnect(paceline_trainer** trainer) __asm__("paceline_connect");
PACELINE_API int UnsizedLookAhead(const paceline_job* job, const paceline_stage* loop,
                                  uint64_t step, uint32_t micro_batch,
                                  paceline_preview* preview) __asm__("paceline_look_ahead");
PACELINE_API int UnsizedFirstRows(uint64_t seed, const paceline_tensor* table, const int64_t* ids,
                                  uint64_t count, float* rows) __asm__("paceline_first_rows");

int UnsizedConnect(paceline_trainer** trainer) {
  return paceline_connect_sized(trainer, &kSizesOfFirstRelease);
}

int UnsizedLookAhead(const paceline_job* job, const paceline_stage* loop, uint64_t step,
                     uint32_t micro_batch, paceline_preview* preview) {
  return paceline_look_ahead_sized(job, loop, step, micro_batch, preview, &kSizesOfFirstRelease);
}

int UnsizedFirstRows(uint64_t seed, const paceline_tensor* table, const int64_t* ids,
                     uint64_t count, float* rows) {
  return paceline_first_rows_sized(seed, table, ids, count, rows, &kSizesOfFirstRelease);
}

}  // namespace paceline::trainer
