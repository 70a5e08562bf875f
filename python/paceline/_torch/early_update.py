"""Queues a resident model's update behind its all-reduce, before the step is committed.

What the job will decide is worked out on the GPU too: whether the gradient is finite, how far to
clip it, and what becomes of the buffers. None of that counts until the job has said the same.
"""

from collections.abc import Callable

import torch

from paceline._core import cuda
from paceline._core.gpu import Gpu
from paceline._core.trainer import Outcome, Task
from paceline._torch.backup import Backup
from paceline._torch.buffer_forecast import BufferForecast
from paceline._torch.views import BLOCK_FLOATS

_CLIP_EPSILON = 1e-6  # As in core/commit/decision.cc.


class EarlyUpdate:
    """An Update, as in _core/ahead.py."""

    def __init__(
        self,
        gpu: Gpu,
        mean: torch.Tensor,
        buffers: BufferForecast,
        backup: Backup,
        update: Callable[[Task, torch.Tensor], None],
        *,
        tensors: int,
        micro_batches: int,
        clip_grad_norm: float | None,
    ) -> None:
        """`mean` is the flat gradient of so many `tensors`. `update` takes one like it, clipped."""
        self._gpu, self._mean, self._limit = gpu, mean, clip_grad_norm
        self.buffers, self._backup, self._update = buffers, backup, update
        self._weights = mean.new_zeros(micro_batches)
        self._squares = mean.new_zeros(tensors + len(mean) // BLOCK_FLOATS, dtype=torch.float64)
        weights, squares = self._weights.data_ptr(), self._squares.data_ptr()
        gpu.allow_previews(weights, squares, buffers.slots.data_ptr(), buffers.slot_bytes)
        self.last: Task | None = None  # The latest APPLY, real or foreseen.
        self._scale: cuda.Reading | float = 1

    @torch.inference_mode(False)
    @torch.no_grad()
    def make(self, outcome: Outcome) -> bool:
        if not (self.last and self._backup.has_room(self._mean.nbytes) and self._gpu.preview()):
            return False
        norm = self._squares.sum().sqrt()
        is_finite = norm.isfinite()
        self.buffers.make(self._weights, is_finite)
        gradient = self._gradient(norm, is_finite)
        self._backup.take()
        options = b"".join((group.options or b"") + b"\0" for group in outcome.groups)
        self.last = self.last._replace(data=options)
        self._update(self.last, gradient)
        return True

    def is_that_of(self, task: Task) -> bool:
        assert self.last
        is_alike = task.previewed and (task.data, task.absent) == (self.last.data, self.last.absent)
        return is_alike and task.scale == float(self._scale)

    def has_right_buffers(self) -> bool:
        return self.buffers.is_right()

    def undo(self) -> None:
        self._backup.restore()

    def _gradient(self, norm: torch.Tensor, is_finite: torch.Tensor) -> torch.Tensor:
        """A copy, since the real update may need the mean. It is zeros for a step that will be
        skipped, or the next body might raise an error at weights that are not finite."""
        gradient = torch.where(is_finite, self._mean, 0)
        if self._limit:
            scale = (self._limit / (norm + _CLIP_EPSILON)).clamp(max=1).float().nan_to_num()
            self._scale = cuda.Reading(scale)
            gradient.mul_(scale)
        return gradient
