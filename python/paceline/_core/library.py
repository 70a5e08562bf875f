"""libpaceline through ctypes. trainer/paceline.h and paceline_gpu.h explain each name."""

import ctypes
import enum
import functools
import os
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int64,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

Algorithm = enum.IntEnum("Algorithm", "SGD ADAM ADAMW ADAGRAD RMSPROP OWN", start=0)
Kind = enum.IntEnum("Kind", "PARAMETER CONSTANT BUFFER TABLE KEYED_TABLE", start=0)
StageKind = enum.IntEnum("StageKind", "LOOP CALL", start=0)
Merge = enum.IntEnum("Merge", "MEAN MIN MAX", start=0)
# libpaceline does MEET and REDUCE itself.
TaskKind = enum.IntEnum(
    "TaskKind",
    "INITIALIZE COMPUTE FINISH ONCE PROCEED APPLY SAVE LOAD MEET REDUCE CHECKSUM",
    start=0,
)
Next = enum.IntEnum("Next", "PASS STEP LOOP_END", start=0)

# As NumPy and PyTorch name them, in the header's order.
DTYPES = (
    *("float32", "float64", "float16", "bfloat16"),
    *("int64", "int32", "int16", "int8", "uint8", "bool", "complex64"),
)


def _each(ctype: type, names: str) -> list[tuple[str, Any]]:
    return [(name, ctype) for name in names.split()]


class Job(ctypes.Structure):
    _fields_ = (
        ("seed", c_uint64),
        *_each(c_uint32, "trainer threads"),
        ("spec", c_char_p),
        ("micro_batches", c_uint32),
        *_each(c_uint64, "declared replicated id"),
    )


class Optimizer(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint32),
        *_each(c_uint8, "nesterov amsgrad centered maximize"),
        *_each(c_double, "lr weight_decay momentum dampening beta1 beta2 eps alpha lr_decay"),
        ("initial_accumulator_value", c_double),
        ("options", c_char_p),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("shape", POINTER(c_uint64)),
        *_each(c_uint32, "rank group kind dtype"),
        ("aliases", POINTER(c_char_p)),
        ("alias_count", c_uint32),
        ("hidden", c_uint8),
        ("deviation", c_float),
        ("admit_after", c_uint32),
        ("evict_after", c_uint64),
        ("shared", c_uint8),
        *_each(c_uint64, "merge frozen"),
    )


class Declaration(ctypes.Structure):
    _fields_ = (
        ("tensors", POINTER(Tensor)),
        ("groups", POINTER(Optimizer)),
        *_each(c_uint32, "tensor_count group_count"),
        *_each(c_double, "clip_grad_norm clip_grad_value"),
        *_each(c_uint64, "data_size batch_size steps"),
        *_each(c_uint8, "shuffle drop_last catch_writes resident"),
        *_each(c_uint64, "replicated rewrites_outputs"),
    )


class Stage(ctypes.Structure):
    _fields_ = (
        ("kind", c_uint32),
        *_each(c_uint64, "step steps data_size batch_size epoch batch"),
        *_each(c_uint8, "shuffle drop_last"),
        *_each(c_uint64, "sampled shared by_chief counts_epochs"),
    )


class Task(ctypes.Structure):
    _fields_ = (
        *_each(c_uint32, "kind micro_batch"),
        *_each(c_uint64, "step seed"),
        ("samples", c_void_p),
        ("sample_count", c_uint64),
        *_each(c_void_p, "weights output"),
        ("chief", c_uint8),
        ("floats", c_uint64),
        ("data", c_void_p),
        ("data_bytes", c_uint64),
        ("absent", c_void_p),
        ("offer", c_uint8),
        ("batch", c_uint64),
        ("profile", c_uint8),
        ("scale", c_float),
        ("grad_norm", c_double),
        *_each(c_uint64, "checked same_weights next_step next_micro_batch previewed"),
    )


class Outcome(ctypes.Structure):
    _fields_ = (
        ("weight", c_double),
        ("absent", c_char_p),
        ("groups", POINTER(Optimizer)),
        ("data", c_char_p),
        ("data_bytes", c_uint64),
        ("updates", POINTER(c_uint64)),
        ("retract", c_uint8),
        ("samples", c_uint64),
        ("gathered", c_char_p),
        *_each(c_uint64, "gathered_bytes next check loaded"),
        *_each(c_char_p, "sample_names changed platform"),
        ("deterministic", c_uint64),
    )


class Ids(ctypes.Structure):
    _fields_ = (("table", c_uint32), ("ids", c_void_p), ("count", c_uint64))


class Gradient(ctypes.Structure):
    _fields_ = (*_each(c_uint32, "tensor dtype"), ("data", c_void_p))


class Detail(ctypes.Structure):
    _fields_ = tuple(_each(c_char_p, "name value"))


class Span(ctypes.Structure):
    _fields_ = (
        *_each(c_char_p, "name category track"),
        *_each(c_uint64, "begin end"),
        ("details", POINTER(Detail)),
        ("detail_count", c_uint32),
    )


class Preview(ctypes.Structure):
    _fields_ = (
        *_each(c_uint64, "seed epoch sample_count"),
        *_each(POINTER(c_uint64), "samples sample_seeds"),
    )


# In the order of paceline_sizes.
STRUCTS: dict[str, type[ctypes.Structure]] = {
    "job": Job,
    "optimizer": Optimizer,
    "tensor": Tensor,
    "declaration": Declaration,
    "stage": Stage,
    "task": Task,
    "outcome": Outcome,
    "ids": Ids,
    "detail": Detail,
    "span": Span,
    "preview": Preview,
    "gpu_gradient": Gradient,
}


class Sizes(ctypes.Structure):
    _fields_ = tuple((name, c_uint64) for name in ("sizes", *STRUCTS))


SIZES = Sizes(ctypes.sizeof(Sizes), *map(ctypes.sizeof, STRUCTS.values()))

DEPOSITOR = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
RELEASER = ctypes.CFUNCTYPE(None, c_void_p)

_FALLIBLE: dict[str, list[Any]] = {
    "connect_sized": [POINTER(c_void_p), POINTER(Sizes)],
    "declare": [c_void_p, POINTER(Declaration), POINTER(c_uint64)],
    "begin": [c_void_p, POINTER(Stage)],
    "next": [c_void_p, POINTER(Task)],
    "loaded": [c_void_p],
    "loaded_next": [c_void_p, c_uint64],
    "await_weights": [c_void_p],
    "gather": [c_void_p, POINTER(Ids), c_void_p],
    "prefetch": [c_void_p, POINTER(Ids), c_uint32],
    "scatter": [c_void_p, POINTER(Ids), c_void_p],
    "add_source": [c_void_p, c_char_p, c_char_p, c_uint8],
    "rescaling": [c_void_p],
    "offer": [c_void_p, c_uint64, c_uint64],
    "weigh": [c_void_p, c_double],
    "log": [c_void_p, c_char_p, c_double],
    "trace": [c_void_p, POINTER(Span), c_uint64],
    "update": [c_void_p, POINTER(Optimizer), c_char_p, c_float, c_float],
    "amend": [c_void_p, c_uint64],
    "forget_writes": [c_void_p],
    "read_gradient": [c_void_p, c_uint64, POINTER(c_void_p)],
    "deposit": [c_void_p, c_uint64],
    "on_wanted": [c_void_p, DEPOSITOR, c_void_p],
    "read_own_states": [c_void_p, c_char_p, POINTER(c_void_p), POINTER(c_uint64)],
    "share": [c_void_p, c_uint64, c_char_p, c_uint64, POINTER(c_void_p), POINTER(c_uint64)],
    "read_state": [c_void_p, c_uint32, c_void_p, POINTER(c_uint64)],
    "set_final_weights": [c_void_p, c_void_p],
    "copy_on_write": [c_void_p, c_void_p, POINTER(c_void_p)],
    "reserve": [c_void_p, c_uint64, POINTER(c_void_p)],
    "complete": [c_void_p, POINTER(Outcome)],
    "warn": [c_void_p, c_char_p],
    "fail": [c_void_p, c_char_p],
    "look_ahead_sized": [
        *(POINTER(Job), POINTER(Stage), c_uint64, c_uint32),
        *(POINTER(Preview), POINTER(Sizes)),
    ],
    "first_rows_sized": [c_uint64, POINTER(Tensor), c_void_p, c_uint64, c_void_p, POINTER(Sizes)],
    "optimize_sized": [
        *(POINTER(Optimizer), c_uint64, c_uint64, c_void_p, c_void_p),
        *(POINTER(c_void_p), POINTER(Sizes)),
    ],
    "stream": [c_void_p, c_uint64, c_void_p],
    "gpu_open": [c_void_p, c_int],
    "gpu_on_shortage": [c_void_p, RELEASER, c_void_p],
    "gpu_upload": [c_void_p, c_void_p, c_void_p, c_uint64, c_void_p],
    "gpu_download": [c_void_p, c_void_p, c_void_p, c_uint64, c_void_p],
    "gpu_download_later": [c_void_p, c_void_p, c_void_p, c_uint64],
    "gpu_save_later": [c_void_p, c_uint64, c_void_p],
    "gpu_saving": [c_void_p, c_uint8, POINTER(c_uint8)],
    "gpu_pack": [c_void_p, POINTER(Gradient), c_uint32, c_void_p],
    "gpu_weigh": [c_void_p, c_double],
    "gpu_set_mean": [c_void_p, c_void_p, c_void_p],
    "gpu_allow_previews": [c_void_p, c_void_p, c_void_p, c_void_p, c_uint64],
    "gpu_preview": [c_void_p, POINTER(c_uint8), c_void_p],
    "gpu_gather": [c_void_p, POINTER(Ids), c_void_p, c_void_p],
    "gpu_scatter": [c_void_p, POINTER(Ids), c_void_p, c_void_p],
}


def _find() -> str:
    """A wheel has it inside. The image's tree has it in lib/, and a checkout in build/lib/."""
    name = "libpaceline.so"
    package = Path(__file__).resolve().parents[1]
    tree = package.parents[1]
    places = (package / name, tree / "lib" / name, tree / "build/lib" / name)
    return os.environ.get("PACELINE_LIBRARY") or next((str(p) for p in places if p.exists()), name)


@functools.cache
def load() -> ctypes.CDLL:
    library = ctypes.CDLL(_find())
    library.paceline_error.restype = c_char_p
    library.paceline_get_job.argtypes = [c_void_p]
    library.paceline_get_job.restype = POINTER(Job)
    library.paceline_foreign.argtypes = [c_void_p]
    library.paceline_foreign.restype = c_void_p
    library.paceline_find_write.argtypes = [c_void_p]
    library.paceline_find_write.restype = c_int64

    def check(result: int, *_: object) -> None:
        if result != 0:
            raise RuntimeError(library.paceline_error().decode(errors="replace"))

    for name, arguments in _FALLIBLE.items():
        function = getattr(library, f"paceline_{name}")
        function.argtypes, function.restype, function.errcheck = arguments, c_int, check
    return library
