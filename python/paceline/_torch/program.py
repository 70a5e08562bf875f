"""What a PyTorch script's job does with either form of loop."""

import abc
import atexit
import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar

import torch
from torch import nn

from paceline._core import launch, randomness, sharing
from paceline._core.loop import Request
from paceline._core.program import Program
from paceline._core.trainer import Task, Trainer
from paceline._torch import handles, loading
from paceline._torch.devices import device_of, must_be_deterministic
from paceline._torch.evidence import Witness
from paceline._torch.habits import Habits
from paceline._torch.inventory import Entry, take_inventory
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.parts import Parts
from paceline._torch.prefetching import Forecast
from paceline._torch.sampling import Source
from paceline._torch.tables import Table
from paceline._torch.weighing import Weigher

if TYPE_CHECKING:
    from paceline._torch.tracing import Tracer

T = TypeVar("T")

_EVALUATION_SEEDS = 2
# A process that nobody has seeded starts from a larger seed.
_LARGEST_CHOSEN_SEED = 2**32


class TorchProgram(Program):
    def __init__(self, parts: Parts, trainer: Trainer) -> None:
        super().__init__(trainer)
        self._parts, self._model, self._optimizers = parts, parts.model, parts.optimizers
        self._launched = parts.launched
        self._forecast: Forecast
        self._habits: Habits
        self._witness = Witness(parts.model) if parts.launched and self._mode.has_checks else None
        self._tracer: Tracer | None = None
        self._weigher: Weigher | None = None  # In a loop whose steps average micro-batches.
        self._tables: list[Table] = []
        # Unlike `_task`, `_in_body` is cleared before the optimizers of a lone program run.
        self._in_body = False
        self._is_deterministic = False

    @property
    def has_begun(self) -> bool:
        """Whether the job knows the model, and so the form of its loops."""
        return self._declared

    @property
    def results(self) -> dict[str, float]:
        return self._results

    @abc.abstractmethod
    def batches(self, source: Source) -> Iterator[Any]: ...

    @abc.abstractmethod
    def on_step(self, optimizer: JobOptimizer, closure: Callable[[], Any] | None) -> Any:
        """In place of optimizer.step()."""

    @abc.abstractmethod
    def is_in_step(self) -> bool:
        """Whether the script is where it would step a scheduler that moves every batch."""

    def weight(self, weight: SupportsFloat) -> None:
        super().weight(weight)
        if self._weigher:
            self._weigher.yield_to(self._weight)

    def prefetch(self, ids: Mapping[nn.Module, torch.Tensor]) -> None:
        self._body("prefetch()")
        tables = {id(table.weight): table for table in self._tables}
        weights = [(id(module.weight), some) for module, some in ids.items()]
        self._prefetch([(tables[key], some) for key, some in weights if key in tables])

    def evaluate(self, batches: loading.Evaluated, function: Callable[[int, Any], T]) -> list[T]:
        """`function` gets a batch's number, and the batch."""
        return self._call("job.evaluate()", lambda: self._share(batches, function), shared=True)

    @abc.abstractmethod
    def _connect(self, entries: list[Entry], device: torch.device) -> None:
        """Declares the model to the job."""

    @abc.abstractmethod
    def _prefetch(self, lists: Sequence[tuple[Table, torch.Tensor]]) -> None: ...

    @abc.abstractmethod
    def _finish_program(self) -> None:
        """In the chief, which is about to exit."""

    @abc.abstractmethod
    def _loss_scale(self) -> torch.Tensor | None: ...

    def _extra_buffers(self) -> dict[str, torch.Tensor]:
        return {}

    def _declare(self) -> None:
        parts = self._parts
        entries = take_inventory(self._model, self._optimizers, self._extra_buffers())
        shared = {id(self._model.get_buffer(name)) for name in parts.shared_buffers}
        for entry in entries:
            entry.info.shared = id(entry.tensor) in shared
            if not parts.has_first_rules:
                entry.follow_second_rules()
        device = device_of(entries)
        self._device = str(device)
        if self._launched and must_be_deterministic(self._launched, device):
            self._is_deterministic = True
            launch.insist_on_determinism()
        self._tables = [entry.table for entry in entries if entry.table]
        self._connect(entries, device)
        self._forecast = Forecast(self._tables, self._prefetch)
        if self._launched and not parts.has_first_rules:
            atexit.register(self._at_exit)

    def _declare_once(self) -> None:
        if not self._declared:
            scripts_seed = torch.initial_seed()
            super()._declare_once()
            self._follow_seed(scripts_seed)

    def _follow_seed(self, scripts: int) -> None:
        """Has a job without a `seed` follow the script's torch.manual_seed()."""
        jobs = self._seed
        is_chosen = scripts != 0 and (self._launched or scripts < _LARGEST_CHOSEN_SEED)
        if is_chosen and jobs == 0 and not self._parts.has_first_rules:
            # It may come from the clock, so one trainer's counts for all.
            agreed = self._call("the seed", lambda: scripts, shared=False)
            self._seed = randomness.derived(jobs, agreed)
            randomness.seed_all(self._stage_seed())

    def _at_exit(self) -> None:
        has_ended_well = not (self._inside or self._abandoned or hasattr(sys, "last_value"))
        if self._chief and has_ended_well and launch.trainer:  # Which a forked child lacks.
            self._finish_program()

    def _requests(self, source: Source) -> Iterator[Request]:
        self._declare_once()
        yield from source.requests(
            self._next_loop, lambda: self._loops[-1] if self._loops else None
        )

    def _share(
        self, batches: loading.Evaluated, function: Callable[[int, Any], T], *labels: int
    ) -> list[T]:
        """`labels` tell this evaluation from any other of the same stage."""
        topic = randomness.derived(self._seed, _EVALUATION_SEEDS, self._stages, *labels)

        def compute(index: int) -> bytes:
            micro_batch = batches.micro_batch(index, topic)
            batch = batches.load(micro_batch)
            randomness.seed_all(micro_batch.seed)
            return self._pack(function(index, batch), "the results of job.evaluate()")

        results = sharing.share_out(self._trainer, topic, len(batches), compute)
        return list(map(self._unpack, results))

    def _parameters(self) -> list[torch.Tensor]:
        parameters: list[torch.Tensor] = []
        for optimizer in self._optimizers:
            parameters += optimizer.parameters()
        return parameters

    @contextlib.contextmanager
    def _weighing(self, is_needed: bool) -> Iterator[None]:
        self._weigher = Weigher(self._parameters, self._loss_scale) if is_needed else None
        with self._weigher.watching() if self._weigher else contextlib.nullcontext():
            yield

    def _enter_body(self, batch: object) -> None:
        if self._is_deterministic:
            launch.insist_on_determinism()
        if not self._in_body:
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

    def _traced(self, task: Task) -> contextlib.AbstractContextManager[None]:
        if self._tracer is None:
            from paceline._torch.tracing import Tracer

            assert self._launched
            self._tracer = Tracer(self._model, self._launched)
        return self._tracer.trace(task)
