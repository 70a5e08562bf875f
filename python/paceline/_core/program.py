"""A program's way through its job: loops of steps, and calls that run once."""

import abc
import atexit
import bisect
import contextlib
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, Generic, SupportsFloat, TypeVar, cast

from paceline._core import launch, library, packing, randomness
from paceline._core.errors import UsageError
from paceline._core.library import StageKind, TaskKind
from paceline._core.loop import Loop, MicroBatch, Request
from paceline._core.mode import Mode, has_first_rules
from paceline._core.trainer import Outcome, Task, Trainer

T = TypeVar("T")

_UNTRACED = contextlib.nullcontext()
_MOST_RECORDED_BYTES = 1 << 20
_LEFT_THE_BODY = (
    "the loop over job.batches() was left before its end, by break, return, an exit or an "
    "exception. Other trainers cannot follow that: give the loop steps=, decide between two "
    "loops with job.once(), or use job.steps(), which takes a break"
)
_LEFT_THE_CALL = (
    "the function of {} raised an exception, and the program went on. Other trainers "
    "cannot follow that: catch it inside the function"
)

Load = Callable[[Task, MicroBatch], T]
Loader = Callable[[Loop], contextlib.AbstractContextManager[Load[T]]]


class Batches(Generic[T]):
    """Each `for` over it takes its steps again, from where the job then is."""

    def __init__(self, steps: int | Callable[[], int], run: Callable[[], Iterator[T]]) -> None:
        self._steps, self._run = steps, run

    def __len__(self) -> int:
        """The steps. The body of a loop over `batches` may run more or fewer times."""
        return self._steps() if callable(self._steps) else self._steps

    def __iter__(self) -> Iterator[T]:
        return self._run()


class _CarryBetweenLoops(MutableMapping[str, Any]):
    """Outside a body there is no micro-batch to own anything. All of them can be cleared."""

    def __init__(self, on_clear: Callable[[], None]) -> None:
        self._on_clear = on_clear

    def clear(self) -> None:
        self._on_clear()

    def _refuse(self, *_: object) -> Any:
        raise UsageError("job.carry belongs to a micro-batch: outside the body, only clear() it")

    __getitem__ = __setitem__ = __delitem__ = __iter__ = __len__ = _refuse


class Program(abc.ABC):
    """What the jobs of all frameworks have in common."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._declared = False
        self._device = "cpu"  # The type of the model's device, once the model is declared.
        self._mode = Mode.of(trainer.job.spec)
        self._is_trusting = has_first_rules(trainer.job.spec)
        self._loops: list[Loop] = []  # Every loop so far, including the present one.
        self._stages = 0
        self._inside: str | None = None  # What the program is in, if not between stages.
        self._abandoned: str | None = None  # Why the program cannot go on.
        self._seed: int = trainer.job.seed
        self._chief = self._has_looped = False
        self._asked_for_chief = False  # Since the last loop.
        self._results: dict[str, float] = {}  # What has been logged outside micro-batches.
        self._cleared_at = 0
        # The kinds of task that are done out of the program's sight.
        self._optimizer_tasks = {TaskKind.APPLY, TaskKind.SAVE, TaskKind.LOAD, TaskKind.CHECKSUM}
        self._optimizer_task: Task | None = None  # While the program's own optimizers run.

        # The state of the body that is running.
        self._task: Task | None = None
        self._micro_batch = MicroBatch(0, 0, [], [])
        self._weight = 0.0
        self._carry: dict[str, Any] = {}
        self._own_carry = b""  # The framework's, which the program cannot see or clear.

    @property
    def step(self) -> int:
        """In the body, the step being computed, from 1. Outside, the steps that are over."""
        task = self._task or self._optimizer_task
        return task.step if task else self._loops[-1].last_step if self._loops else 0

    @property
    def epoch(self) -> int:
        """The epoch of the samples being computed, from 0."""
        self._body("epoch")
        return self._micro_batch.epoch

    @property
    def micro_batch(self) -> int:
        """The number of the micro-batch being computed, from 0."""
        return self._body("micro_batch").micro_batch

    @property
    def seed(self) -> int:
        """What the global generators were seeded with for this body."""
        self._body("seed")
        return self._micro_batch.seed

    @property
    def is_chief(self) -> bool:
        """True in one trainer, from the first loop on. The job succeeds when that exits with 0."""
        if self._abandoned:
            raise UsageError(self._abandoned)
        self._asked_for_chief = self._asked_for_chief or not self._inside
        return self._chief

    @property
    def carry(self) -> MutableMapping[str, Any]:
        """What this micro-batch number keeps from step to step, whichever trainer computes it."""
        return self._carry if self._task else _CarryBetweenLoops(self._clear_carry)

    def weight(self, weight: SupportsFloat) -> None:
        """Sets this micro-batch's share in the step's mean, such as its tokens. 0 adds nothing."""
        self._body("weight()")
        self._weight = float(weight)
        if not 0 <= self._weight < math.inf:
            raise UsageError(f"job.weight() takes a finite number from 0, not {self._weight}")

    def log(self, **numbers: SupportsFloat) -> None:
        """In the body, `loss` goes to the ledger. Outside, the chief's become the job's metrics."""
        if self._inside and not self._task:
            raise UsageError(
                "return numbers from the function of job.once(), and log them after it"
            )
        for name, number in numbers.items():
            value = as_float(number)
            if not self._task:
                self._results[name] = value
            if self._declared:
                self._trainer.log(name, value)

    def once(self, function: Callable[[], T]) -> T:
        """Runs `function` on one trainer, at the committed weights, and returns its result in all.

        The result is recorded, so a trainer that starts later gets it without running anything.
        """
        return self._call("job.once()", function, shared=False)

    # A framework's part.

    @abc.abstractmethod
    def _declare(self) -> None: ...

    @abc.abstractmethod
    def _initialize(self, task: Task) -> Outcome: ...

    @abc.abstractmethod
    def _follow(self, task: Task) -> None:
        """Makes the model that of the task's weights."""

    @abc.abstractmethod
    def _finish_body(self, task: Task, outcome: Outcome) -> None:
        """Adds the gradient to the outcome."""

    def _run_own_optimizers(self, task: Task) -> Outcome:
        """Steps, saves or loads the program's own optimizers."""
        raise AssertionError("the program has declared no optimizer of its own")

    def _aside(self) -> contextlib.AbstractContextManager[None]:
        """Around what only this trainer does, to undo what that does to the program's state."""
        return contextlib.nullcontext()

    def _traced(self, task: Task) -> contextlib.AbstractContextManager[None]:
        """Around the work of a task that has `profile` set, to add spans to its trace."""
        return contextlib.nullcontext()

    def _call(self, name: str, function: Callable[[], T], *, shared: bool) -> T:
        """A stage whose result is recorded. If it is `shared`, every trainer makes the call."""
        with self._stage(name, _LEFT_THE_CALL.format(name)):
            for task in self._tasks(library.Stage(StageKind.CALL, self.step, shared=shared)):
                if task.kind == TaskKind.PROCEED:
                    return cast(T, self._unpack(task.data))
                randomness.seed_all(self._stage_seed())
                with self._aside():
                    result = self._pack(function(), f"the result of {name}")
                if shared and launch.trainer and len(result) > _MOST_RECORDED_BYTES:
                    raise UsageError(
                        f"the results of {name} take {len(result)} bytes, but between two loops "
                        f"they are recorded, and may take {_MOST_RECORDED_BYTES}. Have the "
                        "function return sums or counts, or evaluate in a loop over job.steps()"
                    )
                self._trainer.complete(Outcome(data=result))
        raise AssertionError("a stage ends with PROCEED")

    def _run(self, requests: Iterable[Request], loader: Loader[T]) -> Iterator[T]:
        """Yields what the loader makes of each micro-batch that this trainer gets."""
        for request in requests:
            if request.steps == 0:
                continue
            with self._stage("a loop over job.batches()", _LEFT_THE_BODY):
                loop = self._begin_loop(request)
                with loader(loop) as load:
                    for task in self._tasks(loop.stage):
                        if task.kind == TaskKind.COMPUTE:
                            yield from self._compute(loop, task, load)

    def _compute(self, loop: Loop, task: Task, load: Load[T]) -> Iterator[T]:
        self._micro_batch = loop.micro_batch(task.batch, task.micro_batch)
        # A sampler's batch may be too short to reach it. The body still runs, on samples that add
        # nothing, since only the body knows the step's hyperparameters.
        if is_spare := not self._micro_batch.samples:
            self._micro_batch = loop.micro_batch(task.batch, 0)
        batch = load(task, self._micro_batch)
        self._trainer.loaded()
        with self._traced(task) if task.profile else _UNTRACED:
            self._begin_body(task, batch)
            yield batch
            outcome = self._end_body(task)
        if loop.order and self._mode.round_length == 1:
            outcome.samples = loop.step_samples(task.batch)
        if is_spare:
            outcome.weight, outcome.data = 0, task.data
        self._trainer.complete(outcome)

    def _next_loop(self, request: Request) -> Loop:
        start = Loop(request.batching, self._seed, self._trainer.job.micro_batches, 0, 0)
        return (self._loops[-1] if self._loops else start).then(request)

    def _begin_loop(self, request: Request) -> Loop:
        self._loops.append(self._next_loop(request))
        return self._loops[-1]

    @contextlib.contextmanager
    def _stage(self, what: str, if_left: str) -> Iterator[None]:
        if self._abandoned:
            raise UsageError(self._abandoned)
        if self._inside:
            raise UsageError(f"{what} cannot be inside {self._inside}: put it between two loops")
        self._declare_once()
        self._inside = what
        try:
            yield
        except BaseException:
            # For a loop this is GeneratorExit, which cannot be turned into an error here.
            self._abandoned = if_left
            atexit.register(launch.fail_at_exit, if_left)
            raise
        self._inside = None
        self._stages += 1
        for name, value in self._results.items():  # Some may have come where none can be sent.
            self._trainer.log(name, value)
        # Each trainer has drawn other numbers, and what comes next must be the same in all.
        randomness.seed_all(self._stage_seed())

    def _tasks(self, stage: library.Stage) -> Iterator[Task]:
        """Announces the stage, and yields its tasks, including the one that ends it."""
        if stage.kind == StageKind.LOOP and not self._has_looped:
            self._has_looped = True
            launch.announce("at its first loop")
        stage.by_chief = self._asked_for_chief and stage.step > 0
        if stage.kind == StageKind.LOOP:
            self._asked_for_chief = False
        self._trainer.begin(stage)
        while True:
            task = self._trainer.next()
            if task.kind == TaskKind.INITIALIZE:
                self._trainer.complete(self._initialize(task))
                continue
            if task.kind in self._optimizer_tasks:
                # Whatever the program does next begins by seeding the generators again.
                randomness.seed_all(task.seed)
                self._optimizer_task = task
                with self._traced(task) if task.profile else _UNTRACED:
                    outcome = self._run_own_optimizers(task)
                self._trainer.complete(outcome)
                self._optimizer_task = None
                continue
            if task.chief != self._chief:
                launch.announce("now the chief" if task.chief else "no longer the chief")
            self._chief = task.chief
            self._follow(task)
            yield task
            if task.kind == TaskKind.PROCEED:
                return

    def _begin_body(self, task: Task, _batch: object) -> None:
        self._task = task
        self._weight = len(self._micro_batch.samples)
        step, carry, self._own_carry = self._unpack(task.data) if task.data else (0, {}, b"")
        self._carry = carry if step > self._cleared_at else {}
        randomness.seed_all(self._micro_batch.seed)

    def _end_body(self, task: Task) -> Outcome:
        outcome = Outcome(self._weight)
        if self._carry or self._own_carry:
            outcome.data = self._pack((task.step, self._carry, self._own_carry), "job.carry")
        self._finish_body(task, outcome)
        self._task = None
        return outcome

    def _pack(self, value: object, what: str) -> bytes:
        try:
            return packing.pack(value, is_trusting=self._is_trusting)
        except (pickle.PicklingError, RecursionError, TypeError, AttributeError) as error:
            problem = error
        raise UsageError(
            f"{what} must be tensors, arrays, numbers, strings, or containers and dataclasses of "
            f"those: {problem}"
        )

    def _unpack(self, data: bytes) -> Any:
        return packing.unpack(data, self._device, is_trusting=self._is_trusting)

    def _body(self, name: str) -> Task:
        if self._task is None:
            raise UsageError(
                f"job.{name} belongs in the body of a loop over job.batches(), or in the inner "
                "loop of job.steps()"
            )
        return self._task

    def _has_samples(self, step: int, micro_batch: int) -> bool:
        loop = self._loops[bisect.bisect_left(self._loops, step, key=lambda each: each.last_step)]
        return bool(loop.micro_batch(step, micro_batch).samples)

    def _declare_once(self) -> None:
        if not self._declared:
            self._declare()
            self._declared = True

    def _clear_carry(self) -> None:
        self._cleared_at = self.step

    def _stage_seed(self) -> int:
        return int((self._seed + (self._stages + 1) * 0x9E3779B97F4A7C15) % 2**64)


def as_float(number: SupportsFloat) -> float:
    return float(number.item() if hasattr(number, "item") else number)
