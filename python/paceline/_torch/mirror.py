"""The job's weights on a device."""

import bisect
from collections.abc import Sequence

import torch

from paceline._core import cuda
from paceline._core.gpu import Gpu
from paceline._core.memory import FLOAT_BYTES, Bytes, refuse_change
from paceline._torch.views import Arrays

_PAGE_FLOATS = 1024


class Mirror:
    """The model's parameters and constants are views of it, or in 16 bits rounded from it.

    Nothing can stop the program from writing there, and no version counter sees a write through
    `.data`. So each page has a checksum, which takes one pass at the speed of the device's memory.
    """

    def __init__(
        self, gpu: Gpu, device: torch.device, arrays: Arrays, bounds: Sequence[int]
    ) -> None:
        """Tensor i lies from bounds[i] to bounds[i + 1], in floats."""
        self._gpu, self._bounds = gpu, bounds
        self._entries = arrays.entries[: len(bounds) - 1]
        pages = -(-bounds[-1] // _PAGE_FLOATS)
        self._memory = torch.zeros(
            pages * _PAGE_FLOATS * FLOAT_BYTES, dtype=torch.uint8, device=device
        )
        self._pages = self._memory.view(torch.int64).view(pages, _PAGE_FLOATS // 2)
        self.views = [arrays.view(self._memory, index) for index in range(len(self._entries))]
        self._written: str | None = None
        self._exposed = False
        self._verdict: cuda.Reading | None = None
        self.seal()

    def memory_of(self, count: int) -> torch.Tensor:
        """The floats of the first `count` tensors."""
        return self._memory.view(torch.float32)[: self._bounds[count]]

    def upload(self, weights: Bytes, count: int | None = None) -> None:
        """Uploads all tensors, or the first `count`."""
        end = self._bounds[-1 if count is None else count]
        self._gpu.upload(self._memory.data_ptr(), weights[: FLOAT_BYTES * end])

    def download(self, weights: Bytes, count: int) -> None:
        self._gpu.download(weights[: FLOAT_BYTES * self._bounds[count]], self._memory.data_ptr())

    def seal(self) -> None:
        """Its values are the job's. It does not wait for the device."""
        self._sums = self._pages.sum(1)
        self._versions = [entry.tensor._version for entry in self._entries]

    def expose(self) -> None:
        """The program is about to run."""
        self._exposed = True

    def compare(self) -> None:
        """Has the device look for what the program has written so far, and does not wait for it."""
        if self._exposed and not self._written:
            self._changed = self._pages.sum(1) != self._sums
            self._verdict = cuda.Reading(self._changed.any())
            versions = zip(self._entries, self._versions, strict=True)
            self._moved = [entry.tensor._version != version for entry, version in versions]
        self._exposed = False

    def is_written(self) -> bool:
        """It waits for the device if the program has run since the last call."""
        self.compare()
        return self._was_written()

    def check_unwritten(self) -> None:
        self.compare()
        self.check_compared()

    def check_compared(self) -> None:
        """It waits for the last comparison, and for nothing that has been queued since."""
        if self._was_written():
            refuse_change(str(self._written))

    def _was_written(self) -> bool:
        verdict, self._verdict = self._verdict, None
        if verdict is not None and float(verdict):
            self._written = self._suspects(int(self._changed.nonzero()[0]))
        return self._written is not None

    def _suspects(self, page: int) -> str:
        first = bisect.bisect_right(self._bounds, page * _PAGE_FLOATS) - 1
        end = min(bisect.bisect_left(self._bounds, (page + 1) * _PAGE_FLOATS), len(self._entries))
        near = self._entries[first:end]
        for entry, has_moved in zip(near, self._moved[first:end], strict=True):
            if has_moved:
                return entry.info.name
        return " or ".join(e.info.name for e in [e for e in near if not e.info.hidden] or near)
