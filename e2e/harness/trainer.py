"""A trainer over libpaceline's C ABI. It imports nothing heavy, so that it starts at once.

for task in trainer.train({"w": [0.0]}, steps=2, lr=0.1):
    task.gradient = {"w": [2 * task.weights["w"][0] - 1]}
"""

import ctypes
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_double, c_float, c_uint64, c_void_p
from pathlib import Path
from typing import Any

Tensors = dict[str, list[float]]
Group = dict[str, Any]  # An optimizer's "algorithm", and its fields as in torch.optim.

_ALGORITHMS = ["sgd", "adam", "adamw", "adagrad", "rmsprop"]
_INITIALIZE, _COMPUTE, _FINISH = range(3)

# The package's structs, without the package, which would take this trainer's place.
BINDING = runpy.run_path(str(Path(__file__).parents[2] / "python/paceline/_core/library.py"))
_Job, _Optimizer, _Tensor, _Declaration, _Task, _Outcome = (
    BINDING[name] for name in ("Job", "Optimizer", "Tensor", "Declaration", "Task", "Outcome")
)
_Span, _Detail, _SIZES = BINDING["Span"], BINDING["Detail"], BINDING["SIZES"]


def _optimizers(groups: list[Group]) -> Any:
    numbered = (g | {"algorithm": _ALGORITHMS.index(g.get("algorithm", "sgd"))} for g in groups)
    return (_Optimizer * len(groups))(*(_Optimizer(**group) for group in numbered))


class Task:
    """A micro-batch. The loop's body sets `gradient`, and may change `weight` and `groups`."""

    def __init__(self, raw: Any, weights: Tensors, groups: list[Group]) -> None:
        self.step: int = raw.step
        self.batch: int = raw.batch
        self.profile = bool(raw.profile)
        self.micro_batch: int = raw.micro_batch
        self.samples: list[int] = ctypes.cast(raw.samples, POINTER(c_uint64))[: raw.sample_count]
        self.weights = weights
        self.gradient: Tensors = {}  # A tensor that is left out has none.
        self.weight: float = raw.sample_count
        self.groups = [dict(group) for group in groups]


class Trainer:
    def __init__(self, library: str) -> None:
        self._library = ctypes.CDLL(library)
        self._library.paceline_error.restype = c_char_p
        self._library.paceline_get_job.restype = POINTER(_Job)
        self._handle = c_void_p()
        connect = self._library.paceline_connect_sized
        self._check(connect(ctypes.byref(self._handle), ctypes.byref(_SIZES)))
        self.index: int = self._library.paceline_get_job(self._handle).contents.trainer
        self.is_chief = False

    def train(
        self,
        initial: Tensors,
        *,
        steps: int,
        lr: float = 1.0,
        groups: list[Group] | None = None,
        batch_size: int = 4,
        data_size: int | None = None,
        shapes: dict[str, list[int]] | None = None,
        **declared: float,
    ) -> Iterator[Task]:
        """`groups` has one optimizer, or one for each tensor. The default is SGD at `lr`."""
        groups = groups or [{"lr": lr}]
        shapes = {name: [len(values)] for name, values in initial.items()} | (shapes or {})
        tensors = (
            _Tensor(name.encode(), (c_uint64 * len(shape))(*shape), len(shape), i % len(groups))
            for i, (name, shape) in enumerate(shapes.items())
        )
        declaration = _Declaration(
            (_Tensor * len(initial))(*tensors),
            _optimizers(groups),
            len(initial),
            len(groups),
            data_size=data_size or batch_size,
            batch_size=batch_size,
            steps=steps,
            **declared,
        )
        offsets = (c_uint64 * len(initial))()
        self._call("declare", ctypes.byref(declaration), offsets)
        begins = dict(zip(initial, offsets, strict=True))

        def write(values: Tensors) -> None:
            for name, tensor in values.items():
                address = raw.output + begins[name] * ctypes.sizeof(c_float)
                (c_float * len(tensor)).from_address(address)[:] = tensor

        raw = _Task()
        while raw.kind != _FINISH:
            self._call("next", ctypes.byref(raw))
            outcome = None
            if raw.kind == _INITIALIZE:
                write(initial)
            elif raw.kind == _COMPUTE:
                floats = ctypes.cast(raw.weights, POINTER(c_float))
                weights = {n: floats[at : at + len(initial[n])] for n, at in begins.items()}
                task = Task(raw, weights, groups)
                yield task
                write(task.gradient)
                absent = bytes(name not in task.gradient for name in initial)
                outcome = ctypes.byref(_Outcome(task.weight, absent, _optimizers(task.groups)))
            elif raw.chief:
                self.is_chief = True
                self.log("chief", self.index)
            self._call("complete", outcome)

    def log(self, name: str, value: float) -> None:
        self._call("log", name.encode(), c_double(value))

    def loaded(self) -> None:
        self._call("loaded")

    def trace(self, name: bytes, begin: int, end: int, *, times: int = 1, **details: bytes) -> None:
        """Adds an operator's span, so many times over."""
        pairs = (_Detail * len(details))(*(_Detail(k.encode(), v) for k, v in details.items()))
        span = _Span(name, b"operator", None, begin, end, pairs, len(details))
        self._call("trace", (_Span * times)(*[span] * times), c_uint64(times))

    def run(self, script: Callable[..., None], arguments: dict[str, Any]) -> None:
        try:
            script(self, **arguments)
        except Exception:
            self._call("fail", traceback.format_exc().encode())
            sys.exit(1)

    def _call(self, name: str, *arguments: object) -> None:
        self._check(getattr(self._library, f"paceline_{name}")(self._handle, *arguments))

    def _check(self, result: int) -> None:
        if result != 0:
            sys.exit(self._library.paceline_error().decode())
