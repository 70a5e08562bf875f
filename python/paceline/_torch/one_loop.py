"""Runs a script that loops over `job.batches` and keeps nothing.

Its trainers hold no state but their own optimizers', so any of them may die at no cost, and none
has to see every step. The job steps the optimizers, with the hyperparameters that the bodies note.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsFloat

import torch

from paceline._core import cuda, library
from paceline._core.ahead import RunningAhead
from paceline._core.errors import UsageError
from paceline._core.library import Kind, TaskKind
from paceline._core.loop import Loop
from paceline._core.program import Load
from paceline._core.trainer import LaunchedTrainer, LoneTrainer, Outcome, Task
from paceline._torch.alone import Alone
from paceline._torch.aside import keeping_modes
from paceline._torch.choice import choose_exchange
from paceline._torch.clipping import watch_clipping
from paceline._torch.exchange import Exchange
from paceline._torch.habits import Habits
from paceline._torch.inventory import Entry, refuse_training
from paceline._torch.on_device import OnDevice, Resident
from paceline._torch.optimizers import Closure, JobOptimizer, are_same, compared
from paceline._torch.parts import Parts
from paceline._torch.pending import awaiting_weights
from paceline._torch.program import TorchProgram
from paceline._torch.sampling import Source
from paceline._torch.scaling import JobScaler
from paceline._torch.schedule_watch import ScheduleWatch
from paceline._torch.tables import Table
from paceline._torch.with_worker import WithWorker


class OneLoop(TorchProgram):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts, parts.launched or LoneTrainer())
        self._schedules = parts.schedules
        self._exchange: Exchange
        self._ahead: RunningAhead | None = None
        self._schedule_watch = ScheduleWatch((), self._reveal_step)
        self._is_step_compiled = False  # The script reads it where it cannot be made to wait.
        self._scaler: JobScaler | None = None
        self._trained: list[torch.Tensor] = []
        self._untrainable: list[Entry] = []  # In an optimizer, but frozen and not float32.
        # Of the body that is running: the hyperparameters that each optimizer stepped with, and
        # the gradients as they were when the first did.
        self._stepped: dict[JobOptimizer, list[library.Optimizer]] = {}
        self._gradients_then: list[tuple[torch.Tensor | None, int]] = []
        self._unread: dict[str, cuda.Reading] = {}  # What the body has logged from a device.

    @property
    def step(self) -> int:
        self._reveal_step()
        return super().step

    @property
    def epoch(self) -> int:
        self._reveal_step()
        return super().epoch

    @property
    def is_chief(self) -> bool:
        self._reveal_step()
        return super().is_chief and (self._task is None or self._task.chief)

    def is_in_step(self) -> bool:
        return self._task is not None

    def batches(self, source: Source) -> Iterator[Any]:
        @contextlib.contextmanager
        def loader(loop: Loop) -> Iterator[Load[Any]]:
            self._check_parameters()
            clipping, is_split = self._parts.clipping, loop.micro_batches > 1
            averages = is_split and self._mode.name == "sync" and not self._parts.has_first_rules
            with (
                watch_clipping(clipping, self._trained, loop.micro_batches, lambda: self._in_body),
                awaiting_weights(self._launched) if self._launched else contextlib.nullcontext(),
                self._weighing(averages),
                self._habits.watching(is_split=averages),
                source.loader(loop, self._mode.round_length, 1) as load,
            ):
                try:
                    yield load
                finally:
                    self._leave_body()
            self._schedules.end_loop(loop.last_step)

        return self._run(self._requests(source), loader)

    def log(self, **numbers: SupportsFloat) -> None:
        for name, number in list(numbers.items()) if self._task else ():
            self._unread.pop(name, None)
            if isinstance(number, torch.Tensor) and not number.is_cpu and number.numel() == 1:
                self._unread[name] = cuda.Reading(number)
                del numbers[name]
        super().log(**numbers)

    def on_step(self, optimizer: JobOptimizer, closure: Callable[[], Any] | None) -> Any:
        if self._task is None:
            raise UsageError("optimizer.step() belongs in the body of a loop over job.batches()")
        loss = None
        if closure:
            with torch.enable_grad():
                loss = closure()
        self._reveal_step()
        self._habits.check_gradients()
        if self._weigher:
            self._weigher.on_step()
        self._check_step(optimizer)
        self._stepped[optimizer] = optimizer.hyperparameters()
        self._exchange.take(self._task, optimizer, Closure.of(loss) if closure else None)
        return loss

    def _reveal_step(self) -> None:
        """A script may count on its steps never going back, as in `if job.step > 100: thaw()`. So
        a body that has run ahead into the next learns of that only once the job is there. If its
        model was not that step's after all, it passes for one more body of the step before."""
        if torch.compiler.is_compiling():
            self._is_step_compiled = True
        else:
            self._schedule_watch.end()
        if self._task and self._task.foreseen and not self._task.same_weights:
            self._face_job()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _face_job(self) -> None:
        assert self._ahead
        with self._ahead.lock:  # Another thread may ask too, as for a progress bar.
            if not ((task := self._task) and task.foreseen):
                return
            counts = self._ahead.catch_up()
            step = task.step if counts or self._ahead.is_at_foreseen_step() else task.step - 1
            self._task = task._replace(foreseen=False, step=step, chief=task.chief and counts)
            if step != task.step:
                self._micro_batch = self._micro_batch._replace(epoch=self._loops[-1].epoch_of(step))
                self._schedules.move_to(step - 1)

    def _may_run_ahead(self) -> bool:
        sees_step = self._is_step_compiled or self._schedule_watch.may_go_by_rates
        return not (self._tables or self._scaler or sees_step or self._habits.is_near_a_look())

    def _weight_so_far(self) -> float:
        counted = self._weigher.so_far() if self._weigher else None
        return self._weight if counted is None else counted

    def _check_parameters(self) -> None:
        if not are_same(self._parameters(), self._trained):
            raise UsageError(
                "an optimizer's parameters have changed since the first loop. Give it all of "
                "them at the start, and thaw them with requires_grad_() when their time comes. "
                "A loop over job.steps() may add parameter groups"
            )

    def _extra_buffers(self) -> dict[str, torch.Tensor]:
        if scaler := self._parts.scaler:
            self._scaler = JobScaler(scaler, [each.optimizer for each in self._optimizers])
        is_jobs = self._scaler and self._mode.name == "sync"
        return {"the scaler's state": self._scaler.buffer} if self._scaler and is_jobs else {}

    def _connect(self, entries: list[Entry], device: torch.device) -> None:
        if shared := next((entry for entry in entries if entry.is_shared), None):
            raise UsageError(
                f"{shared.info.name} is given to two optimizers: keep one of the two, or loop over "
                "job.steps(), whose outer body may step either"
            )
        self._trained = self._parameters()
        given = set(map(id, self._trained))
        self._untrainable = [
            e for e in entries if id(e.tensor) in given and e.info.kind == Kind.CONSTANT
        ]
        self._habits = Habits(self._parts, entries, has_outer_body=False)
        if self._launched:
            self._exchange = choose_exchange(self._launched, self._parts, entries, device)
        else:
            self._exchange = Alone(entries, self._parts.clipping, device)
        if isinstance(self._exchange, OnDevice):
            self._trainer = self._ahead = self._exchange.ahead
            self._ahead.is_allowed = self._may_run_ahead
        if isinstance(self._exchange, Resident) and self._exchange.may_update_early:
            self._schedules.may_step_back = True
            self._schedule_watch = ScheduleWatch(self._schedules.schedulers, self._reveal_step)

    def _prefetch(self, lists: Sequence[tuple[Table, torch.Tensor]]) -> None:
        self._exchange.prefetch(lists)

    def _finish_program(self) -> None:
        assert isinstance(self._exchange, WithWorker)
        self._exchange.finish_program(self._model)

    def _loss_scale(self) -> torch.Tensor | None:
        return self._scaler.scale_tensor() if self._scaler else None

    def _initialize(self, task: Task) -> Outcome:
        return self._exchange.initialize(task)

    def _run_own_optimizers(self, task: Task) -> Outcome:
        with self._habits.around_own_optimizers(task):
            return self._exchange.run_own_optimizers(task)

    def _follow(self, task: Task) -> None:
        self._exchange.follow(task, self._weight_so_far)
        torch.clear_autocast_cache()  # Autocast cannot tell that the weights have changed.
        for parameter in self._trained:
            parameter.grad = None
        if task.kind != TaskKind.COMPUTE:
            return
        self._stepped.clear()
        self._schedules.move_to(task.step - 1)

    def _begin_body(self, task: Task, batch: object) -> None:
        self._enter_body(batch)
        self._habits.begin_body(task.step)
        self._schedule_watch.begin()
        super()._begin_body(task, batch)
        if self._witness:
            self._witness.begin(self._micro_batch.samples, batch, is_checked=task.checked)
        if self._weigher:
            samples = len(self._micro_batch.samples)
            self._weigher.begin(samples, self._loops[-1].step_samples(task.step))
        if not self._scaler:
            return
        if self._mode.asynchronous:
            self._scaler.begin_for_trainer()
        elif self._mode.steps_locally:
            self._own_carry = self._scaler.begin_for_replica(
                self._own_carry, task.step, lambda step: self._has_samples(step, task.micro_batch)
            )
        else:
            self._scaler.begin_for_job(task.step)
        if self._launched and self._scaler.may_back_off():
            self._launched.rescaling()

    def _check_step(self, optimizer: JobOptimizer) -> None:
        if optimizer in self._stepped:
            raise UsageError(
                "the body called optimizer.step() twice, but the weights change only between "
                "steps. Add the losses up and step once, or loop over job.steps(), which takes a "
                "pass for each update"
            )
        optimizer.check_no_new_hooks()
        if self._tables:
            self._check_groups_of_tables()
        self._check_parameters()
        for entry in self._untrainable:
            if entry.tensor.grad is not None:
                refuse_training(entry.info)
        if self._stepped:
            self._check_no_new_gradients()
        else:
            self._gradients_then = [
                (g := parameter.grad, 0 if g is None else g._version) for parameter in self._trained
            ]

    def _check_groups_of_tables(self) -> None:
        groups = [group for each in self._optimizers for group in each.optimizer.param_groups]
        for table in self._tables:
            group = groups[table.info.group]
            if group.get("momentum") or group.get("weight_decay"):
                raise UsageError(
                    f"{table.info.name} is a table, so its optimizer cannot take up momentum or "
                    "weight_decay. Give it a parameter group of its own"
                )

    def _check_no_new_gradients(self) -> None:
        for parameter, (then, version) in zip(self._trained, self._gradients_then, strict=True):
            now = parameter.grad
            # zero_grad() leaves either None or zeros.
            if now is not None and (now is not then or now._version != version) and now.any():
                raise UsageError(
                    "the body computed gradients after an optimizer.step(), which has not changed "
                    "the weights yet. Call backward() before every step(), or loop over "
                    "job.steps(), which takes a pass for each update"
                )

    def _finish_body(self, task: Task, outcome: Outcome) -> None:
        self._reveal_step()
        if self._weigher and (weight := self._weigher.finish()) is not None:
            outcome.weight = weight
        if not self._stepped and outcome.weight > 0:
            raise UsageError(
                "the body ended without optimizer.step(). To accumulate gradients, raise "
                "batch_size and microBatches, or loop over job.steps(); to leave a batch out, call "
                "job.weight(0); and give any gradient scaler to distribute()"
            )
        if self._stepped:
            self._check_no_new_gradients()
            self._gradients_then = []
        groups = []
        for optimizer in self._optimizers:
            now = optimizer.hyperparameters()
            then = self._stepped.get(optimizer, now)
            if now is not then and compared(now) != compared(then):
                raise UsageError(
                    "the body changed a hyperparameter after optimizer.step(), so it would depend "
                    "on how often the body runs. Give the scheduler to distribute(), or set the "
                    "value from job.step before optimizer.step()"
                )
            groups += now
        outcome.groups = groups
        outcome.evidence = self._witness.end() if self._witness else None
        self._habits.end_body()
        self._leave_body()
        self._exchange.finish(task, outcome)
        unread, self._unread = self._unread, {}
        if unread and self._launched:
            outcome.deferred.append(functools.partial(_log, self._launched, unread))

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        before = [compared(optimizer.hyperparameters()) for optimizer in self._optimizers]
        with keeping_modes([self._model]):
            yield
        if before != [compared(optimizer.hyperparameters()) for optimizer in self._optimizers]:
            raise UsageError(
                "the function of job.once() changed a hyperparameter, which only one trainer would "
                "see. Return what it has measured, and step the scheduler after the call"
            )


def _log(trainer: LaunchedTrainer, readings: dict[str, cuda.Reading]) -> None:
    for name, reading in readings.items():
        trainer.log(name, float(reading))
