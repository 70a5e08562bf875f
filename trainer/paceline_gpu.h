/* libpaceline on a GPU. docs/gpus.md tells the story.
 *
 * The trainer keeps a copy of the weights on its device, and hands its gradients over there. They
 * leave it only if servers or the worker have to have them. Each `stream` is a cudaStream_t: what a
 * call does with the device's memory comes after all that is on it, and before all that follows.
 *
 * If the model is resident, every trainer keeps the optimizer, and three tasks differ.
 *
 * PACELINE_LOAD comes before any of its work counts. It takes the resident parameters from
 * `weights`, where other tasks find only old values of them, and the optimizer's state from `data`,
 * which is empty before the first update.
 *
 * PACELINE_APPLY has no `output`. The gradient is the mean on the device, which it first multiplies
 * by `scale`, and then limits to `clip_grad_value`.
 *
 * PACELINE_SAVE also writes the resident parameters to `output`. But if it has `data`, a share will
 * do, and may arrive later: see paceline_gpu_save_later(). */
#ifndef PACELINE_GPU_H_
#define PACELINE_GPU_H_

#include "paceline.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Loads the device library, and opens that CUDA device. Call it before paceline_declare(), which
 * may then be `resident`. */
PACELINE_API int paceline_gpu_open(paceline_trainer* trainer, int ordinal);

/* Optional, before paceline_declare(). `release` is to free the device's memory that the program
 * only caches. It is called, on any thread, before NCCL connects and when an allocation fails. */
PACELINE_API int paceline_gpu_on_shortage(paceline_trainer* trainer, void (*release)(void* context),
                                          void* context);

/* Copies through pinned memory. Each is done with the host's memory when it returns, but for a
 * micro-batch's `weights`, which the device may go on reading until that is completed. Those that
 * are not yet in set out as they arrive, and the call returns when the last has. */
PACELINE_API int paceline_gpu_upload(paceline_trainer* trainer, void* device, const void* host,
                                     uint64_t bytes, void* stream);
PACELINE_API int paceline_gpu_download(paceline_trainer* trainer, void* host, const void* device,
                                       uint64_t bytes, void* stream);

/* Takes these as the micro-batch's gradients, in place of a write to `output`, and does not wait.
 * Unless they are resident they set out for the worker at once, and are offered if that helps, so
 * call it as the backward pass finishes each bucket. A tensor may be given again, and the last
 * counts: that costs a second copy only if a bit has changed. paceline_complete() waits for all. */
PACELINE_API int paceline_gpu_pack(paceline_trainer* trainer,
                                   const paceline_gpu_gradient* gradients, uint32_t count,
                                   void* stream);

/* Optional, for a resident model: the weight that the micro-batch's outcome is going to have. Its
 * step's all-reduce may then begin at once, and take each bucket as it is packed, so call both
 * during the backward pass if the task has `offer`. From this call on, the mean may be written. If
 * the weight or a gradient turns out otherwise, the all-reduce is done again. */
PACELINE_API int paceline_gpu_weigh(paceline_trainer* trainer, double weight);

/* For a resident model, before its first task: where each step's mean gradient is to be left, as a
 * flat array on the device. It is written within paceline_next(), after all that is then on
 * `stream`, and must be left alone until that step's PACELINE_APPLY. */
PACELINE_API int paceline_gpu_set_mean(paceline_trainer* trainer, float* mean, void* stream);

/* Optional, before the first micro-batch, and in all of a job's trainers or none. These arrays are
 * on the device. `weights` has a place for each micro-batch of a step, and `squares` one for each
 * tensor and for each 4,096 floats. `slots` has so many bytes for each micro-batch, where a program
 * may leave what its own have made of the model's buffers. */
PACELINE_API int paceline_gpu_allow_previews(paceline_trainer* trainer, float* weights,
                                             double* squares, void* slots, uint64_t slot_bytes);
/* Once the micro-batch is packed for good, if its `next_step` is the next: lets the program go on
 * with the step's mean before the step is committed. It waits for the other ranks to begin their
 * last backward pass, but hardly longer than the device is busy, and says whether it has `given`
 * the preview.
 *
 * If so, what follows on `stream` finds the mean, and every micro-batch's weight and slot. The
 * mean's squares add up to what has been written of `squares`. All that is to be left as it is, and
 * may be wrong. It was right if the step's PACELINE_APPLY has `previewed`. */
PACELINE_API int paceline_gpu_preview(paceline_trainer* trainer, uint8_t* given, void* stream);

/* For a checkpoint, every worker asks one trainer for a share. That PACELINE_SAVE has a byte of
 * `data` for each tensor, and then one for all state that goes with no tensor. The share is
 * records, in the room of paceline_reserve(): first the weights of each wanted tensor, in order,
 * which are empty if it is wanted only if changed and has its initial value; then its state. The
 * state of all shares, in order, is what a PACELINE_LOAD gets. A trainer that is asked for a share
 * may save everything instead. If some do not, that has to be records too, and the worker then
 * takes its share by the tensor of each PACELINE_STORAGE, and all other records for the rest. */
enum { PACELINE_UNWANTED, PACELINE_WANTED, PACELINE_WANTED_IF_CHANGED };
enum { PACELINE_STORAGE = 1004 };

/* As paceline_gpu_download(), to that room, but it is done after the task. The device's memory must
 * stay as it is until paceline_gpu_saving() says otherwise, so it is usually a copy. */
PACELINE_API int paceline_gpu_download_later(paceline_trainer* trainer, void* host,
                                             const void* device, uint64_t bytes);
/* The share is so many bytes of the room. Complete the task without data. Those downloads then
 * follow all that is now on `stream`, on a stream and a thread of their own. */
PACELINE_API int paceline_gpu_save_later(paceline_trainer* trainer, uint64_t bytes, void* stream);
/* Whether they are still under way. If `wait`, they are not when it returns. */
PACELINE_API int paceline_gpu_saving(paceline_trainer* trainer, uint8_t wait, uint8_t* saving);

/* As paceline_gather() and paceline_scatter(). The ids are on the host and the rows on the device,
 * and each distinct row crosses between them once. So a call's own repeats are added up first. */
PACELINE_API int paceline_gpu_gather(paceline_trainer* trainer, const paceline_ids* ids,
                                     float* rows, void* stream);
PACELINE_API int paceline_gpu_scatter(paceline_trainer* trainer, const paceline_ids* ids,
                                      const float* gradients, void* stream);

#ifdef __cplusplus
}
#endif

#endif /* PACELINE_GPU_H_ */
