/* Fits y = 3x - 1 with libpaceline. docs/trainers.md says how to build and run it. */
#include <stdio.h>
#include <stdlib.h>

#include "paceline.h"

enum { kSamples = 1000 };

static void Check(int result) {
  if (result == 0) return;
  fprintf(stderr, "%s\n", paceline_error());
  exit(1);
}

/* The gradient of the mean squared error over the task's samples. Returns that error. */
static double Gradient(const paceline_task* task, const float* line, float* gradient) {
  const float count = (float)task->sample_count;
  double loss = 0;
  gradient[0] = gradient[1] = 0;
  for (uint64_t i = 0; i < task->sample_count; ++i) {
    const float x = (float)task->samples[i] / kSamples;
    const float error = line[0] * x + line[1] - (3 * x - 1);
    gradient[0] += 2 * error * x / count;
    gradient[1] += 2 * error / count;
    loss += error * error / count;
  }
  return loss;
}

int main(void) {
  const uint64_t shape[] = {2};
  const paceline_tensor tensor = {.name = "line", .shape = shape, .rank = 1};
  const paceline_optimizer sgd = {.algorithm = PACELINE_SGD, .lr = 0.1, .momentum = 0.9};
  const paceline_declaration model = {.tensors = &tensor,
                                      .tensor_count = 1,
                                      .groups = &sgd,
                                      .group_count = 1,
                                      .data_size = kSamples,
                                      .batch_size = 64,
                                      .steps = 300,
                                      .shuffle = 1};
  paceline_trainer* trainer = NULL;
  uint64_t offset = 0;
  Check(paceline_connect(&trainer));
  Check(paceline_declare(trainer, &model, &offset));

  paceline_task task;
  do {
    Check(paceline_next(trainer, &task));
    const float* line = task.weights + offset;
    if (task.kind == PACELINE_INITIALIZE) {
      task.output[offset] = task.output[offset + 1] = 0;
    } else if (task.kind == PACELINE_COMPUTE) {
      Check(paceline_log(trainer, "loss", Gradient(&task, line, task.output + offset)));
    } else if (task.chief) {
      Check(paceline_log(trainer, "slope", line[0]));
      Check(paceline_log(trainer, "intercept", line[1]));
    }
    const paceline_outcome outcome = {.weight = (double)task.sample_count};
    Check(paceline_complete(trainer, &outcome));
  } while (task.kind != PACELINE_FINISH);
  paceline_close(trainer);
  return 0;
}
