"""A model's tensors as views of the job's flat arrays."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from paceline._core.errors import UsageError
from paceline._core.memory import FLOAT_BYTES, Bytes
from paceline._torch.inventory import Entry


class Arrays:
    """A model's tensors within flat arrays."""

    def __init__(self, entries: Sequence[Entry], offsets: Sequence[int]) -> None:
        self.entries, self.offsets = entries, offsets

    def view(self, array: Bytes, index: int) -> torch.Tensor:
        info, begin = self.entries[index].info, FLOAT_BYTES * self.offsets[index]
        dtype = getattr(torch, info.dtype)
        if not (size := math.prod(info.shape) * dtype.itemsize):
            return torch.empty(info.shape, dtype=dtype)
        return torch.from_numpy(array[begin : begin + size]).view(dtype).view(info.shape)


class Buffers(Arrays):
    """The model's buffers, which it may write to, side by side in memory of its own."""

    def __init__(self, entries: Sequence[Entry], offsets: Sequence[int], floats: int) -> None:
        first = offsets[0] if offsets else floats
        super().__init__(entries, [offset - first for offset in offsets])
        self._begin = FLOAT_BYTES * first
        # From PyTorch, which aligns it alike in every trainer.
        self._memory = torch.zeros(FLOAT_BYTES * (floats - first), dtype=torch.uint8).numpy()
        self._views = [self.view(self._memory, index) for index in range(len(entries))]
        for entry, view in zip(entries, self._views, strict=True):
            entry.tensor.data = view
        self._kept: Bytes | None = None

    def load(self, weights: Bytes, *, keep: bool) -> None:
        self._gather()
        if self._kept is not None and not np.array_equal(self._kept, self._memory):
            byte = int(np.argmax(self._kept != self._memory))
            entry = self.entries[
                int(np.searchsorted(self.offsets, byte // FLOAT_BYTES, "right")) - 1
            ]
            raise UsageError(
                f"the buffer {entry.info.name} changed between two loops, where the job cannot "
                "keep that. Change it in the body; to evaluate, call model.eval() or use job.once()"
            )
        self._memory[:] = weights[self._begin :]
        self._kept = self._memory.copy() if keep else None

    def store(self, output: Bytes) -> None:
        self._gather()
        output[self._begin :] = self._memory

    def _gather(self) -> None:
        """Takes in each tensor that a module has put in a buffer's place."""
        replaced = []
        for entry, view in zip(self.entries, self._views, strict=True):
            for module, name in entry.homes:
                now = module._buffers.get(name)
                if now is entry.tensor and now.data_ptr() == view.data_ptr():
                    continue
                if now is not None and (now.shape, now.dtype) == (view.shape, view.dtype):
                    # It may be another buffer, which is about to get a new value too.
                    replaced.append((entry.tensor, view, now.detach().clone()))
                    module._buffers[name] = entry.tensor
                elif not entry.info.hidden:  # One that is not saved is a cache, which may grow.
                    raise UsageError(
                        f"the buffer {entry.info.name} changed its shape or type: give it its "
                        "final ones before distribute(), or keep it in job.carry"
                    )
        for tensor, view, value in replaced:
            tensor.data = view.copy_(value)
