"""Keeps a GPU's queue full, by running the program one micro-batch ahead of its job.

An outcome needs numbers from the GPU, and waiting for those would leave it with nothing to do. So
the program is first given the micro-batch that its worker has foretold, and queues that one's
forward pass. When its first gradient is to leave, it *catches up*: it hands in the outcome that it
owes, and takes its real tasks. If they are not as foreseen, the body in hand is *void*, and its
outcome is dropped. So a wrong forecast costs time and never a bit, and the job knows nothing of it.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Protocol

from paceline._core import launch, library
from paceline._core.library import TaskKind
from paceline._core.trainer import LaunchedTrainer, Outcome, Task

_LONGEST_REST = 1024  # In chances to run ahead.
_IN_VAIN = "That body had run ahead of the job, in vain, so its weights may not have been the job's"


class Update(Protocol):
    """Of the model, by a step that has yet to be committed."""

    def make(self, outcome: Outcome) -> bool:
        """After this trainer's last micro-batch of the step. False if it cannot."""

    def is_that_of(self, task: Task) -> bool:
        """Whether it has done just what that APPLY asks for."""

    def has_right_buffers(self) -> bool:
        """Once the job has applied the step."""

    def undo(self) -> None: ...


class _Backoff:
    """Passes up ever more chances while forecasts are wrong more often than right."""

    def __init__(self) -> None:
        self._rest, self._next_rest = 0, 1

    def takes_chance(self) -> bool:
        self._rest -= 1
        return self._rest < 0

    def learn(self, *, was_right: bool) -> None:
        if was_right:
            self._next_rest = max(self._next_rest // 2, 1)
        else:
            self._rest, self._next_rest = self._next_rest, min(2 * self._next_rest, _LONGEST_REST)


class RunningAhead:
    """Stands between a program and its trainer. Any thread may have it catch up."""

    def __init__(self, trainer: LaunchedTrainer) -> None:
        self._trainer, self.job = trainer, trainer.job
        self.is_allowed: Callable[[], bool] = lambda: False  # After the body that has just run.
        self.update: Update | None = None  # Without one, it stays within each step.
        self.lock = threading.RLock()
        self._offers: dict[int, bool] = {}  # As each micro-batch number last had it.
        self._backoffs = {False: _Backoff(), True: _Backoff()}  # By whether it needs an update.
        trainer.before_failure = self._before_failure

        self._real = Task(TaskKind.PROCEED)  # The worker's latest.
        self._foreseen: Task | None = None  # From before its body until after.
        self._owed: Outcome | None = None
        self._has_unconfirmed_update = self._is_void = False
        self._logged: dict[str, float] = {}  # By the foreseen body.
        self._given = 0  # When that began to load its samples.

    def catch_up(self) -> bool:
        """Returns whether the body in hand counts."""
        with self.lock:
            if self._owed and launch.trainer:  # Which a forked child lacks.
                try:
                    self._compare_with_job()
                except Exception as error:  # It is the last body's, and this one might catch it.
                    launch.die(error)
            return not self._is_void

    def is_at_foreseen_step(self) -> bool:
        """After catching up with an update: whether the body's model is truly that step's."""
        assert self.update
        return not self._has_unconfirmed_update and self.update.has_right_buffers()

    # As in Trainer.

    def begin(self, stage: library.Stage) -> None:
        self._trainer.begin(stage)

    def next(self) -> Task:
        if self._foreseen:
            self._given = time.monotonic_ns()
            return self._foreseen
        if not self._is_void:
            self._take_real_task()
        elif self.update and self._has_unconfirmed_update:
            self.update.undo()
        self._has_unconfirmed_update = self._is_void = False
        return self._real

    def loaded(self) -> None:
        if self._foreseen:
            self._trainer.loaded_next(time.monotonic_ns() - self._given)
        else:
            self._trainer.loaded()

    def complete(self, outcome: Outcome) -> None:
        counts = self.catch_up()
        logged, self._logged, self._foreseen = self._logged, {}, None
        if not counts:
            return
        for name, value in logged.items():
            self._trainer.log(name, value)
        self._foreseen = self._foresee(outcome)
        if self._foreseen:
            self._owed = outcome
        else:
            self._trainer.complete(outcome)

    def share(self, topic: int, data: bytes) -> list[bytes]:
        return self._trainer.share(topic, data)

    def log(self, name: str, value: float) -> None:
        if self._foreseen:
            self._logged[name] = value
        else:
            self._trainer.log(name, value)

    def warn(self, message: str) -> None:
        self._trainer.warn(message)

    def _foresee(self, outcome: Outcome) -> Task | None:
        task = self._real
        # The next micro-batch would start from carried state, and a check needs this one's result.
        if not task.next_step or task.profile or outcome.data or outcome.evidence:
            return None
        needs_update = task.next_step != task.step
        if not (self.is_allowed() and self._backoffs[needs_update].takes_chance()):
            return None
        if needs_update:
            if not (self.update and self.update.make(outcome)):
                return None
            self._has_unconfirmed_update = True
        return task._replace(
            step=task.next_step,
            batch=task.next_step,
            micro_batch=task.next_micro_batch,
            data=b"",
            offer=self._offers.get(task.next_micro_batch, False),
            same_weights=not (needs_update or self._trainer.is_replica),
            foreseen=True,
        )

    def _compare_with_job(self) -> None:
        owed, self._owed = self._owed, None
        assert owed
        self._trainer.complete(owed)
        backoff = self._backoffs[self._has_unconfirmed_update]
        self._is_void = not self._is_as_foreseen()
        backoff.learn(was_right=not self._is_void)

    def _is_as_foreseen(self) -> bool:
        real, update = self._take_real_task(), self._has_unconfirmed_update and self.update
        if update:
            if real.kind != TaskKind.APPLY or not update.is_that_of(real):
                return False
            self._has_unconfirmed_update = False
            self._trainer.complete(Outcome())
            real = self._take_real_task()
        assert self._foreseen
        return (
            _what_decides_a_body(real) == _what_decides_a_body(self._foreseen)
            and real.same_weights >= self._foreseen.same_weights
            and (not update or update.has_right_buffers())
        )

    def _take_real_task(self) -> Task:
        task = self._real = self._trainer.next()
        if task.kind == TaskKind.COMPUTE:
            self._offers[task.micro_batch] = task.offer
        return task

    def _before_failure(self, message: str) -> str:
        """Catches up, so that the job has the last body's result and blames the right one."""
        with self.lock, contextlib.suppress(Exception):
            if self._owed:
                self._compare_with_job()
        return f"{message}\n{_IN_VAIN}" if self._is_void else message


def _what_decides_a_body(task: Task) -> tuple[object, ...]:
    return task.kind, task.step, task.micro_batch, task.data, task.chief, task.checked, task.profile
