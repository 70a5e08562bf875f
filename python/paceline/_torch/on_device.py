"""The exchanges of a trainer whose model is on a GPU."""

from collections.abc import Callable

import torch

from paceline._core import cuda
from paceline._core.library import TaskKind
from paceline._core.memory import FLOAT_BYTES, bytes_at
from paceline._core.trainer import LaunchedTrainer, Outcome, Task
from paceline._torch.archive import on_heap
from paceline._torch.backup import Backup
from paceline._torch.buffer_forecast import BufferForecast
from paceline._torch.device_saves import DeviceSaves, Share
from paceline._torch.early_update import EarlyUpdate
from paceline._torch.groups import Groups
from paceline._torch.inventory import Entry
from paceline._torch.mirror import Mirror
from paceline._torch.own_optimizers import pointed_at
from paceline._torch.parts import Parts
from paceline._torch.transfer import DeviceTransfer
from paceline._torch.views import Buffers, DeviceBuffers
from paceline._torch.with_worker import WithWorker


class OnDevice(WithWorker):
    """Parameters are views of a mirror, and the device library takes their gradients."""

    def __init__(
        self,
        trainer: LaunchedTrainer,
        parts: Parts,
        entries: list[Entry],
        groups: Groups,
        device: torch.device,
    ) -> None:
        transfer = DeviceTransfer(trainer, device, resident=groups.resident)
        self._device, self._gpu, self.ahead = device, transfer.gpu, transfer.ahead
        super().__init__(trainer, parts, entries, groups, device, transfer)
        self._mirror: Mirror
        self._means: list[torch.Tensor] = []  # Each parameter's part of a step's gradient.

    def finish(self, task: Task, outcome: Outcome) -> None:
        self.ahead.catch_up()
        self._mirror.compare()
        outcome.deferred.append(self._mirror.check_compared)
        super().finish(task, outcome)

    def _attach(self, task: Task) -> list[torch.Tensor]:
        weights, count = bytes_at(task.weights, task.floats), len(self._shared)
        entries, bounds = self._arrays.entries, self._bounds
        self._mirror = Mirror(self._gpu, self._device, self._arrays, bounds[: count + 1])
        self._mirror.upload(weights)
        self._mirror.seal()
        # The modules' buffers come first, and then the scaler's record, which is for the host.
        end = count + sum(bool(entry.homes) for entry in entries)
        self._on_device = DeviceBuffers(
            entries[count:end], bounds[count : end + 1], weights, self._gpu, self._device
        )
        self._buffers = [
            self._on_device,
            Buffers(entries[end : self._dense_count], bounds[end:], weights),
        ]
        return self._mirror.views

    def _allocate_mean(self, floats: int) -> torch.Tensor:
        mean = torch.zeros(floats, dtype=torch.float32, device=self._device)
        memory = mean.view(torch.uint8)
        self._means = [self._arrays.view(memory, index) for index in range(len(self._trained))]
        return mean

    def _step(self, task: Task, mean_of: Callable[[int], torch.Tensor]) -> None:
        """Runs the program's optimizers on the mirror."""
        with pointed_at(
            {self._trained[i]: self._mirror.views[i] for i in self._own_optimizers.indices}
        ):
            self._own_optimizers.step(task, mean_of)


class Mirrored(OnDevice):
    """The weights are the worker's. They come to the device, and gradients go back."""

    def _attach(self, task: Task) -> list[torch.Tensor]:
        views = super()._attach(task)
        self._in_loop = False
        self._has_last_weights = False  # The mirror is as the last micro-batch had it.
        return views

    def _follow_weights(self, task: Task) -> None:
        is_current = task.same_weights and self._has_last_weights
        # What the program writes after its last loop is its to keep.
        if not is_current and not self._mirror.is_written():
            weights = bytes_at(task.weights, task.floats)
            self._mirror.upload(weights, len(self._trained) if self._in_loop else None)
            self._mirror.seal()
        self._mirror.expose()
        self._in_loop = self._has_last_weights = task.kind == TaskKind.COMPUTE

    def _apply(self, task: Task) -> None:
        self._attach_once(task)
        count, floats = len(self._trained), self._bounds[len(self._trained)]
        if not self._means:
            self._mean = self._allocate_mean(floats)
        self._mirror.check_unwritten()
        weights = bytes_at(task.output, task.floats)
        self._mirror.upload(weights, count)
        mean = bytes_at(task.output + FLOAT_BYTES * task.floats, floats)
        self._gpu.upload(self._mean.data_ptr(), mean)
        self._step(task, self._means.__getitem__)
        self._mirror.download(weights, count)
        self._has_last_weights = False


class Resident(OnDevice):
    """The mirror is the weights. Every trainer steps its own, from a mean that is on the device."""

    def __init__(
        self,
        trainer: LaunchedTrainer,
        parts: Parts,
        entries: list[Entry],
        groups: Groups,
        device: torch.device,
    ) -> None:
        super().__init__(trainer, parts, entries, groups, device)
        self._clipping, self._first_state = parts.clipping, b""
        self._early: EarlyUpdate | None = None
        # The same in every trainer, since all have to allow previews or none.
        self.may_update_early = not (
            self._tables
            or parts.scaler
            or parts.has_first_rules
            or any(optimizer.is_own for optimizer in parts.optimizers)
        )
        with torch.inference_mode(False):
            self._mean = self._allocate_mean(self._arrays.whole_blocks(len(self._trained)))
        self._saves = DeviceSaves(trainer, self._gpu, device)
        self._stream = cuda.stream(device)
        self._gpu.set_mean(self._mean.data_ptr())

    def run_own_optimizers(self, task: Task) -> Outcome:
        self._attach_once(task)
        if task.kind == TaskKind.LOAD:
            self._saves.release(wait=True)
            if not self._mirror.is_written():
                self._mirror.upload(bytes_at(task.weights, task.floats))
                self._mirror.seal()
            return super().run_own_optimizers(task._replace(data=task.data or self._first_state))
        self._mirror.check_unwritten()
        return self._save(task) if task.kind == TaskKind.SAVE else super().run_own_optimizers(task)

    def finish(self, task: Task, outcome: Outcome) -> None:
        outcome.groups = self._groups.declared(outcome.groups)
        super().finish(task, outcome)
        if self._early:
            self._early.buffers.add(task.micro_batch)

    def _attach(self, task: Task) -> list[torch.Tensor]:
        views = super()._attach(task)
        self._own_optimizers.straighten_state()
        self._first_state = bytes(self._own_optimizers.save(on_heap))
        if self.may_update_early:
            tensors, micro_batches = len(self._trained), self._trainer.job.micro_batches
            self._early = self.ahead.update = EarlyUpdate(
                self._gpu,
                self._mean,
                BufferForecast(self._on_device, micro_batches),
                Backup(self._mirror, tensors, self._own_optimizers.family),
                self._update,
                tensors=tensors,
                micro_batches=micro_batches,
                clip_grad_norm=self._clipping.norm,
            )
        return views

    def _follow_weights(self, task: Task) -> None:
        self._saves.release()
        self._mirror.expose()

    def _follow_buffers(self, task: Task) -> None:
        if not task.foreseen or task.same_weights:  # Or else the early update has made them.
            super()._follow_buffers(task)

    def _save(self, task: Task) -> Outcome:
        share, own, views = Share(task.data), self._own_optimizers, self._mirror.views
        if not share.flags:
            self._mirror.download(bytes_at(task.output, task.floats), len(self._trained))
        # Only a step changes a weight, and the worker knows which ones have had none.
        weights = {
            i: None if frozen else views[i] for i, frozen in share.weights(own.indices).items()
        }
        parameters = {index: self._trained[index] for index in own.indices}
        return self._saves.save(share, weights, parameters, own.family, own.outline)

    def _apply(self, task: Task) -> None:
        if task.scale != 1:
            self._mean.mul_(task.scale)
        self._update(task, self._mean)
        if self._early:
            self._early.last = task
        if cuda.stream(self._device) != self._stream:  # The next mean waits only for `_stream`.
            cuda.synchronize(self._device)

    def _update(self, task: Task, gradient: torch.Tensor) -> None:
        """`gradient` is flat, as the mean is, and has been scaled to the clipping norm."""
        if limit := self._clipping.value:
            gradient.clamp_(-limit, limit)

        def part(index: int) -> torch.Tensor:
            like = self._means[index]
            return gradient.as_strided(like.shape, like.stride(), self._arrays.offsets[index])

        self._step(task, self._means.__getitem__ if gradient is self._mean else part)
        self._mirror.seal()
