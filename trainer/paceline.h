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
 * A program that decides its steps as it goes declares none, and announces each stage in turn. Its
 * exit with status 0 between two stages ends the job, if it is the chief:
 *
 *   paceline_begin(trainer, &stage);
 *   while (paceline_next(trainer, &task), task.kind != PACELINE_PROCEED) {
 *     ...
 *     paceline_complete(trainer, &outcome);
 *   }
 *
 * Functions that return int return 0, or -1 with the cause in paceline_error(). One thread at a
 * time may use a trainer. A trainer that cannot go on because of the user's input calls
 * paceline_fail() and exits with status 2, and is then not started again.
 *
 * Structs may grow. Initialize every struct that you pass, as with `= {0}` or designated
 * initializers, except the task that paceline_next() fills. This header tells the library the sizes
 * that your program was compiled with: see paceline_sizes. */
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
  uint32_t micro_batches;
  uint64_t declared;   /* The job had begun when this trainer started, so its model is settled. */
  uint64_t replicated; /* As in that declaration. */
  uint64_t id;         /* A random number, which the job keeps through every restart. */
} paceline_job;

enum {
  PACELINE_SGD,
  PACELINE_ADAM,
  PACELINE_ADAMW,
  PACELINE_ADAGRAD,
  PACELINE_RMSPROP,
  /* The trainer's own, for dense parameters that are all-reduced: see PACELINE_APPLY. */
  PACELINE_OWN
};

/* One parameter group's optimizer. Fields are named and meant as in torch.optim. */
typedef struct {
  uint32_t algorithm;
  uint8_t nesterov, amsgrad, centered, maximize;
  double lr, weight_decay, momentum, dampening, beta1, beta2, eps, alpha, lr_decay,
      initial_accumulator_value;
  const char* options; /* Of PACELINE_OWN, as text that all trainers agree on. May be null. */
} paceline_optimizer;

enum {
  PACELINE_PARAMETER, /* Trained. It may be PACELINE_BF16 or PACELINE_F16, but only in the model's
                       * file: a task's weights and gradients have every parameter as 32-bit floats.
                       */
  PACELINE_CONSTANT,  /* Keeps its initial value. */
  /* In place of a gradient, each micro-batch writes its new value. Floats are averaged by weight,
   * and other types take the first micro-batch's. A skipped step changes none. */
  PACELINE_BUFFER,
  /* A trained matrix of floats whose rows move one by one: see paceline_gather(). Only the rows
   * that have a gradient are updated, by SGD without momentum, Adagrad, or Adam as in PyTorch's
   * SparseAdam, and with no weight decay. It is in the arrays of PACELINE_INITIALIZE alone. */
  PACELINE_TABLE,
  /* A table of shape [0, width] over all 64-bit ids, whose rows are made by their first update. */
  PACELINE_KEYED_TABLE
};

enum {
  PACELINE_F32,
  PACELINE_F64,
  PACELINE_F16,
  PACELINE_BF16,
  PACELINE_I64,
  PACELINE_I32,
  PACELINE_I16,
  PACELINE_I8,
  PACELINE_U8,
  PACELINE_BOOL,
  PACELINE_C64
};

enum { PACELINE_MEAN, PACELINE_MIN, PACELINE_MAX };

/* A row-major tensor. */
typedef struct {
  const char* name;
  const uint64_t* shape;
  uint32_t rank;
  uint32_t group; /* Its optimizer, as an index into the declaration's groups. */
  uint32_t kind, dtype;
  const char* const* aliases; /* Its other names in the model's file. */
  uint32_t alias_count;
  uint8_t hidden; /* Left out of that file. */

  /* Of a keyed table. */
  float deviation;      /* The standard deviation of a row's first values. */
  uint32_t admit_after; /* An id gets its row in the n-th step that has a gradient for it. */
  uint64_t evict_after; /* An id without a gradient for this many steps is forgotten. 0: never. */

  uint8_t
      shared; /* Of a buffer, in the modes async and easgd: trainers take each other's values. */
  uint64_t merge; /* Of a buffer of floats: what a step makes of its micro-batches' values. */
  /* Of a parameter that is `absent` at first. Until it has a gradient, it costs as little as a
   * constant: no traffic, no optimizer state, and no room in checkpoints after the first. */
  uint64_t frozen;
} paceline_tensor;

/* What every trainer of a job must agree on. */
typedef struct {
  const paceline_tensor* tensors;
  const paceline_optimizer* groups;
  uint32_t tensor_count, group_count;
  double clip_grad_norm, clip_grad_value; /* Of a whole step's gradient; 0 for none. */
  uint64_t data_size, batch_size, steps;  /* All 0 in a program that announces stages. */
  uint8_t shuffle, drop_last;
  /* A write to the weights is no crash: see paceline_find_write(). A micro-batch may then begin
   * before the last are in. Reading one waits for it: see paceline_await_weights(). */
  uint8_t catch_writes;
  /* The parameters of PACELINE_OWN groups stay on the trainers' GPUs: see paceline_gpu.h. */
  uint8_t resident;
  /* Every trainer has weights of its own, and follows every step: see "Replicas", below. */
  uint64_t replicated;
  /* It writes each gradient whole, so an `output` that is seldom needed may lose its content. */
  uint64_t rewrites_outputs;
} paceline_declaration;

enum { PACELINE_LOOP, PACELINE_CALL };

/* Every trainer of a job must announce the same ones. A call needs only `kind` and `step`. */
typedef struct {
  uint32_t kind;
  uint64_t step; /* The steps before it. */
  uint64_t steps, data_size, batch_size;
  uint64_t epoch, batch; /* Where its first step is, each from 0. */
  uint8_t shuffle, drop_last;
  uint64_t sampled;  /* The program chooses the loop's samples: see the outcome's `samples`. */
  uint64_t shared;   /* Every trainer gets the call's PACELINE_ONCE, and the first result counts. */
  uint64_t by_chief; /* Since its last loop, the program has done work that is the chief's alone. */
  /* A replica's `sampled` loop with a `data_size` of 0 is over a stream. Its `steps` may be epochs.
   */
  uint64_t counts_epochs;
} paceline_stage;

enum {
  /* Write the job's initial weights to `output`. Its optimizer state may follow: see `updates`. */
  PACELINE_INITIALIZE,
  PACELINE_COMPUTE, /* Write the gradient of the mean loss over `samples` to `output`. */
  PACELINE_FINISH,  /* `weights` are final. Log results if `chief`, complete, and exit with 0. */
  PACELINE_ONCE,    /* Make the stage's call for all trainers, and complete with its result. */
  PACELINE_PROCEED, /* The stage is over, and `data` is a call's result. Do not complete this. */

  /* With PACELINE_OWN, each worker's first trainer keeps the optimizer, or every trainer if they
   * take steps of their own. It gets these at any time that it asks for a task. */

  /* Make `step` for those groups. `output` holds the weights, to be updated in place, and from
   * `floats` on the step's clipped gradient. `data` is each group's options, each ended by a NUL.
   */
  PACELINE_APPLY,
  PACELINE_SAVE, /* Complete with the optimizer's state as `data`, of any size but 0. */
  PACELINE_LOAD, /* Take `data`, from some trainer's PACELINE_SAVE, as the optimizer's state. */
  /* For a replica: complete with a line for each part of its state, "<checksum> <name>\n". */
  PACELINE_CHECKSUM = 10
};

/* Replicas. They announce stages, in the mode sync, and clip for themselves. A step of the job is
 * one pass over micro-batches, and their program may make several in a step of its own.
 *
 * - A replica's first task is PACELINE_LOAD, with the weights and, unless the job has just begun,
 *   what some replica has saved. It is then waved through the stages that are over.
 * - A pass has all `micro_batches`, whose samples the program chooses.
 * - After each pass every replica gets PACELINE_APPLY. `output` holds the weights with the merged
 *   buffers, and then as many floats of the mean gradient. `data` has what each micro-batch has
 *   `gathered`, each after its length in 8 bytes. The outcome says what comes `next`.
 * - Before a step of its own, and at a loop's end, it may get PACELINE_SAVE, which also has it
 *   write its weights to `output`, and PACELINE_CHECKSUM. It names as `absent` the frozen ones and
 *   the constants that it has not had to write.
 * - The job holds the parameters that are not in PACELINE_OWN groups, which must be declared first.
 *   They and the tables change only by paceline_update(), and `output` has no gradient for them.
 *   Under `strategy: ps` it begins with the tensor after those.
 * - Where workers hold any, they make a call of paceline_update() once all replicas have come to
 *   it, and a replica must make at least one in each PACELINE_APPLY.
 * - If the spec states stateCopies, workers share out the state of PACELINE_OWN parameters too. A
 *   replica then makes three calls for a step. After an empty one it steps the tensors that are not
 *   paceline_foreign(). The next names all that any replica has stepped, and is amended with its
 *   own new weights. After it, `weights` has the others'. An empty one follows before the task
 * ends. What it saves is then one record, of PACELINE_NO_TENSOR, and it deposits all its states
 * first.
 *
 * Records. Each is a head of 64 bytes, then its data, padded to a multiple of 64. A head begins
 * with four uint64_t: the tensor, the array, the tensor's count of updates, and the size of the
 * data. The array is 0 for weights, from 1 for the state of a job's optimizer, or one of these.
 * State without data is zeros. */
enum { PACELINE_OWN_STATE = 1001, PACELINE_GRADIENT = 1003 };
#define PACELINE_NO_TENSOR 0xffffffffU

enum {
  PACELINE_NEXT_PASS,
  PACELINE_NEXT_STEP,
  /* With `data` for the loop's PACELINE_PROCEED. It may also answer a step's first micro-batch. */
  PACELINE_NEXT_LOOP_END
};

/* Pointers are valid until the next task. A trainer's steps never go backwards, except that
 * PACELINE_SAVE and PACELINE_LOAD have none, and that in the mode diloco it may go through a
 * round's local steps once for each of several micro-batch numbers. */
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
  uint64_t floats; /* The length of the weights, and of each array of state after them. */
  /* What this micro-batch number carries from its last step, or a call's result. */
  const char* data;
  uint64_t data_bytes;
  const uint8_t* absent; /* Of PACELINE_APPLY: for each tensor, whether it has no gradient. */
  uint8_t offer;         /* This gradient has a network to cross, so paceline_offer() will help. */
  /* The step that `samples` and `seed` are of. It is `step`, except that in the modes async and
   * easgd it may be an earlier one that has been handed out again. */
  uint64_t batch;
  uint8_t profile; /* Its step is being traced, so paceline_trace() will be heard. */
  float scale; /* Of PACELINE_APPLY, for a resident model: takes the mean to the clipping norm. */
  double grad_norm; /* Of PACELINE_APPLY, for a replica: the mean's exact norm, or infinity. */
  /* This micro-batch is computed twice, so the outcome's `loaded` and what follows will be heard.
   */
  uint64_t checked;
  /* A copy of the weights that was made for this trainer's last micro-batch will do for this one.
   * The same `step` does not show that, since the last may have lost its weights halfway. */
  uint64_t same_weights;
  /* On a GPU: the micro-batch that is likely to follow this one, unless `next_step` is 0. A program
   * may queue its first kernels before it completes this one, if it can drop them. */
  uint64_t next_step, next_micro_batch;
  uint64_t previewed; /* Of PACELINE_APPLY: its mean is the one from paceline_gpu_preview(). */
} paceline_task;

typedef struct {
  double weight; /* Of this gradient in the step's mean: usually its samples. 0 adds nothing. */
  const uint8_t* absent; /* For each tensor, whether it has no gradient. Null if all have one. */
  const paceline_optimizer* groups; /* This step's hyperparameters. Null for the declared ones. */
  const char* data; /* To carry to the next step, up to 16 MiB; or a call's result, up to 1 MiB. */
  uint64_t data_bytes;
  /* With initial weights, unless null: how often each tensor has been updated. The optimizer's
   * arrays then follow the weights, those that it has of: SGD's momentum; Adam's two moments and
   * their maximum; Adagrad's sum; RMSprop's mean square, mean and momentum. */
  const uint64_t* updates;
  uint8_t retract;  /* Something that was offered has changed since. */
  uint64_t samples; /* Of the whole step, for the ledger, if the program chooses them. */
  /* Of a replica. A pass may gather up to 16 MiB, in equal shares for its micro-batches. */
  const char* gathered;
  uint64_t gathered_bytes;
  uint64_t next;

  uint64_t check; /* Has this micro-batch checked before it counts, though the task did not ask. */
  /* The rest helps to explain a check that fails. Each may be 0 or null. */
  uint64_t loaded;          /* A checksum of the samples as they were loaded. */
  const char* sample_names; /* Such as "samples 7, 3 and 12". */
  const char* changed;      /* What the micro-batch has changed in this trainer, as of a cache. */
  const char* platform;     /* What decides its rounding, beside the processor: libraries, a GPU. */
  uint64_t deterministic;   /* Its GPU kernels give the same bits every time. */
} paceline_outcome;

/* Ids of one table's rows, in any order and with any repeats. */
typedef struct {
  uint32_t table; /* As an index into the declaration's tensors. */
  const int64_t* ids;
  uint64_t count;
} paceline_ids;

typedef struct {
  const char *name, *value;
} paceline_detail;

/* Something that a task spent time on. Spans of one track must nest or lie apart. */
typedef struct {
  const char* name;
  const char* category; /* `paceline profile` ranks "operator" and "kernel". May be null. */
  const char* track;    /* The name of its row in the timeline, such as a thread's. May be null. */
  uint64_t begin, end;  /* In nanoseconds since the Unix epoch, as by CLOCK_REALTIME. */
  const paceline_detail* details;
  uint32_t detail_count;
} paceline_span;

/* What paceline_look_ahead() fills. `samples` and `sample_seeds` need room for the batch size. */
typedef struct {
  uint64_t seed, epoch, sample_count;
  uint64_t* samples;
  uint64_t* sample_seeds; /* For what is drawn while each is loaded. */
} paceline_preview;

/* For paceline_gpu_pack(), in paceline_gpu.h. */
typedef struct {
  uint32_t tensor;  /* A parameter, as an index into the declaration's tensors. */
  uint32_t dtype;   /* PACELINE_F32, PACELINE_F16 or PACELINE_BF16. */
  const void* data; /* Contiguous, on the device. */
} paceline_gpu_gradient;

/* The size of each struct in a program. The library steps through the program's arrays by these
 * sizes, and neither reads nor writes beyond them. A field that only one side has is zero to the
 * other. A call fails if the program has set a field that the library lacks.
 *
 * The functions whose names end in _sized take it. C and C++ call their inline wrappers. A binding
 * for another language, or a program that uses dlsym(), calls them itself.
 *
 * To grow a struct, append a field of 8 bytes (uint64_t, int64_t, double or a pointer) whose zero
 * means what the struct meant without it. A smaller field could lie in padding, which sizeof does
 * not reveal and programs need not clear. Never move, remove or retype a field. A new struct gets a
 * size at the end of this one. */
typedef struct {
  uint64_t sizes; /* sizeof(paceline_sizes) */
  uint64_t job, optimizer, tensor, declaration, stage, task, outcome, ids, detail, span, preview,
      gpu_gradient;
} paceline_sizes;

/* NOLINTNEXTLINE(modernize-redundant-void-arg): C needs it. */
static __inline__ const paceline_sizes* paceline_header_sizes(void) {
  static const paceline_sizes kSizes = {
      sizeof(paceline_sizes),       sizeof(paceline_job),         sizeof(paceline_optimizer),
      sizeof(paceline_tensor),      sizeof(paceline_declaration), sizeof(paceline_stage),
      sizeof(paceline_task),        sizeof(paceline_outcome),     sizeof(paceline_ids),
      sizeof(paceline_detail),      sizeof(paceline_span),        sizeof(paceline_preview),
      sizeof(paceline_gpu_gradient)};
  return &kSizes;
}

/* Why this thread's last call failed. */
PACELINE_API const char* paceline_error(void);

/* The sizes hold for every later call with this trainer. */
PACELINE_API int paceline_connect_sized(paceline_trainer** trainer, const paceline_sizes* sizes);
static __inline__ int paceline_connect(paceline_trainer** trainer) {
  return paceline_connect_sized(trainer, paceline_header_sizes());
}

PACELINE_API const paceline_job* paceline_get_job(const paceline_trainer* trainer);

/* Before paceline_declare(): has the job checksum a file that decides what this trainer computes.
 * If it is `fixed`, as data should be, a trainer whose file differs is refused. Otherwise a change
 * is recorded, and only a finished job refuses it. The program's own file is added already. */
PACELINE_API int paceline_add_source(paceline_trainer* trainer, const char* name, const char* path,
                                     uint8_t fixed);

/* Fills `offsets` with the place of each tensor in a task's `weights` and `output`, in floats. */
PACELINE_API int paceline_declare(paceline_trainer* trainer,
                                  const paceline_declaration* declaration, uint64_t* offsets);

PACELINE_API int paceline_begin(paceline_trainer* trainer, const paceline_stage* stage);

/* Waits for the next task. */
PACELINE_API int paceline_next(paceline_trainer* trainer, paceline_task* task);

/* Says that the task's samples are in hand. Its time until then counts as `data` in metrics and
 * traces, and not as `compute`. Only a task's first call counts. */
PACELINE_API int paceline_loaded(paceline_trainer* trainer);
/* So much more of the task's time counts as `data`, since it went on the next one's samples. */
PACELINE_API int paceline_loaded_next(paceline_trainer* trainer, uint64_t nanoseconds);

/* Says that this task's loss is scaled, by a factor that the trainer will lower if the gradient
 * overflows. Such a step does not count towards maxSkippedSteps. */
PACELINE_API int paceline_rescaling(paceline_trainer* trainer);

/* Writes each id's row to `rows`, and makes none. It may be called from the first task after
 * PACELINE_INITIALIZE on, between stages too. A task keeps up to 64 MiB of rows, and fetches those
 * once. An id that is out of range fails the call, which names the table and the id. */
PACELINE_API int paceline_gather(paceline_trainer* trainer, const paceline_ids* ids, float* rows);

/* Fetches, in one round trip for all tables, what this task's paceline_gather() is expected to
 * need. It passes over ids that are out of range, or past the first 2^20 ids or 64 MiB of rows. */
PACELINE_API int paceline_prefetch(paceline_trainer* trainer, const paceline_ids* lists,
                                   uint32_t list_count);

/* Adds a row for each id to this micro-batch's gradient of the table. */
PACELINE_API int paceline_scatter(paceline_trainer* trainer, const paceline_ids* ids,
                                  const float* gradients);

/* Says that these floats of `output` are final, so that they can travel while the rest is computed.
 * A task's offers must not overlap. */
PACELINE_API int paceline_offer(paceline_trainer* trainer, uint64_t begin, uint64_t end);

/* With `catch_writes`: waits until all the task's weights are in. A system call cannot wait as
 * other code does, and until then fails with EFAULT if it is given one that is not. */
PACELINE_API int paceline_await_weights(paceline_trainer* trainer);

/* Before a task's first offer: the weight that its outcome is going to have, unless that is its
 * `sample_count`. Offers are summed by it at once. If it turns out otherwise, they are summed
 * again. */
PACELINE_API int paceline_weigh(paceline_trainer* trainer, double weight);

/* Reports a number: "loss" for the ledger, or at the end or between stages, a chief's result. */
PACELINE_API int paceline_log(paceline_trainer* trainer, const char* name, double value);

/* Adds spans, of up to 1 MiB of text each, to this trainer's trace of the step. It does nothing
 * unless the task has `profile` set. */
PACELINE_API int paceline_trace(paceline_trainer* trainer, const paceline_span* spans,
                                uint64_t span_count);

/* For a replica: has the job's own optimizers update the tensors that are `stepped`, on the last
 * pass's gradient times `scale`, kept within `limit` unless that is 0. On return the tables and
 * those tensors' `weights` are new. All replicas must make the same calls. On servers they may step
 * no tensor twice in a pass. Null for `groups` and `stepped` only brings `weights` up to date. */
PACELINE_API int paceline_update(paceline_trainer* trainer, const paceline_optimizer* groups,
                                 const uint8_t* stepped, float scale, float limit);

/* Has the next paceline_update() first give workers the records in the room of paceline_reserve():
 * whatever the program has changed of weights, gradients and state that they hold. */
PACELINE_API int paceline_amend(paceline_trainer* trainer, uint64_t bytes);

/* Undoes all writes to `weights`, which follow the job's again, and are watched for the next. */
PACELINE_API int paceline_forget_writes(paceline_trainer* trainer);

/* The mean gradient of the parameters that workers hold, laid out as `weights`. It can be had until
 * the first call of the step after `step`, and is valid until the next call, read or task. */
PACELINE_API int paceline_read_gradient(paceline_trainer* trainer, uint64_t step,
                                        const float** mean);

/* After paceline_update(): for each tensor, whether only other workers hold its PACELINE_OWN state.
 */
PACELINE_API const uint8_t* paceline_foreign(const paceline_trainer* trainer);

/* Gives the worker the PACELINE_OWN_STATE records in the room of paceline_reserve(). They are of
 * the state as the last step left it, so deposit it before anything else changes it. */
PACELINE_API int paceline_deposit(paceline_trainer* trainer, uint64_t bytes);

/* `deposit` is called from within any function that waits for the worker, with a flag for each
 * tensor. It is to call paceline_deposit() for those, and return 0. */
PACELINE_API int paceline_on_wanted(paceline_trainer* trainer,
                                    int (*deposit)(void* context, const uint8_t* wanted),
                                    void* context);

/* The deposited records of the `wanted` tensors, from wherever they are. They are valid until the
 * next call, read or task. */
PACELINE_API int paceline_read_own_states(paceline_trainer* trainer, const uint8_t* wanted,
                                          const char** records, uint64_t* bytes);

/* For work that trainers share out among themselves. Publishes `data`, of up to 16 MiB, unless it
 * is empty. `found` is then what others have published on that topic since the last call, each
 * after its length in 8 bytes, and valid until the next call. Anything may be lost. */
PACELINE_API int paceline_share(paceline_trainer* trainer, uint64_t topic, const char* data,
                                uint64_t bytes, const char** found, uint64_t* found_bytes);

/* In a call or between stages, and for a replica at any time: copies an array of the optimizer's
 * state, counted from 1 and laid out as `weights`, to `out`, and how often each tensor has been
 * updated to `updates`. */
PACELINE_API int paceline_read_state(paceline_trainer* trainer, uint32_t array, float* out,
                                     uint64_t* updates);

/* For a chief that is about to exit: the job's model is to have these weights, and not the last
 * step's. They are laid out as a task's. The model must have no tables. */
PACELINE_API int paceline_set_final_weights(paceline_trainer* trainer, const float* weights);

/* Maps `array` again, which is the `weights` of a task, or the `output` of a PACELINE_COMPUTE. The
 * trainer may write to the copy, which lasts until it disconnects. A page takes memory only once it
 * is written, and until then follows the original. */
PACELINE_API int paceline_copy_on_write(paceline_trainer* trainer, const float* array,
                                        float** copy);

/* Room for so many bytes of records, or of the `data` of PACELINE_SAVE, which is then not copied.
 */
PACELINE_API int paceline_reserve(paceline_trainer* trainer, uint64_t bytes, char** room);

/* Hands the task back. Only PACELINE_COMPUTE needs an outcome. */
PACELINE_API int paceline_complete(paceline_trainer* trainer, const paceline_outcome* outcome);

/* Where the weights were first written to, in floats, or -1. That changed only this trainer's copy,
 * which no longer follows the job's. */
PACELINE_API int64_t paceline_find_write(const paceline_trainer* trainer);

/* Adds a line to the job's warnings. */
PACELINE_API int paceline_warn(paceline_trainer* trainer, const char* message);

/* Says why the trainer is about to exit with an error. */
PACELINE_API int paceline_fail(paceline_trainer* trainer, const char* message);

PACELINE_API void paceline_close(paceline_trainer* trainer);

/* What a task for this micro-batch of a loop will hold, so that its data can be loaded ahead. It
 * needs no trainer. */
PACELINE_API int paceline_look_ahead_sized(const paceline_job* job, const paceline_stage* loop,
                                           uint64_t step, uint32_t micro_batch,
                                           paceline_preview* preview, const paceline_sizes* sizes);
static __inline__ int paceline_look_ahead(const paceline_job* job, const paceline_stage* loop,
                                          uint64_t step, uint32_t micro_batch,
                                          paceline_preview* preview) {
  return paceline_look_ahead_sized(job, loop, step, micro_batch, preview, paceline_header_sizes());
}

/* What a keyed table holds for ids that have no row. It needs no trainer. */
PACELINE_API int paceline_first_rows_sized(uint64_t seed, const paceline_tensor* table,
                                           const int64_t* ids, uint64_t count, float* rows,
                                           const paceline_sizes* sizes);
static __inline__ int paceline_first_rows(uint64_t seed, const paceline_tensor* table,
                                          const int64_t* ids, uint64_t count, float* rows) {
  return paceline_first_rows_sized(seed, table, ids, count, rows, paceline_header_sizes());
}

/* Makes the `update`-th update of `count` weights, counted from 1, with the kernels and so the bits
 * of the job's own optimizers. `state` has the arrays that an outcome's `updates` lists. It needs
 * no trainer. */
PACELINE_API int paceline_optimize_sized(const paceline_optimizer* optimizer, uint64_t update,
                                         uint64_t count, const float* gradient, float* weights,
                                         float* const* state, const paceline_sizes* sizes);
static __inline__ int paceline_optimize(const paceline_optimizer* optimizer, uint64_t update,
                                        uint64_t count, const float* gradient, float* weights,
                                        float* const* state) {
  return paceline_optimize_sized(optimizer, update, count, gradient, weights, state,
                                 paceline_header_sizes());
}

/* Copies floats past the cache, which is quicker for a gradient that is larger than it. */
PACELINE_API int paceline_stream(const float* from, uint64_t count, float* to);

#ifdef __cplusplus
}
#endif

#endif /* PACELINE_H_ */
