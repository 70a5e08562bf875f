// One trainer's part in summing a step's gradients, which lie on several devices, into the same
// mean on each. It knows only a Device and a Transport, so NCCL and sockets run the very same code.
//
// The worker asks for a reduction only once every micro-batch is finished. To hide it behind the
// backward pass, ranks that were dealt the same micro-batches twice in a row *forecast* a third
// time, and reduce *early*: they tell each other their weights, and then sum each bucket as soon as
// it is ready. If the worker then asks for just that, the mean is there already. If not, it is made
// again, so a wrong forecast costs time and never a bit. A caller that can take its work back may
// *preview* that mean: queue kernels behind the reduction, before it is over or has been asked for.
//
// One thread calls it. Each group's communicator has another.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/base/types.h"
#include "trainer/device/collective/communicator.h"
#include "trainer/device/collective/ready_buckets.h"
#include "trainer/device/collective/reduction.h"
#include "trainer/device/collective/tables.h"
#include "trainer/device/collective/workspace.h"
#include "trainer/device/device.h"

namespace paceline::device {

class Collective {
 public:
  // `tensors` are where each declared tensor lies in the flat arrays: empty unless it is summed
  // here.
  Collective(Device& device, std::span<const Range> tensors);

  // For rank 0, before a group's first reduction.
  std::string MakeAddress() { return device_.MakeAddress(); }

  // Leaves in `out`, which may be the first of `gradients`, the weighted sum of a subtree, of which
  // `shares` and `gradients` have each micro-batch. All work on them must be over, and is on
  // return.
  void Fold(std::span<const Reduction::Share> shares, std::span<const float* const> gradients,
            float* out);

  // What the next reduction is likely to be, apart from its weights. Null unless it may yet start
  // early.
  [[nodiscard]] const Reduction* forecast() const;
  // `expected` is the forecast with this rank's own weights. All its gradients are finished but for
  // `last`, and stay in place until Reduce() or CallOff(). The mean is written after all that is
  // now on `stream`. The communicator's thread asks `is_wanted` every millisecond or so.
  void StartEarly(Reduction expected, uint32_t last, Operands operands, Stream stream,
                  std::function<bool()> is_wanted);
  // Null unless an early reduction has been started, and neither asked for nor called off.
  [[nodiscard]] ReadyBuckets* early() { return early_.valid() ? &*ready_ : nullptr; }
  // Once, for an early reduction that has arrays for it and whose buckets are finished. Waits until
  // all of that is queued, but for peers only while `is_patient`. If it returns true, what follows
  // on `stream` finds the mean and those arrays, which are right if Reduce() then says `previewed`.
  bool Preview(Stream stream, const std::function<bool()>& is_patient);
  // Gives up the group. The device is then through with all operands.
  void CallOff();

  // The gradients are read, and the mean written, after all that is now on `stream`. It returns
  // when that is over, or has been aborted: by a failed link, the timeout, or `goes_on`, which it
  // asks every millisecond or so. It throws for what another group would not mend, such as a lack
  // of memory.
  Reduced Reduce(const Reduction& reduction, Operands operands, Stream stream,
                 const std::function<bool()>& goes_on);

 private:
  void Join(const Reduction& reduction);
  Reduced Attempt(const Reduction& reduction, Operands operands, Stream stream,
                  const std::function<bool()>& goes_on);

  Device& device_;
  Workspace workspace_;
  const Stream fold_stream_;
  const std::unique_ptr<Event> folded_;
  Tables fold_tables_;

  // Of the present group.
  std::optional<ReadyBuckets> ready_;
  Reduction last_;
  bool has_forecast_ = false;
  std::future<Communicator::Early> early_;
  std::promise<void> preview_promise_;
  std::future<void> preview_;  // Until it is taken.
  kernels::gpu::Squares previewed_squares_;
  std::unique_ptr<Communicator> communicator_;  // Last, since its thread uses the rest.
};

}  // namespace paceline::device
