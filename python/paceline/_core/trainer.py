"""Where a program's tasks come from: the worker that started it or, alone, the program itself."""

import ctypes
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_char_p, c_uint64
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from paceline._core import library
from paceline._core.errors import UsageError
from paceline._core.library import Kind, Merge, Next, StageKind, TaskKind
from paceline._core.sources import SourceWatch

# Arrays of these two types are contiguous.
Ids = NDArray[np.int64]
Rows = NDArray[np.float32]


class Keying(NamedTuple):
    """How a keyed table makes and forgets its rows."""

    deviation: float = 0
    admit_after: int = 0
    evict_after: int = 0


@dataclass
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    dtype: str
    kind: Kind
    group: int = 0
    aliases: tuple[str, ...] = ()
    hidden: bool = False
    keying: Keying = field(default_factory=Keying)
    shared: bool = False
    merge: Merge = Merge.MEAN
    frozen: bool = False

    @property
    def stored_dtype(self) -> str:
        """Its type in the job's flat arrays."""
        return "float32" if self.kind == Kind.PARAMETER else self.dtype

    def describe(self) -> library.Tensor:
        return library.Tensor(
            name=_encode(self.name),
            shape=_array(c_uint64, self.shape),
            rank=len(self.shape),
            group=self.group,
            kind=self.kind,
            dtype=library.DTYPES.index(self.dtype),
            aliases=_array(c_char_p, [_encode(alias) for alias in self.aliases]),
            alias_count=len(self.aliases),
            hidden=self.hidden,
            shared=self.shared,
            merge=self.merge,
            frozen=self.frozen and self.kind == Kind.PARAMETER,
            **self.keying._asdict(),
        )

    def first_rows(self, seed: int, ids: Ids, rows: Rows) -> None:
        """Writes what a keyed table holds for these ids while they have no rows."""
        library.load().paceline_first_rows_sized(
            seed, self.describe(), ids.ctypes.data, ids.size, rows.ctypes.data, library.SIZES
        )


class Task(NamedTuple):
    kind: int
    step: int = 0
    micro_batch: int = 0
    chief: bool = True
    data: bytes = b""
    # `weights` and `output` are addresses, and `floats` is the length of an array at either.
    weights: int = 0
    output: int = 0
    floats: int = 0
    seed: int = 0
    absent: bytes = b""
    offer: bool = False
    batch: int = 0  # The step whose samples and seed it has.
    profile: bool = False
    scale: float = 1
    grad_norm: float = 0
    checked: bool = False  # The micro-batch is computed twice.
    same_weights: bool = False  # As the last micro-batch had.
    next_step: int = 0
    next_micro_batch: int = 0
    previewed: bool = False
    foreseen: bool = False  # The worker has yet to give it, so it has no `output`: see ahead.py.


class Span(NamedTuple):
    name: str
    category: str
    track: str
    # In nanoseconds, as by time.time_ns().
    begin: int
    end: int
    details: Sequence[tuple[str, str]] = ()

    def describe(self) -> library.Span:
        details = [library.Detail(_encode(name), _encode(value)) for name, value in self.details]
        return library.Span(
            *(_encode(self.name), _encode(self.category), _encode(self.track)),
            *(self.begin, self.end, _array(library.Detail, details), len(details)),
        )


class Evidence(NamedTuple):
    """Has a micro-batch checked, and helps to explain a check that fails: see paceline_outcome."""

    loaded: int = 0
    sample_names: str = ""
    changed: str = ""
    platform: str = ""
    deterministic: bool = False


@dataclass
class Outcome:
    weight: float = 0
    absent: bytes | None = None
    groups: Sequence[library.Optimizer] = ()
    data: bytes = b""
    updates: Sequence[int] = ()
    retract: bool = False
    samples: int = 0
    gathered: bytes = b""
    next: Next = Next.PASS
    saved: memoryview | None = None  # In place of `data`: the start of what reserve() has given.
    evidence: Evidence | None = None
    # Whatever has to wait for a GPU. It is done when the task is completed.
    deferred: list[Callable[[], None]] = field(default_factory=list)

    def settle(self) -> None:
        while self.deferred:
            self.deferred.pop(0)()


class Trainer(Protocol):
    job: library.Job

    def begin(self, stage: library.Stage) -> None: ...
    def next(self) -> Task: ...
    def loaded(self) -> None: ...
    def complete(self, outcome: Outcome) -> None: ...
    def share(self, topic: int, data: bytes) -> list[bytes]: ...
    def log(self, name: str, value: float) -> None: ...
    def warn(self, message: str) -> None: ...


def _encode(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def _array(ctype: type, items: Sequence[object]) -> object:
    return (ctype * len(items))(*items) if items else None  # type: ignore[operator]


def _bytes_at(address: int | None, count: int) -> bytes:
    """Unlike ctypes.string_at(), it takes more than 2 GiB."""
    return (ctypes.c_char * count).from_address(address).raw if address and count else b""


def _view_at(address: int | None, count: int) -> memoryview:
    return memoryview((ctypes.c_char * count).from_address(address or 0) if count else b"").cast(
        "B"
    )


def pieces_of(joined: bytes) -> list[bytes]:
    """libpaceline puts each after its length."""
    pieces, end = [], 0
    while end < len(joined):
        begin = end + 8
        end = begin + int.from_bytes(joined[end:begin], sys.byteorder)
        pieces.append(joined[begin:end])
    return pieces


def list_of(table: int, ids: Ids) -> library.Ids:
    return library.Ids(table, ids.ctypes.data, ids.size)


class LaunchedTrainer:
    def __init__(self) -> None:
        self._library = library.load()
        self.handle = ctypes.c_void_p()
        self._task = library.Task()
        self._library.paceline_connect_sized(self.handle, library.SIZES)
        self.job: library.Job = self._library.paceline_get_job(self.handle).contents
        self._tensor_count = 0
        self.is_replica = False
        self.before_failure: Callable[[str], str] = str  # It may add to the message.
        self.sources = SourceWatch()
        # Unlike the other calls, a lookup is made wherever the program uses its model.
        self._process, self.turn = os.getpid(), threading.Lock()

    @property
    def output(self) -> int:
        """That of the task in hand."""
        return int(self._task.output)

    def is_all_on_servers(self, has_tables: bool) -> bool:
        """Whether the job's strategy is `ps`, or will be once it has such a model."""
        strategy = json.loads(self.job.spec).get("strategy", "STRATEGY_AUTO")
        return strategy == "STRATEGY_PS" or (strategy == "STRATEGY_AUTO" and not has_tables)

    def states_copies(self) -> bool:
        """Whether the job's spec has `stateCopies`."""
        return "stateCopies" in json.loads(self.job.spec)

    def declare(
        self,
        tensors: Sequence[TensorInfo],
        groups: Sequence[library.Optimizer],
        clip_grad_norm: float | None,
        clip_grad_value: float | None,
        *,
        resident: bool = False,
        replicated: bool = False,
    ) -> list[int]:
        """Returns where each tensor starts, in floats."""
        for name, path in self.sources.finish():
            self._library.paceline_add_source(self.handle, _encode(name), bytes(path), False)
        self._tensor_count, self.is_replica = len(tensors), replicated
        described = [tensor.describe() for tensor in tensors]
        declaration = library.Declaration(
            tensors=_array(library.Tensor, described),
            groups=_array(library.Optimizer, groups),
            tensor_count=len(tensors),
            group_count=len(groups),
            clip_grad_norm=clip_grad_norm or 0,
            clip_grad_value=clip_grad_value or 0,
            catch_writes=True,
            resident=resident,
            replicated=replicated,
            rewrites_outputs=True,
        )
        offsets = (c_uint64 * len(tensors))()
        self._library.paceline_declare(self.handle, declaration, offsets)
        return list(offsets)

    def begin(self, stage: library.Stage) -> None:
        self._library.paceline_begin(self.handle, stage)

    def next(self) -> Task:
        task = self._task
        self._library.paceline_next(self.handle, task)
        data = _bytes_at(task.data, task.data_bytes) if task.data_bytes else b""
        absent = _bytes_at(task.absent, self._tensor_count) if task.absent else b""
        return Task(
            *(task.kind, task.step, task.micro_batch, bool(task.chief), data),
            *(task.weights, task.output or 0, task.floats),
            seed=task.seed,
            absent=absent,
            offer=bool(task.offer),
            batch=task.batch,
            profile=bool(task.profile),
            scale=task.scale,
            grad_norm=task.grad_norm,
            checked=bool(task.checked),
            same_weights=bool(task.same_weights),
            next_step=task.next_step,
            next_micro_batch=task.next_micro_batch,
            previewed=bool(task.previewed),
        )

    def loaded(self) -> None:
        self._library.paceline_loaded(self.handle)

    def loaded_next(self, nanoseconds: int) -> None:
        self._library.paceline_loaded_next(self.handle, nanoseconds)

    def rescaling(self) -> None:
        self._library.paceline_rescaling(self.handle)

    def check_not_forked(self) -> None:
        if os.getpid() != self._process:
            raise UsageError(
                "a table's rows reach only the trainer itself, and not a process that it forks, "
                "such as a DataLoader's worker: look them up in the body"
            )

    def gather(self, table: int, ids: Ids, rows: Rows) -> None:
        self.check_not_forked()
        with self.turn:
            self._library.paceline_gather(self.handle, list_of(table, ids), rows.ctypes.data)

    def prefetch(self, lists: Sequence[tuple[int, Ids]]) -> None:
        described = _array(library.Ids, [list_of(*each) for each in lists])
        self._library.paceline_prefetch(self.handle, described, len(lists))

    def scatter(self, table: int, ids: Ids, gradients: Rows) -> None:
        self._library.paceline_scatter(self.handle, list_of(table, ids), gradients.ctypes.data)

    def await_weights(self) -> None:
        self._library.paceline_await_weights(self.handle)

    def weigh(self, weight: float) -> None:
        self._library.paceline_weigh(self.handle, weight)

    def offer(self, begin: int, end: int) -> None:
        self._library.paceline_offer(self.handle, begin, end)

    def trace(self, spans: Sequence[Span]) -> None:
        described = _array(library.Span, [span.describe() for span in spans])
        self._library.paceline_trace(self.handle, described, len(spans))

    def complete(self, outcome: Outcome) -> None:
        outcome.settle()
        described = library.Outcome(
            outcome.weight,
            outcome.absent,
            _array(library.Optimizer, outcome.groups),
            outcome.data,
            len(outcome.data),
            _array(c_uint64, outcome.updates),
            outcome.retract,
            *(outcome.samples, outcome.gathered, len(outcome.gathered), outcome.next),
        )
        if outcome.saved is not None:
            described.data = ctypes.addressof(ctypes.c_char.from_buffer(outcome.saved))
            described.data_bytes = len(outcome.saved)
        if evidence := outcome.evidence:
            described.check = True
            for name, value in evidence._asdict().items():
                setattr(described, name, _encode(value) if isinstance(value, str) else value)
        self._library.paceline_complete(self.handle, described)

    def reserve(self, size: int) -> memoryview:
        room = ctypes.c_void_p()
        self._library.paceline_reserve(self.handle, size, room)
        return _view_at(room.value, size)

    def copy_on_write(self, array: int) -> int:
        copy = ctypes.c_void_p()
        self._library.paceline_copy_on_write(self.handle, array, copy)
        return copy.value or 0

    def update(
        self,
        groups: Sequence[library.Optimizer] = (),
        stepped: bytes | None = None,
        scale: float = 1,
        limit: float = 0,
    ) -> None:
        described = _array(library.Optimizer, groups)
        self._library.paceline_update(self.handle, described, stepped, scale, limit)

    def amend(self, size: int) -> None:
        self._library.paceline_amend(self.handle, size)

    def forget_writes(self) -> None:
        self._library.paceline_forget_writes(self.handle)

    def read_gradient(self, step: int) -> int:
        mean = ctypes.c_void_p()
        self._library.paceline_read_gradient(self.handle, step, mean)
        return mean.value or 0

    def foreign(self) -> bytes:
        return _bytes_at(self._library.paceline_foreign(self.handle), self._tensor_count)

    def deposit(self, size: int) -> None:
        self._library.paceline_deposit(self.handle, size)

    def on_wanted(self, deposit: Callable[[bytes], None]) -> None:
        def call(_: int, wanted: int) -> int:
            try:
                deposit(_bytes_at(wanted, self._tensor_count))
            except Exception:  # It cannot pass through libpaceline.
                self.fail(traceback.format_exc())
                return -1
            return 0

        self._depositor = library.DEPOSITOR(call)
        self._library.paceline_on_wanted(self.handle, self._depositor, None)

    def read_own_states(self, wanted: bytes) -> memoryview:
        records, size = ctypes.c_void_p(), c_uint64()
        self._library.paceline_read_own_states(self.handle, wanted, records, size)
        return _view_at(records.value, size.value)

    def share(self, topic: int, data: bytes) -> list[bytes]:
        found, size = ctypes.c_void_p(), c_uint64()
        self._library.paceline_share(self.handle, topic, data, len(data), found, size)
        return pieces_of(_bytes_at(found.value, size.value))

    def read_state(self, array: int, address: int) -> list[int]:
        """Returns how often each tensor has been updated."""
        updates = (c_uint64 * self._tensor_count)()
        self._library.paceline_read_state(self.handle, array, address, updates)
        return list(updates)

    def set_final_weights(self, address: int) -> None:
        self._library.paceline_set_final_weights(self.handle, address)

    def log(self, name: str, value: float) -> None:
        self._library.paceline_log(self.handle, _encode(name), value)

    def warn(self, message: str) -> None:
        print(f"paceline: warning: {message}", file=sys.stderr)
        self._library.paceline_warn(self.handle, _encode(message))

    def fail(self, message: str) -> None:
        self._library.paceline_fail(self.handle, _encode(self.before_failure(message)))

    def find_write(self) -> int | None:
        """Where the weights were first written to, in floats."""
        offset: int = self._library.paceline_find_write(self.handle)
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
            yield Task(TaskKind.COMPUTE, step, data=self._carried, batch=step)
            self._carried = self._completed
        yield Task(TaskKind.PROCEED, data=self._completed)

    def next(self) -> Task:
        return next(self._tasks)

    def loaded(self) -> None:
        """There are no metrics to keep the time."""

    def complete(self, outcome: Outcome) -> None:
        outcome.settle()
        self._completed = outcome.data

    def share(self, topic: int, data: bytes) -> list[bytes]:
        return []

    def log(self, name: str, value: float) -> None:
        """There is no ledger to keep it."""

    def warn(self, message: str) -> None:
        print(f"paceline: warning: {message}", file=sys.stderr)


class LoneReplicaTrainer(LoneTrainer):
    """The same for a program that takes its steps itself, and so says when each loop ends."""

    def __init__(self) -> None:
        super().__init__()
        self._outcome = Outcome()

    def _tasks_of(self, stage: library.Stage) -> Iterator[Task]:
        if stage.kind == StageKind.CALL:
            yield Task(TaskKind.ONCE)
        for task in self._passes() if stage.kind == StageKind.LOOP else ():
            yield task
            if self._outcome.next == Next.LOOP_END:
                break
        yield Task(TaskKind.PROCEED, data=self._outcome.data)

    def _passes(self) -> Iterator[Task]:
        while True:
            yield Task(TaskKind.COMPUTE, data=self._carried)
            self._carried, gathered = self._outcome.data, self._outcome.gathered
            yield Task(TaskKind.APPLY, data=len(gathered).to_bytes(8, sys.byteorder) + gathered)

    def complete(self, outcome: Outcome) -> None:
        outcome.settle()
        self._outcome = outcome
