/* A trainer that passes every struct of libpaceline, and two of each that comes in arrays. It uses
 * only what release d642f1d has, so that e2e/test_abi.py can build it with headers of any age.
 *
 * Each struct or array ends where memory ends, so the library crashes if it reads or writes beyond.
 * If the argument names a struct, such as "tensor", the last byte of each of those is set to 1. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "paceline_gpu.h"

enum { kSteps = 4, kBatchSize = 2, kTable = 2, kWidth = 2 };

static const int64_t kIds[] = {7, 9};

static paceline_trainer* trainer;
static const char* struct_to_mark = "";

static void Require(int condition, const char* otherwise) {
  if (condition) return;
  fprintf(stderr, "%s\n", otherwise);
  if (trainer != NULL) paceline_fail(trainer, otherwise);
  exit(2);
}

static void Check(int result) {
  if (result != 0) Require(0, strdup(paceline_error()));
}

/* Returns a copy that is followed by a page which cannot be read or written. */
static void* Fenced(const char* name, const void* from, size_t bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Require(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0, "cannot map pages");
  void* copy = memcpy(pages + page - bytes, from, bytes);
  if (strcmp(name, struct_to_mark) == 0) pages[page - 1] = 1;
  return copy;
}

#define FENCED(name, value) Fenced(name, &(value), sizeof(value))

static void Trace(void) {
  const paceline_detail details[] = {{.name = "x", .value = "1"}, {.name = "y", .value = "2"}};
  const paceline_span spans[] = {
      {.name = "first", .category = "operator", .begin = 1000, .end = 2000},
      {.name = "second",
       .category = "operator",
       .begin = 3000,
       .end = 5000,
       .details = FENCED("detail", details),
       .detail_count = 2}};
  Check(paceline_trace(trainer, FENCED("span", spans), 2));
}

static void CheckPreview(const paceline_stage* loop, const paceline_task* task) {
  uint64_t samples[kBatchSize];
  uint64_t seeds[kBatchSize];
  const paceline_preview empty = {.samples = samples, .sample_seeds = seeds};
  paceline_preview* preview = FENCED("preview", empty);
  const paceline_job* job = FENCED("job", *paceline_get_job(trainer));
  Check(paceline_look_ahead(job, loop, task->step, task->micro_batch, preview));
  Require(preview->seed == task->seed && preview->sample_count == task->sample_count &&
              memcmp(samples, task->samples, task->sample_count * sizeof *samples) == 0,
          "the preview differs from the task");
}

/* The gradients are constant. The stand-in device takes the host's memory for its own. */
static void Compute(void) {
  static const float kOfA[] = {-1, -2};
  static const float kOfB[] = {-3, -5, -7};
  static const float kOfRow[kWidth] = {-9, -9};
  const paceline_gpu_gradient gradients[] = {{.tensor = 0, .data = kOfA},
                                             {.tensor = 1, .data = kOfB}};
  Check(paceline_gpu_pack(trainer, FENCED("gpu_gradient", gradients), 2, NULL));

  const paceline_ids lists[] = {{.table = kTable, .ids = kIds, .count = 1},
                                {.table = kTable, .ids = kIds + 1, .count = 1}};
  static float row[kWidth];
  Check(paceline_prefetch(trainer, FENCED("ids", lists), 2));
  Check(paceline_gpu_gather(trainer, FENCED("ids", lists[0]), row, NULL));
  Check(paceline_scatter(trainer, FENCED("ids", lists[0]), kOfRow));
  Check(paceline_gpu_scatter(trainer, FENCED("ids", lists[1]), kOfRow, NULL));
  Trace();

  const paceline_optimizer groups[] = {{.lr = 1}, {.lr = 0.5}};
  const paceline_outcome outcome = {.weight = 1, .groups = FENCED("optimizer", groups)};
  Check(paceline_complete(trainer, FENCED("outcome", outcome)));
}

/* Logs how far training has moved the first float of each row. */
static void LogRows(const paceline_tensor* table) {
  const paceline_ids list = {.table = kTable, .ids = kIds, .count = 2};
  float first[2 * kWidth];
  float last[2 * kWidth];
  Check(paceline_first_rows(paceline_get_job(trainer)->seed, table, kIds, 2, first));
  Check(paceline_gather(trainer, FENCED("ids", list), last));
  Check(paceline_log(trainer, "row7", last[0] - first[0]));
  Check(paceline_log(trainer, "row9", last[kWidth] - first[kWidth]));
}

int main(int argc, char** argv) {
  if (argc > 1) struct_to_mark = argv[1];
  Check(paceline_connect(&trainer));
  Check(paceline_gpu_open(trainer, 0));

  const uint64_t shapes[][2] = {{2}, {3}, {0, kWidth}};
  const paceline_tensor tensors[] = {{.name = "a", .shape = shapes[0], .rank = 1},
                                     {.name = "b", .shape = shapes[1], .rank = 1, .group = 1},
                                     {.name = "rows",
                                      .shape = shapes[2],
                                      .rank = 2,
                                      .group = 1,
                                      .kind = PACELINE_KEYED_TABLE,
                                      .deviation = 1,
                                      .admit_after = 1}};
  const paceline_optimizer groups[] = {{.lr = 0.1}, {.lr = 0.2}};
  const paceline_declaration model = {.tensors = FENCED("tensor", tensors),
                                      .groups = FENCED("optimizer", groups),
                                      .tensor_count = 3,
                                      .group_count = 2};
  uint64_t offsets[3];
  Check(paceline_declare(trainer, FENCED("declaration", model), offsets));

  const paceline_stage stage = {.steps = kSteps, .data_size = 8, .batch_size = kBatchSize};
  const paceline_stage* loop = FENCED("stage", stage);
  Check(paceline_begin(trainer, loop));

  paceline_task garbage;
  memset(&garbage, 0xff, sizeof garbage);
  paceline_task* task = FENCED("task", garbage);
  while (Check(paceline_next(trainer, task)), task->kind != PACELINE_PROCEED) {
#ifdef HAS_FUTURE_FIELDS
    Require(task->future == 0 && paceline_get_job(trainer)->future == 0, "a new field is not zero");
#endif
    if (task->kind == PACELINE_COMPUTE) {
      CheckPreview(loop, task);
      Compute();
    } else {
      memset(task->output + offsets[0], 0, 2 * sizeof(float));
      memset(task->output + offsets[1], 0, 3 * sizeof(float));
      Check(paceline_complete(trainer, NULL));
    }
  }
  LogRows(FENCED("tensor", tensors[kTable]));
  paceline_close(trainer);
  return 0;
}
