"""Merges a step's buffers on the GPU, so that the next step need not wait for the job's."""

import numpy as np
import torch

from paceline._core import cuda
from paceline._core.library import Merge
from paceline._core.memory import FLOAT_BYTES
from paceline._torch.views import DeviceBuffers

_MOST_GATHERED_BYTES = 16 << 20


class BufferForecast:
    """It is right about float32 means, and about whatever all micro-batches agree on."""

    def __init__(self, buffers: DeviceBuffers, micro_batches: int) -> None:
        self._buffers, memory = buffers, buffers.memory
        # Large buffers are mostly constants, for which this trainer's own values will do.
        gathers = micro_batches * memory.nbytes <= _MOST_GATHERED_BYTES
        # As in paceline_gpu_allow_previews().
        self.slots = memory.new_zeros(micro_batches if gathers else 1, len(memory))
        self.slot_bytes = memory.nbytes if gathers else 0
        blends = torch.zeros(len(memory) // FLOAT_BYTES, dtype=torch.bool, device="cpu")
        for entry, offset in zip(buffers.entries, buffers.offsets, strict=True):
            if (entry.info.dtype, entry.info.merge) == ("float32", Merge.MEAN):
                blends[offset : offset + entry.tensor.numel()] = True
        self._blends = blends.to(memory.device)
        self._foreseen: cuda.Reading | None = None

    def add(self, micro_batch: int) -> None:
        """After that one's body."""
        if self.slots.numel():
            self.slots[micro_batch if self.slot_bytes else 0].copy_(self._buffers.memory)

    def make(self, weights: torch.Tensor, is_finite: torch.Tensor) -> None:
        """Puts it in the model."""
        if self.slots.numel():
            memory = self._buffers.memory
            self._buffers.load(keep=False)  # A step that is skipped leaves them so.
            memory.copy_(torch.where(is_finite, self._merged(weights).view(torch.uint8), memory))
            self._foreseen = cuda.Reading(memory)

    def is_right(self) -> bool:
        """Once the job has merged them too."""
        foreseen = self._foreseen
        return not foreseen or np.array_equal(foreseen.values().numpy(), self._buffers.committed)

    def _merged(self, weights: torch.Tensor) -> torch.Tensor:
        """As in core/state/buffers.cc, a level of the tree at a time."""
        values, weights = self.slots.view(torch.float32), weights[:, None]
        while (end := len(values) // 2 * 2) > 0:
            left, right = values[:end:2], values[1:end:2]
            left_weight, right_weight = weights[:end:2], weights[1:end:2]
            total = left_weight.double() + right_weight
            mean = ((left_weight * left.double() + right_weight * right.double()) / total).float()
            blends = self._blends & (left != right) & (total > 0)
            values = torch.cat([torch.where(blends, mean, left), values[end:]])
            weights = torch.cat([left_weight + right_weight, weights[end:]])
        return values[0]
