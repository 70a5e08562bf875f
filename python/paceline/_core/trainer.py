"""Where a program's tasks come from: the worker that started it or, alone, the program itself."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from ctypes import c_char_p, c_uint64
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from paceline._core import library
from paceline._core.library import Kind, StageKind, TaskKind


@dataclass
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    dtype: str
    kind: Kind
    group: int = 0
    aliases: tuple[str, ...] = ()
    hidden: bool = False


class Task(NamedTuple):
    kind: int
    step: int = 0
    micro_batch: int = 0
    chief: bool = True
    data: bytes = b""
    # Addresses, and the length of an array at either.
    weights: int = 0
    output: int = 0
    floats: int = 0


@dataclass
class Outcome:
    weight: float = 0
    absent: bytes | None = None
    groups: Sequence[library.Optimizer] = ()
    data: bytes = b""
    updates: Sequence[int] = ()


class Trainer(Protocol):
    job: library.Job

    def begin(self, stage: library.Stage) -> None: ...
    def next(self) -> Task: ...
    def complete(self, outcome: Outcome) -> None: ...
    def log(self, name: str, value: float) -> None: ...
    def warn(self, message: str) -> None: ...


def _encode(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def _array(ctype: type, items: Sequence[object]) -> object:
    return (ctype * len(items))(*items) if items else None  # type: ignore[operator]


class LaunchedTrainer:
    def __init__(self) -> None:
        self._library = library.load()
        self._handle = ctypes.c_void_p()
        self._task = library.Task()
        self._library.paceline_connect(self._handle)
        self.job: library.Job = self._library.paceline_get_job(self._handle).contents

    def declare(
        self,
        tensors: Sequence[TensorInfo],
        groups: Sequence[library.Optimizer],
        clip_grad_norm: float | None,
        clip_grad_value: float | None,
    ) -> list[int]:
        """Returns where each tensor starts, in floats."""
        described = [
            library.Tensor(
                name=_encode(tensor.name),
                shape=_array(c_uint64, tensor.shape),
                rank=len(tensor.shape),
                group=tensor.group,
                kind=tensor.kind,
                dtype=library.DTYPES.index(tensor.dtype),
                aliases=_array(c_char_p, [_encode(alias) for alias in tensor.aliases]),
                alias_count=len(tensor.aliases),
                hidden=tensor.hidden,
            )
            for tensor in tensors
        ]
        declaration = library.Declaration(
            tensors=_array(library.Tensor, described),
            groups=_array(library.Optimizer, groups),
            tensor_count=len(tensors),
            group_count=len(groups),
            clip_grad_norm=clip_grad_norm or 0,
            clip_grad_value=clip_grad_value or 0,
            catch_writes=True,
        )
        offsets = (c_uint64 * len(tensors))()
        self._library.paceline_declare(self._handle, declaration, offsets)
        return list(offsets)

    def begin(self, stage: library.Stage) -> None:
        self._library.paceline_begin(self._handle, stage)

    def next(self) -> Task:
        task = self._task
        self._library.paceline_next(self._handle, task)
        data = ctypes.string_at(task.data, task.data_bytes)
        return Task(
            *(task.kind, task.step, task.micro_batch, bool(task.chief), data),
            *(task.weights, task.output or 0, task.floats),
        )

    def complete(self, outcome: Outcome) -> None:
        described = library.Outcome(
            outcome.weight,
            outcome.absent,
            _array(library.Optimizer, outcome.groups),
            outcome.data,
            len(outcome.data),
            _array(c_uint64, outcome.updates),
        )
        self._library.paceline_complete(self._handle, described)

    def log(self, name: str, value: float) -> None:
        self._library.paceline_log(self._handle, _encode(name), value)

    def warn(self, message: str) -> None:
        print(f"paceline: warning: {message}", file=sys.stderr)
        self._library.paceline_warn(self._handle, _encode(message))

    def fail(self, message: str) -> None:
        self._library.paceline_fail(self._handle, _encode(message))

    def find_write(self) -> int | None:
        """Where the weights were first written to, in floats."""
        offset: int = self._library.paceline_find_write(self._handle)
        return None if offset < 0 else offset


class LoneTrainer:
    """Takes the steps of a job with seed 0 and one micro-batch."""

    def __init__(self) -> None:
        self.job = library.Job(micro_batches=1)
        self._tasks: Iterator[Task] = iter(())
        self._carried = self._completed = b""

    def begin(self, stage: library.Stage) -> None:
        self._tasks = self._tasks_of(stage)

    def _tasks_of(self, stage: library.Stage) -> Iterator[Task]:
        if stage.kind == StageKind.CALL:
            yield Task(TaskKind.ONCE)
        for step in range(stage.step + 1, stage.step + stage.steps + 1):
            yield Task(TaskKind.COMPUTE, step, data=self._carried)
            self._carried = self._completed
        yield Task(TaskKind.PROCEED, data=self._completed)

    def next(self) -> Task:
        return next(self._tasks)

    def complete(self, outcome: Outcome) -> None:
        self._completed = outcome.data

    def log(self, name: str, value: float) -> None:
        """There is no ledger to keep it."""

    def warn(self, message: str) -> None:
        print(f"paceline: warning: {message}", file=sys.stderr)
