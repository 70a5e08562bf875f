"""Moves each large gradient to the job's buffer as soon as autograd has made it.

So a trainer never holds a whole gradient of its own. In its place the script gets a copy-on-write
view of that buffer: it may read `.grad` and change it as ever, and cannot touch what has been sent.
"""

import ctypes
import functools
import mmap
from collections.abc import Callable, Sequence

import numpy as np
import torch

from paceline._core.memory import FLOAT_BYTES, Bytes
from paceline._torch import copying, storages
from paceline._torch.offers import Waste, after_accumulation
from paceline._torch.views import Arrays

_FEWEST_FLOATS = 1 << 18
_PAGE_FLOATS = mmap.PAGESIZE // FLOAT_BYTES

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Landing:
    def __init__(self, parameters: Sequence[torch.Tensor], arrays: Arrays) -> None:
        self._arrays, self._waste = arrays, Waste()
        # A smaller model's gradient is not worth the page faults.
        floats = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
        pays = floats > copying.MOST_CACHED_FLOATS and storages.CAN_COUNT
        self._hooks = [
            after_accumulation(parameter, functools.partial(self._on_gradient, index))
            for index, parameter in enumerate(parameters)
            if pays and parameter.dtype == torch.float32 and parameter.numel() >= _FEWEST_FLOATS
        ]
        self._windows: dict[int, Bytes] = {}  # By the address of the buffer that each shows.
        # The state of the body that is running.
        self._output: Sequence[torch.Tensor] = ()  # Empty while nothing is to land.
        self._window: Bytes | None = None
        self._landed: dict[int, torch.UntypedStorage] = {}
        self._seen: set[int] = set()
        self._was_changed = False
        self._last: torch.UntypedStorage | None = None  # Autograd may not be through with it.

    def begin(
        self, address: int, output: Sequence[torch.Tensor], copy_on_write: Callable[[], Bytes]
    ) -> None:
        if not self._hooks:
            return
        if address not in self._windows:
            self._windows[address] = copy_on_write()
        self._output, self._window = output, self._windows[address]

    def stop(self) -> None:
        self._output = ()

    def has(self, index: int) -> bool:
        return index in self._landed

    def on_changed(self, index: int) -> None:
        """The script has changed a gradient since it landed, so its place is to be overwritten."""
        self._was_changed = True
        if storages.tensors_in(self._landed[index]):
            _make_private(self._landed[index])

    def finish(self) -> None:
        """When the gradients have been sent, and taken from their parameters."""
        self._free_last(None)
        window, landed = self._window, self._landed
        self._output, self._window, self._landed = (), None, {}
        self._seen.clear()
        if window is None or not landed:
            return
        kept = [each for each in landed.values() if storages.tensors_in(each)]
        for storage in kept:  # The script has it yet.
            _make_private(storage)
        if not kept:
            _madvise(window.ctypes.data, len(window), mmap.MADV_DONTNEED)
        was_changed, self._was_changed = self._was_changed, False
        if kept or self._waste.is_too_much(was_changed):
            while self._hooks:
                self._hooks.pop().remove()

    def _free_last(self, following: torch.UntypedStorage | None) -> None:
        """glibc seldom uses an aligned block again for the same size, so they would add up."""
        last, self._last = self._last, following
        if last is not None and last.resizable() and not storages.tensors_in(last):
            begin = last.data_ptr() + -last.data_ptr() % mmap.PAGESIZE
            size = (last.data_ptr() + last.nbytes() - begin) // mmap.PAGESIZE * mmap.PAGESIZE
            _madvise(begin, size, mmap.MADV_DONTNEED)

    @torch.no_grad()
    def _on_gradient(self, index: int, parameter: torch.Tensor) -> None:
        gradient = parameter.grad
        if not self._output or self._window is None or index in self._seen:
            return
        self._seen.add(index)  # If it does not land now, its place may be offered as a copy.
        if type(gradient) is not torch.Tensor or gradient.is_sparse or gradient.requires_grad:
            return
        # One that autograd has added to is the script's, and may be a view of something larger.
        if gradient._version > 0 or not gradient.is_contiguous():
            return
        copying.copy([self._output[index]], [gradient], streaming=True)
        view = self._arrays.view(self._window, index)
        # A neighbour that was written to may have left its end pages out of date.
        for end in (slice(_PAGE_FLOATS), slice(-_PAGE_FLOATS, None)):
            view.view(-1)[end] = gradient.view(-1)[end]
        self._free_last(gradient.untyped_storage())
        gradient.data, self._landed[index] = view, view.untyped_storage()


def _make_private(storage: torch.UntypedStorage) -> None:
    """A write to each page of a copy-on-write view parts it from the buffer."""
    values = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    values[:: mmap.PAGESIZE] |= np.uint8(0)
    values[-1:] |= np.uint8(0)
