"""A job for any framework, through NumPy.

    job = paceline.arrays.distribute({"w": w, "b": b}, paceline.arrays.Adam(lr=1e-3))
    for indices in job.batches(len(x), batch_size=256, epochs=5, shuffle=True):
        job.push(gradients_at(job.weights, x[indices], y[indices]))

The job holds the weights and runs the optimizer, so such a program needs `paceline run`.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from paceline._core import launch, library
from paceline._core.errors import UsageError
from paceline._core.library import Algorithm, Kind
from paceline._core.loop import Batching, MicroBatch, Request
from paceline._core.memory import FLOAT_BYTES, bytes_at, check_unwritten
from paceline._core.mode import shared_names
from paceline._core.program import Batches, Program
from paceline._core.trainer import Outcome, Task, TensorInfo

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Job", "Optimizer", "RMSprop", "distribute"]

Arrays = dict[str, NDArray[Any]]


@dataclass(slots=True)
class Optimizer:
    """Formulas and defaults are torch.optim's. A body may set a field from `job.step`."""

    _algorithm: ClassVar[Algorithm]
    lr: float = 1e-3
    weight_decay: float = 0

    def _describe(self) -> library.Optimizer:
        return library.Optimizer(self._algorithm, **dataclasses.asdict(self))


@dataclass(slots=True)
class SGD(Optimizer):
    _algorithm = Algorithm.SGD
    momentum: float = 0
    dampening: float = 0
    nesterov: bool = False


@dataclass(slots=True)
class Adam(Optimizer):
    _algorithm = Algorithm.ADAM
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    amsgrad: bool = False


@dataclass(slots=True)
class AdamW(Adam):
    _algorithm = Algorithm.ADAMW
    weight_decay: float = 0.01


@dataclass(slots=True)
class Adagrad(Optimizer):
    _algorithm = Algorithm.ADAGRAD
    lr: float = 0.01
    lr_decay: float = 0
    initial_accumulator_value: float = 0
    eps: float = 1e-10


@dataclass(slots=True)
class RMSprop(Optimizer):
    _algorithm = Algorithm.RMSPROP
    lr: float = 0.01
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0
    centered: bool = False


def distribute(
    weights: Mapping[str, ArrayLike],
    optimizer: Optimizer,
    *,
    buffers: Mapping[str, ArrayLike] | None = None,
    shared_buffers: bool | Iterable[str] = False,
    clip_grad_norm: float | None = None,
    clip_grad_value: float | None = None,
) -> "Job":
    """Makes a job that starts from these values, under these names.

    Args:
        weights: What is trained, in float32.
        optimizer: What the job runs.
        buffers: State that is not trained. Each micro-batch may push a new value: floats are
            averaged, and other types take the first micro-batch's.
        shared_buffers: In the modes async and easgd, the buffers whose values trainers take from
            each other, or True for all. Each trainer has its own of the rest.
        clip_grad_norm: Scales the whole step's gradient down to this Euclidean norm.
        clip_grad_value: Then limits the magnitude of each of its elements.
    """
    shared = shared_names(shared_buffers, buffers or {})
    return Job(weights, buffers or {}, shared, optimizer, (clip_grad_norm, clip_grad_value))


class Job(Program):
    """Made by `distribute`."""

    def __init__(
        self,
        weights: Mapping[str, ArrayLike],
        buffers: Mapping[str, ArrayLike],
        shared: list[str],
        optimizer: Optimizer,
        clipping: tuple[float | None, float | None],
    ) -> None:
        if not hasattr(optimizer, "_algorithm"):
            raise UsageError(
                f"the job cannot run {type(optimizer).__name__}: use SGD, Adam, AdamW, Adagrad "
                "or RMSprop of paceline.arrays"
            )
        if not (launched := launch.claim()):
            raise UsageError("paceline.arrays needs a job: start this with `paceline run -- ...`")
        super().__init__(launched)
        self._launched, self._optimizer, self._clipping = launched, optimizer, clipping
        self._weights = {name: np.array(value) for name, value in weights.items()}
        self._buffers = {name: np.array(value) for name, value in buffers.items()}
        self._infos = [
            TensorInfo(name, array.shape, array.dtype.name, kind, shared=name in shared)
            for kind, arrays in ((Kind.PARAMETER, self._weights), (Kind.BUFFER, self._buffers))
            for name, array in arrays.items()
        ]
        for info in self._infos:
            types = ("float32",) if info.kind == Kind.PARAMETER else library.DTYPES
            if info.dtype not in types:
                raise UsageError(f"{info.name} is {info.dtype}: make it {' or '.join(types)}")
        self._offsets: list[int] = []
        self._views: dict[int, Arrays] = {}
        self._pushed: set[str] | None = None

    @property
    def weights(self) -> Mapping[str, NDArray[np.float32]]:
        """Read-only. From the first loop on they are views of the job's, and follow its steps."""
        return self._weights

    @property
    def buffers(self) -> Mapping[str, NDArray[Any]]:
        """Read-only, like `weights`."""
        return self._buffers

    def batches(
        self,
        samples: int,
        batch_size: int = 1,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> Batches[NDArray[np.int64]]:
        """As in `paceline.Job`, but over a number of samples. It yields their indices."""
        request = Request.check(
            Batching(samples, batch_size, bool(shuffle), bool(drop_last)), epochs, steps
        )

        def indices(_: Task, micro_batch: MicroBatch) -> NDArray[np.int64]:
            return np.array(micro_batch.samples, dtype=np.int64)

        return Batches(
            request.steps, lambda: self._run([request], lambda _: contextlib.nullcontext(indices))
        )

    def push(
        self,
        gradients: Mapping[str, ArrayLike | None],
        buffers: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Gives the gradients of this micro-batch's mean loss, and any buffers' new values.

        A weight without a gradient is left alone by the optimizer, which one of zeros is not.
        """
        task = self._body("push()")
        if self._pushed is not None:
            raise UsageError("the body called job.push() twice: add the gradients up and push once")
        given = {name: value for name, value in gradients.items() if value is not None}
        output = self._views_at(task.output, task.floats)
        for values, known in (
            (given, self._weights),
            ({**self._buffers, **(buffers or {})}, self._buffers),
        ):
            for name, value in values.items():
                if name not in known or np.shape(value) != known[name].shape:
                    raise UsageError(f"distribute() was given no {name} of shape {np.shape(value)}")
                output[name][...] = value
        self._pushed = {*given, *self._buffers}

    def _declare(self) -> None:
        self._offsets = self._launched.declare(
            self._infos, [self._optimizer._describe()], *self._clipping
        )

    def _initialize(self, task: Task) -> Outcome:
        initial = self._weights | self._buffers
        for name, view in self._views_at(task.output, task.floats).items():
            view[...] = initial[name]
        del self._views[task.output]  # That memory is for this task only.
        return Outcome()

    def _follow(self, task: Task) -> None:
        self._pushed = None
        if task.weights not in self._views:
            for name, view in self._views_at(task.weights, task.floats).items():
                view.flags.writeable = False
                (self._weights if name in self._weights else self._buffers)[name] = view

    def _finish_body(self, task: Task, outcome: Outcome) -> None:
        if self._pushed is None and outcome.weight > 0:
            raise UsageError(
                "the body ended without job.push(). To leave a batch out, call job.weight(0)"
            )
        check_unwritten(self._launched, self._infos, self._offsets)
        outcome.absent = bytes(info.name not in (self._pushed or ()) for info in self._infos)
        outcome.groups = [self._optimizer._describe()]

    def _views_at(self, address: int, floats: int) -> Arrays:
        if address not in self._views:
            memory = bytes_at(address, floats)
            self._views[address] = {
                info.name: np.ndarray(info.shape, info.dtype, memory, FLOAT_BYTES * offset)
                for info, offset in zip(self._infos, self._offsets, strict=True)
            }
        return self._views[address]
