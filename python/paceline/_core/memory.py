"""The job's flat arrays, as NumPy sees them."""

import bisect
import ctypes
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from paceline._core.errors import UsageError
from paceline._core.trainer import LaunchedTrainer, TensorInfo

Bytes = NDArray[np.uint8]

FLOAT_BYTES = 4


def bytes_at(address: int, floats: int) -> Bytes:
    memory = (ctypes.c_uint8 * (floats * FLOAT_BYTES)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype=np.uint8)


def release_free_memory() -> None:
    """glibc would keep what a model had before it moved to the job's arrays."""
    ctypes.CDLL(None).malloc_trim(0)


def refuse_change(name: str) -> NoReturn:
    raise UsageError(
        f"the program changed {name} itself, but only the optimizer may change a parameter while "
        "there are steps to come. Work on a copy, or register it as a buffer. A loop over "
        "job.steps() may change parameters after its inner loop, as to clamp them or in place of "
        "Embedding(max_norm=), and may step an optimizer that distribute() was not given"
    )


def check_unwritten(
    trainer: LaunchedTrainer, tensors: Sequence[TensorInfo], offsets: Sequence[int]
) -> None:
    if (offset := trainer.find_write()) is not None:
        refuse_change(tensors[bisect.bisect_right(offsets, offset) - 1].name)
