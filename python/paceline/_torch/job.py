"""`distribute`, and the job that it returns."""

import contextlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset

from paceline._core import launch, library
from paceline._core.errors import UsageError
from paceline._core.library import Kind, TaskKind
from paceline._core.loop import Batching, Loop, MicroBatch, Request
from paceline._core.mode import shared_names
from paceline._core.program import Batches, Program
from paceline._core.trainer import LoneTrainer, Outcome, Task
from paceline._torch import handles, loading
from paceline._torch.alone import Alone
from paceline._torch.attributes import AttributeWatch
from paceline._torch.choice import choose_exchange
from paceline._torch.clipping import watch_clipping
from paceline._torch.devices import device_of
from paceline._torch.exchange import Clipping, Exchange
from paceline._torch.inventory import Entry, check_trainable, take_inventory
from paceline._torch.optimizers import Closure, JobOptimizer, compared
from paceline._torch.prefetching import Forecast
from paceline._torch.refusals import check_job_can_run
from paceline._torch.scaling import JobScaler
from paceline._torch.schedules import Schedules
from paceline._torch.tables import KeyedTable, Table
from paceline._torch.weighing import Weigher

if TYPE_CHECKING:
    from paceline._torch.tracing import Tracer

T = TypeVar("T")


def distribute(
    model: nn.Module,
    optimizer: Optimizer | Sequence[Optimizer],
    *,
    scheduler: LRScheduler | Sequence[LRScheduler] | None = None,
    clip_grad_norm: float | None = None,
    clip_grad_value: float | None = None,
    scaler: torch.amp.GradScaler | None = None,
    shared_buffers: bool | Iterable[str] = False,
) -> "Job":
    """Makes the training of `model` a job. Run without a launcher, the program trains alone.

    Args:
        model: On the CPU or on one GPU. Its parameters become views of the job's weights when the
            first loop begins.
        optimizer: One or several. The job runs them once a step, from the state that they have
            loaded.
        scheduler: One or several that are stepped every batch. The job moves them once a step,
            and the body's own call does nothing.
        clip_grad_norm: Scales the whole step's gradient down to this Euclidean norm.
        clip_grad_value: Then limits the magnitude of each of its elements.
        scaler: The gradient scaler that the body uses.
        shared_buffers: In the modes async and easgd, the names of the buffers whose values trainers
            take from each other, or True for all. Each trainer has its own of the rest.
    """
    if not isinstance(model, nn.Module):
        raise UsageError(
            "distribute() takes a torch.nn.Module: put several in a torch.nn.ModuleDict"
        )
    clipping = Clipping(clip_grad_norm, clip_grad_value)
    for name, limit in zip(("clip_grad_norm", "clip_grad_value"), clipping, strict=True):
        if limit is not None and not 0 < limit < math.inf:
            raise UsageError(f"{name} must be above 0 and finite, or None, not {limit}")
    shared = shared_names(shared_buffers, dict(model.named_buffers(remove_duplicate=False)))
    return Job(model, _listed(optimizer), _listed(scheduler), clipping, scaler, shared)


def _listed(some: T | Sequence[T] | None) -> list[T]:
    return [] if some is None else list(some) if isinstance(some, Sequence) else [some]


class Job(Program):
    """Made by `distribute`."""

    def __init__(
        self,
        model: nn.Module,
        optimizers: list[Optimizer],
        schedulers: list[LRScheduler],
        clipping: Clipping,
        scaler: torch.amp.GradScaler | None,
        shared_buffers: list[str],
    ) -> None:
        if not optimizers:
            raise UsageError("distribute() needs an optimizer")
        self._model, self._clipping, self._shared_buffers = model, clipping, shared_buffers
        self._optimizers = [JobOptimizer(optimizer) for optimizer in optimizers]
        entries = take_inventory(model, self._optimizers, {})  # Raises its errors early.
        device_of(entries)
        if launch.trainer:
            check_job_can_run(launch.trainer, entries, self._optimizers)
        self._launched = launch.claim()
        super().__init__(self._launched or LoneTrainer())
        for entry in entries:
            if isinstance(entry.table, KeyedTable):
                entry.table.seed = self._trainer.job.seed
        # A job keeps the rules that it began under.
        self._has_first_rules = json.loads(self._trainer.job.spec or "{}").get("scriptRules") == 1
        self._scaler = JobScaler(scaler, optimizers) if scaler and scaler.is_enabled() else None
        self._schedules = Schedules(
            schedulers, optimizers, self._mode.round_length, lambda: self._task is not None
        )
        for optimizer in self._optimizers:
            optimizer.optimizer.step = self._step_of(optimizer)  # type: ignore[method-assign]

        self._exchange: Exchange
        self._attributes: AttributeWatch
        self._forecast: Forecast
        self._tracer: Tracer | None = None
        self._weigher: Weigher | None = None  # In a loop whose steps average micro-batches.
        self._trained: list[torch.Tensor] = []
        self._untrainable: list[Entry] = []  # In an optimizer, but frozen and not float32.
        self._tables: list[Table] = []
        # Unlike `_task`, `_in_body` is cleared before the optimizers of a lone program run.
        self._in_body = False
        # Of the body that is running: the hyperparameters that each optimizer stepped with, and
        # the gradients as they were when the first did.
        self._stepped: dict[JobOptimizer, list[library.Optimizer]] = {}
        self._gradients_then: list[tuple[torch.Tensor | None, int]] = []
        self._unread: dict[str, torch.Tensor] = {}  # What the body has logged from a device.

    def batches(
        self,
        dataset: Dataset[Any] | Sequence[Any],
        batch_size: int = 1,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        **loader_options: Any,
    ) -> Batches[Any]:
        """The micro-batches that this trainer is to compute: none, one or several of each step.

        Args:
            dataset: A map-style dataset, the same in every trainer.
            batch_size: The samples of a whole step, over all trainers.
            epochs: Passes over the data, from the start of one. The default is 1.
            steps: In place of `epochs`. They go on within the epoch where the last loop stopped.
            shuffle: Whether each epoch has another order, which follows from the job's seed.
            drop_last: Leaves out each epoch's short last batch.
            collate_fn: As in a DataLoader.
            loader_options: Others of a DataLoader's, such as `num_workers`.
        """
        loading.check_data(dataset, loader_options)
        batching = Batching(len(dataset), batch_size, bool(shuffle), bool(drop_last))  # type: ignore[arg-type]
        request = Request.check(batching, epochs, steps)

        @contextlib.contextmanager
        def loader(loop: Loop) -> Iterator[Callable[[Task, MicroBatch], Any]]:
            self._check_parameters()
            with (
                watch_clipping(
                    self._clipping, self._trained, loop.micro_batches, lambda: self._in_body
                ),
                self._weighing(loop),
                loading.loader(
                    dataset, collate_fn, loader_options, loop, self._mode.round_length
                ) as load,
            ):
                try:
                    yield load
                finally:
                    self._leave_body()
            self._schedules.end_loop(loop.last_step)

        return Batches(request.steps, lambda: self._run(request, loader))

    def weight(self, weight: SupportsFloat) -> None:
        """Sets this micro-batch's share in the step's mean, in place of its loss's denominator.

        0 adds nothing.
        """
        super().weight(weight)
        if self._weigher:
            self._weigher.yield_to(self._weight)

    def log(self, **numbers: SupportsFloat) -> None:
        """In the body, `loss` goes to the ledger. Outside, the chief's become the job's metrics.

        A number on a GPU is read when the body ends, so the call does not wait for it.
        """
        for name, number in list(numbers.items()) if self._task else ():
            self._unread.pop(name, None)
            if isinstance(number, torch.Tensor) and not number.is_cpu and number.numel() == 1:
                self._unread[name] = number.detach().clone()
                del numbers[name]
        super().log(**numbers)

    def prefetch(self, ids: Mapping[nn.Module, torch.Tensor]) -> None:
        """Fetches the rows that these embeddings are about to look up, in one round trip.

        It changes no result. The job does it by itself for ids that are views of the batch.
        """
        self._body("prefetch()")
        tables = {id(table.weight): table for table in self._tables}
        weights = [(id(module.weight), some) for module, some in ids.items()]
        self._exchange.prefetch([(tables[key], some) for key, some in weights if key in tables])

    @contextlib.contextmanager
    def _weighing(self, loop: Loop) -> Iterator[None]:
        if self._has_first_rules or self._mode.name != "sync" or loop.micro_batches == 1:
            yield
            return
        self._weigher = Weigher(lambda: self._scaler.scale_tensor() if self._scaler else None)
        with self._weigher.watching():
            yield

    def _enter_body(self, batch: object) -> None:
        self._in_body = True
        for table in self._tables:
            handles.enter_body(table)
        self._forecast.begin(batch)

    def _leave_body(self) -> None:
        if self._in_body:
            self._in_body = False
            self._forecast.end()
            for table in self._tables:
                handles.leave_body(table)

    def _parameters(self) -> list[torch.Tensor]:
        return [parameter for optimizer in self._optimizers for parameter in optimizer.parameters()]

    def _check_parameters(self) -> None:
        if list(map(id, self._parameters())) != list(map(id, self._trained)):
            raise UsageError(
                "an optimizer's parameters have changed since the first loop. Give it all of "
                "them at the start, and thaw them with requires_grad_() when their time comes"
            )

    def _declare(self) -> None:
        scaler = self._scaler if self._mode.name == "sync" else None
        extra = {"the scaler's state": scaler.buffer} if scaler else {}
        entries: list[Entry] = take_inventory(self._model, self._optimizers, extra)
        shared = {id(self._model.get_buffer(name)) for name in self._shared_buffers}
        for entry in entries:
            entry.info.shared = id(entry.tensor) in shared
            if not self._has_first_rules:
                entry.name_as_uncompiled()
        self._trained = self._parameters()
        given = set(map(id, self._trained))
        self._untrainable = [
            e for e in entries if id(e.tensor) in given and e.info.kind == Kind.CONSTANT
        ]
        self._attributes = AttributeWatch(self._model, self._trainer.warn)
        device = device_of(entries)
        self._device = str(device)
        if self._launched:
            self._exchange = choose_exchange(
                self._launched, self._model, entries, self._optimizers, self._clipping, device
            )
        else:
            self._exchange = Alone(entries, self._clipping, device)
        self._tables = [entry.table for entry in entries if entry.table]
        self._forecast = Forecast(self._tables, self._exchange.prefetch)

    def _initialize(self, task: Task) -> Outcome:
        return self._exchange.initialize(task)

    def _run_own_optimizers(self, task: Task) -> Outcome:
        return self._exchange.run_own_optimizers(task)

    def _follow(self, task: Task) -> None:
        self._exchange.follow(task)
        torch.clear_autocast_cache()  # Autocast cannot tell that the weights have changed.
        for parameter in self._trained:
            parameter.grad = None
        if task.kind != TaskKind.COMPUTE:
            return
        self._stepped.clear()
        self._schedules.move_to(task.step - 1)

    def _traced(self, task: Task) -> contextlib.AbstractContextManager[None]:
        if self._tracer is None:
            from paceline._torch.tracing import Tracer

            assert self._launched
            self._tracer = Tracer(self._model, self._launched)
        return self._tracer.trace(task)

    def _begin_body(self, task: Task, batch: object) -> None:
        self._enter_body(batch)
        super()._begin_body(task, batch)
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

    def _step_of(self, optimizer: JobOptimizer) -> Callable[..., Any]:
        def step(closure: Callable[[], Any] | None = None) -> Any:
            if self._task is None:
                raise UsageError(
                    "optimizer.step() belongs in the body of a loop over job.batches()"
                )
            with torch.enable_grad():
                loss = closure() if closure else None
            self._check_step(optimizer)
            self._stepped[optimizer] = optimizer.hyperparameters()
            self._exchange.take(self._task, optimizer, Closure.of(loss) if closure else None)
            return loss

        step._wrapped_by_lr_sched = True  # type: ignore[attr-defined] # Schedulers leave it alone.
        return step

    def _check_step(self, optimizer: JobOptimizer) -> None:
        if optimizer in self._stepped:
            raise UsageError(
                "the body called optimizer.step() twice, but the weights change only between "
                "steps. Add the losses up and step once, or give each update its own step"
            )
        optimizer.check_no_new_hooks()
        groups = [group for each in self._optimizers for group in each.optimizer.param_groups]
        for table in self._tables:
            if groups[table.info.group].get("momentum") or groups[table.info.group].get(
                "weight_decay"
            ):
                raise UsageError(
                    f"{table.info.name} is a table, so its optimizer cannot take up momentum or "
                    "weight_decay. Give it a parameter group of its own"
                )
        self._check_parameters()
        for entry in self._untrainable:
            if entry.tensor.grad is not None:
                check_trainable(entry.info)
        if self._stepped:
            self._check_no_new_gradients()
        else:
            gradients = (parameter.grad for parameter in self._trained)
            self._gradients_then = [(g, 0 if g is None else g._version) for g in gradients]

    def _check_no_new_gradients(self) -> None:
        for parameter, (then, version) in zip(self._trained, self._gradients_then, strict=True):
            now = parameter.grad
            # zero_grad() leaves either None or zeros.
            if now is not None and (now is not then or now._version != version) and now.any():
                raise UsageError(
                    "the body computed gradients after an optimizer.step(), which has not changed "
                    "the weights yet. Call backward() before every step(), or take turns by "
                    "job.step"
                )

    def _finish_body(self, task: Task, outcome: Outcome) -> None:
        if self._weigher and (weight := self._weigher.finish()) is not None:
            outcome.weight = weight
        if not self._stepped and outcome.weight > 0:
            raise UsageError(
                "the body ended without optimizer.step(). To accumulate gradients, raise "
                "batch_size and microBatches; to leave a batch out, call job.weight(0); and give "
                "any gradient scaler to distribute()"
            )
        if self._stepped:
            self._check_no_new_gradients()
            self._gradients_then = []
        groups = []
        for optimizer in self._optimizers:
            now = optimizer.hyperparameters()
            if compared(now) != compared(self._stepped.get(optimizer, now)):
                raise UsageError(
                    "the body changed a hyperparameter after optimizer.step(), so it would depend "
                    "on how often the body runs. Give the scheduler to distribute(), or set the "
                    "value from job.step before optimizer.step()"
                )
            groups += now
        outcome.groups = groups
        self._leave_body()
        self._exchange.finish(task, outcome)
        if self._unread and self._launched:
            super().log(**self._unread)
        self._unread.clear()
        self._attributes.after_body()

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self._model.modules()]
        before = [compared(optimizer.hyperparameters()) for optimizer in self._optimizers]
        yield
        if before != [compared(optimizer.hyperparameters()) for optimizer in self._optimizers]:
            raise UsageError(
                "the function of job.once() changed a hyperparameter, which only one trainer would "
                "see. Return what it has measured, and step the scheduler after the call"
            )
        for module, training in modes:
            module.training = training
