"""A trainer over libpaceline's C ABI. It imports nothing heavy, so that it starts at once.

for task in trainer.train({"w": [0.0]}, steps=2, lr=0.1):
    task.gradient = {"w": [2 * task.weights["w"][0] - 1]}
"""

import ctypes
import sys
import traceback
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_double, c_float, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any

Tensors = dict[str, list[float]]
Group = dict[str, Any]  # An optimizer's "algorithm", and its fields as in torch.optim.

_ALGORITHMS = ["sgd", "adam", "adamw", "adagrad", "rmsprop"]
_FLAGS = ["nesterov", "amsgrad", "centered", "maximize"]
_AMOUNTS = ["lr", "weight_decay", "momentum", "dampening", "beta1", "beta2", "eps", "alpha"]
_AMOUNTS += ["lr_decay", "initial_accumulator_value"]
_INITIALIZE, _COMPUTE, _FINISH = range(3)


class _Job(ctypes.Structure):
    _fields_ = (("seed", c_uint64), ("trainer", c_uint32), ("threads", c_uint32))


class _Optimizer(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint32),
        *((name, c_uint8) for name in _FLAGS),
        *((name, c_double) for name in _AMOUNTS),
    )


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("shape", POINTER(c_uint64)),
        ("rank", c_uint32),
        *((name, c_uint32) for name in ("group", "kind", "dtype")),
        ("aliases", c_void_p),
        ("alias_count", c_uint32),
        ("hidden", c_uint8),
    )


class _Declaration(ctypes.Structure):
    _fields_ = (
        ("tensors", POINTER(_Tensor)),
        ("groups", POINTER(_Optimizer)),
        ("tensor_count", c_uint32),
        ("group_count", c_uint32),
        ("clip_grad_norm", c_double),
        ("clip_grad_value", c_double),
        ("data_size", c_uint64),
        ("batch_size", c_uint64),
        ("steps", c_uint64),
        ("shuffle", c_uint8),
        ("drop_last", c_uint8),
        ("catch_writes", c_uint8),
    )


class _Task(ctypes.Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("micro_batch", c_uint32),
        ("step", c_uint64),
        ("seed", c_uint64),
        ("samples", POINTER(c_uint64)),
        ("sample_count", c_uint64),
        ("weights", POINTER(c_float)),
        ("output", POINTER(c_float)),
        ("chief", c_uint8),
        ("floats", c_uint64),
        ("data", c_void_p),
        ("data_bytes", c_uint64),
    )


class _Outcome(ctypes.Structure):
    _fields_ = (
        ("weight", c_double),
        ("absent", POINTER(c_uint8)),
        ("groups", POINTER(_Optimizer)),
        ("data", c_char_p),
        ("data_bytes", c_uint64),
        ("updates", c_void_p),
    )


def _optimizers(groups: list[Group]) -> ctypes.Array[_Optimizer]:
    numbered = (g | {"algorithm": _ALGORITHMS.index(g.get("algorithm", "sgd"))} for g in groups)
    return (_Optimizer * len(groups))(*(_Optimizer(**group) for group in numbered))


class Task:
    """A micro-batch. The loop's body sets `gradient`, and may change `weight` and `groups`."""

    def __init__(self, raw: _Task, weights: Tensors, groups: list[Group]) -> None:
        self.step: int = raw.step
        self.micro_batch: int = raw.micro_batch
        self.samples: list[int] = raw.samples[: raw.sample_count]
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
        self._check(self._library.paceline_connect(ctypes.byref(self._handle)))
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
        **declared: float,
    ) -> Iterator[Task]:
        """`groups` has one optimizer, or one for each tensor. The default is SGD at `lr`."""
        groups = groups or [{"lr": lr}]
        tensors = (
            _Tensor(name.encode(), (c_uint64 * 1)(len(values)), 1, i % len(groups))
            for i, (name, values) in enumerate(initial.items())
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
                for i, value in enumerate(tensor, start=begins[name]):
                    raw.output[i] = value

        raw = _Task()
        while raw.kind != _FINISH:
            self._call("next", ctypes.byref(raw))
            outcome = None
            if raw.kind == _INITIALIZE:
                write(initial)
            elif raw.kind == _COMPUTE:
                weights = {n: raw.weights[at : at + len(initial[n])] for n, at in begins.items()}
                task = Task(raw, weights, groups)
                yield task
                write(task.gradient)
                absent = (c_uint8 * len(initial))(*(name not in task.gradient for name in initial))
                outcome = ctypes.byref(_Outcome(task.weight, absent, _optimizers(task.groups)))
            elif raw.chief:
                self.is_chief = True
                self.log("chief", self.index)
            self._call("complete", outcome)

    def log(self, name: str, value: float) -> None:
        self._call("log", name.encode(), c_double(value))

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
