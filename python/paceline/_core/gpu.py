"""A launched trainer's GPU. trainer/paceline_gpu.h explains each call."""

import ctypes
from collections.abc import Callable, Sequence

from paceline._core import cuda, library
from paceline._core.errors import UsageError
from paceline._core.memory import Bytes
from paceline._core.trainer import Ids, LaunchedTrainer, list_of


class Gpu:
    """Each `address` is on the device. Each call takes its turn on whatever `stream()` then is."""

    def __init__(self, trainer: LaunchedTrainer, ordinal: int, stream: Callable[[], int]) -> None:
        self._library, self._trainer, self._stream = library.load(), trainer, stream
        try:
            self._library.paceline_gpu_open(trainer.handle, ordinal)
        except RuntimeError as error:
            problem = error
        else:
            self._releaser = library.RELEASER(lambda _: cuda.release_cache())
            self._library.paceline_gpu_on_shortage(trainer.handle, self._releaser, None)
            return
        raise UsageError(str(problem))

    def upload(self, address: int, source: Bytes) -> None:
        if source.size:
            self._call("upload", address, source.ctypes.data, source.size)

    def download(self, target: Bytes, address: int) -> None:
        if target.size:
            self._call("download", target.ctypes.data, address, target.size)

    def download_later(self, target: Bytes, address: int) -> None:
        handle, host = self._trainer.handle, target.ctypes.data
        self._library.paceline_gpu_download_later(handle, host, address, target.size)

    def save_later(self, size: int) -> None:
        self._call("save_later", size)

    def is_saving(self, *, wait: bool) -> bool:
        saving = ctypes.c_uint8()
        self._library.paceline_gpu_saving(self._trainer.handle, wait, saving)
        return bool(saving.value)

    def pack(self, gradients: Sequence[tuple[int, int, int]]) -> None:
        """Takes each parameter's index, and the type and address of its contiguous gradient."""
        array = (library.Gradient * len(gradients))(*gradients)  # type: ignore[misc]
        self._call("pack", array, len(gradients))

    def weigh(self, weight: float) -> None:
        with self._trainer.turn:
            self._library.paceline_gpu_weigh(self._trainer.handle, weight)

    def set_mean(self, address: int) -> None:
        self._call("set_mean", address)

    def allow_previews(self, weights: int, squares: int, slots: int, slot_bytes: int) -> None:
        handle = self._trainer.handle
        self._library.paceline_gpu_allow_previews(handle, weights, squares, slots, slot_bytes)

    def preview(self) -> bool:
        given = ctypes.c_uint8()
        self._call("preview", given)
        return bool(given.value)

    def gather(self, table: int, ids: Ids, address: int) -> None:
        self._trainer.check_not_forked()
        self._call("gather", list_of(table, ids), address)

    def scatter(self, table: int, ids: Ids, address: int) -> None:
        self._call("scatter", list_of(table, ids), address)

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, f"paceline_gpu_{name}")
        with self._trainer.turn:
            function(self._trainer.handle, *arguments, ctypes.c_void_p(self._stream()))
