/* libpaceline: how a trainer talks to the worker that started it.
 *
 * A trainer connects, declares its model, and then does the tasks that it is given:
 *
 *   paceline_connect(&trainer);
 *   paceline_declare(trainer, &declaration, offsets);
 *   do {
 *     paceline_next(trainer, &task);
 *     ...
 *     paceline_complete(trainer, &outcome);
 *   } while (task.kind != PACELINE_FINISH);
 *   paceline_close(trainer);
 *
 * Functions that return int return 0, or -1 with the cause in paceline_error(). One thread at a
 * time may use a trainer. A trainer that cannot start because of the user's input calls
 * paceline_fail() and exits with status 2, and is then not started again. */
#ifndef PACELINE_H_
#define PACELINE_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PACELINE_API __attribute__((visibility("default")))

typedef struct paceline_trainer paceline_trainer;

typedef struct {
  uint64_t seed;
  uint32_t trainer; /* This trainer's index in the job. */
  uint32_t threads; /* How many threads to compute with. Another number may change the bits. */
  const char* spec; /* The job's spec as JSON, valid until paceline_close(). */
} paceline_job;

enum { PACELINE_SGD, PACELINE_ADAM, PACELINE_ADAMW, PACELINE_ADAGRAD, PACELINE_RMSPROP };

/* One parameter group's optimizer. Fields are named and meant as in torch.optim. */
typedef struct {
  uint32_t algorithm;
  uint8_t nesterov, amsgrad, centered, maximize;
  double lr, weight_decay, momentum, dampening, beta1, beta2, eps, alpha, lr_decay,
      initial_accumulator_value;
} paceline_optimizer;

/* A row-major tensor of 32-bit floats. */
typedef struct {
  const char* name;
  const uint64_t* shape;
  uint32_t rank;
  uint32_t group; /* Its optimizer, as an index into the declaration's groups. */
} paceline_tensor;

/* What every trainer of a job must agree on. */
typedef struct {
  const paceline_tensor* tensors;
  const paceline_optimizer* groups;
  uint32_t tensor_count, group_count;
  double clip_grad_norm, clip_grad_value; /* Of a whole step's gradient; 0 for none. */
  uint64_t data_size, batch_size, steps;
  uint8_t shuffle, drop_last;
} paceline_declaration;

enum {
  PACELINE_INITIALIZE, /* Write the job's initial weights to `output`. */
  PACELINE_COMPUTE,    /* Write the gradient of the mean loss over `samples` to `output`. */
  PACELINE_FINISH      /* `weights` are final. Log results if `chief`, complete, and exit with 0. */
};

/* Pointers are valid until the task is completed. A trainer's steps never go backwards. */
typedef struct {
  uint32_t kind;
  uint32_t micro_batch;
  uint64_t step;
  uint64_t seed; /* For every random number that the task draws. */
  const uint64_t* samples;
  uint64_t sample_count;
  /* Read-only, and at the same address for the trainer's life. They change under a task only once
   * its result can no longer count. */
  const float* weights;
  /* One of a few buffers that only this trainer writes. Each keeps its address and its content. */
  float* output;
  uint8_t chief;
} paceline_task;

typedef struct {
  double weight; /* Of this gradient in the step's mean: usually its samples. 0 adds nothing. */
  const uint8_t* absent; /* For each tensor, whether it has no gradient. Null if all have one. */
  const paceline_optimizer* groups; /* This step's hyperparameters. Null for the declared ones. */
} paceline_outcome;

/* Why this thread's last call failed. */
PACELINE_API const char* paceline_error(void);

PACELINE_API int paceline_connect(paceline_trainer** trainer);
PACELINE_API const paceline_job* paceline_get_job(const paceline_trainer* trainer);

/* Fills `offsets` with the place of each tensor in a task's `weights` and `output`, in floats. */
PACELINE_API int paceline_declare(paceline_trainer* trainer,
                                  const paceline_declaration* declaration, uint64_t* offsets);

/* Waits for the next task. */
PACELINE_API int paceline_next(paceline_trainer* trainer, paceline_task* task);

/* Reports a number with the current task: "loss" for the ledger, or one of the chief's results. */
PACELINE_API int paceline_log(paceline_trainer* trainer, const char* name, double value);

/* Hands the task back. Only PACELINE_COMPUTE needs an outcome. */
PACELINE_API int paceline_complete(paceline_trainer* trainer, const paceline_outcome* outcome);

/* Says why the trainer is about to exit with an error. */
PACELINE_API int paceline_fail(paceline_trainer* trainer, const char* message);

PACELINE_API void paceline_close(paceline_trainer* trainer);

#ifdef __cplusplus
}
#endif

#endif /* PACELINE_H_ */
