"""`distribute`, and the job that it returns."""

import math
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, SupportsFloat, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset

from paceline._core import launch
from paceline._core.errors import UsageError
from paceline._core.loop import whole_number
from paceline._core.mode import Mode, has_first_rules, shared_names
from paceline._core.program import Batches
from paceline._torch import kept, loading
from paceline._torch.choice import needs_replicas
from paceline._torch.devices import device_of
from paceline._torch.exchange import Clipping
from paceline._torch.inventory import take_inventory
from paceline._torch.one_loop import OneLoop
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.parts import Parts
from paceline._torch.program import TorchProgram
from paceline._torch.refusals import check_job_can_run
from paceline._torch.sampling import IndexedSource, Source
from paceline._torch.schedules import Schedules
from paceline._torch.steps import Step
from paceline._torch.streams.loop import StreamSource
from paceline._torch.tables import KeyedTable
from paceline._torch.two_loops import TwoLoops

T = TypeVar("T")


def distribute(
    model: nn.Module,
    optimizer: Optimizer | Sequence[Optimizer],
    *,
    keep: Mapping[str, object] | None = None,
    scheduler: LRScheduler | Sequence[LRScheduler] | None = None,
    clip_grad_norm: float | None = None,
    clip_grad_value: float | None = None,
    scaler: torch.amp.GradScaler | None = None,
    shared_buffers: bool | Iterable[str] = False,
) -> "Job":
    """Makes the training of `model` a job. Run without a launcher, the program trains alone.

    Args:
        model: On the CPU or on one GPU. It takes the job's weights when the first loop begins.
        optimizer: One or several. They start from the state that they have loaded.
        keep: What else changes as the script trains, by name: tensors, dicts of tensors and plain
            values, generators, and anything with `state_dict` and `load_state_dict`. The job
            checkpoints it, gives it to trainers that join, and checks that all have the same.
        scheduler: One or several that the job is to move once a step. The script's own call then
            does nothing.
        clip_grad_norm: Scales the whole step's gradient down to this Euclidean norm.
        clip_grad_value: Then limits the magnitude of each of its elements.
        scaler: The gradient scaler that the script uses.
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
    return Job(model, _listed(optimizer), keep, _listed(scheduler), clipping, scaler, shared)


def _listed(some: T | Sequence[T] | None) -> list[T]:
    return [] if some is None else list(some) if isinstance(some, Sequence) else [some]


class Job:
    """Made by `distribute`."""

    def __init__(
        self,
        model: nn.Module,
        optimizers: list[Optimizer],
        keep: Mapping[str, object] | None,
        schedulers: list[LRScheduler],
        clipping: Clipping,
        scaler: torch.amp.GradScaler | None,
        shared_buffers: list[str],
    ) -> None:
        if not optimizers:
            raise UsageError("distribute() needs an optimizer")
        job_optimizers = [JobOptimizer(optimizer) for optimizer in optimizers]
        entries = take_inventory(model, job_optimizers, {})  # Raises its errors early.
        device_of(entries)
        checked = {} if keep is None else kept.checked(keep)
        if launch.trainer:
            check_job_can_run(launch.trainer, entries, job_optimizers)
        launched = launch.claim()
        spec = launched.job.spec if launched else None
        self._mode = Mode.of(spec)
        for entry in entries:
            if isinstance(entry.table, KeyedTable):
                entry.table.seed = launched.job.seed if launched else 0
        self._parts = Parts(
            launched=launched,
            has_first_rules=has_first_rules(spec),
            model=model,
            optimizers=job_optimizers,
            schedules=Schedules(schedulers, optimizers, self._mode.round_length, self._is_in_step),
            clipping=clipping,
            scaler=scaler if scaler and scaler.is_enabled() else None,
            shared_buffers=shared_buffers,
            kept=checked,
        )
        # The job learns which it is only when the script begins its first stage.
        self._program: TorchProgram = OneLoop(self._parts)
        if keep is not None or needs_replicas(self._parts, entries):
            self._two_loops("keep=")
        for optimizer in job_optimizers:
            optimizer.optimizer.step = self._step_of(optimizer)  # type: ignore[method-assign]

    def steps(
        self,
        dataset: Dataset[Any] | Iterable[Any],
        batch_size: int = 1,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        accumulate: int = 1,
        **loader_options: Any,
    ) -> Batches[Step]:
        """The job's steps. The body runs once for each, and alike in every trainer.

            for step in job.steps(dataset, batch_size=256, epochs=5, shuffle=True):
                for x, y in step:
                    F.cross_entropy(model(x), y).backward()
                optimizer.step()
                optimizer.zero_grad()

        Args:
            dataset: Map-style or iterable, and the same in every trainer.
            batch_size: The samples of a whole step, over all trainers.
            epochs: Passes over the data, from the start of one. The default is 1.
            steps: In place of `epochs`. They go on within the epoch where the last loop stopped.
            shuffle: Whether each epoch has another order, which follows from the job's seed.
            drop_last: Leaves out each epoch's short last batch.
            sampler: As in a DataLoader.
            batch_sampler: As in a DataLoader. Each of its batches is a whole step's.
            collate_fn: As in a DataLoader.
            accumulate: Cuts each micro-batch into so many pieces, which the inner loop yields in
                turn. That saves memory, and like `microBatches` it decides the bits.
            loader_options: Others of a DataLoader's, such as `num_workers`. A stream with shards
                also takes `shuffle_buffer`, the number of samples that are shuffled together.
        """
        order = {"shuffle": shuffle, "drop_last": drop_last, "sampler": sampler}
        options = (
            loader_options | order | {"batch_sampler": batch_sampler, "collate_fn": collate_fn}
        )
        source = self._source(dataset, batch_size, epochs, steps, options)
        pieces = whole_number("accumulate", accumulate, 1)
        program = self._two_loops("job.steps()")
        return Batches(source.length, lambda: program.steps(source, pieces))

    def batches(
        self,
        dataset: Dataset[Any] | Iterable[Any],
        batch_size: int = 1,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        **loader_options: Any,
    ) -> Batches[Any]:
        """The micro-batches that this trainer is to compute: none, one or several of each step.

        It takes what `steps` does, and works in every mode. Its body calls optimizer.step() itself,
        and so must leave nothing behind for a later step but in the model or in `carry`.
        """
        order = {"shuffle": shuffle, "drop_last": drop_last, "sampler": sampler}
        options = (
            loader_options | order | {"batch_sampler": batch_sampler, "collate_fn": collate_fn}
        )
        source = self._source(dataset, batch_size, epochs, steps, options)
        return Batches(source.length, lambda: self._program.batches(source))

    def evaluate(
        self,
        dataset: Dataset[Any] | Iterable[Any],
        function: Callable[[Any], T],
        batch_size: int = 1,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> list[T]:
        """Shares the batches out, and gives every trainer `function(batch)` of each, in order.

        It belongs after the inner loop, or between two loops. What `function` does to buffers and
        to `train()` or `eval()` is undone.
        """
        batches = loading.Sequential(dataset, batch_size, collate_fn)
        if not self._program.has_begun and self._mode.name == "sync":
            self._two_loops("job.evaluate()")  # Which can run either form of loop.
        return self._program.evaluate(batches, lambda _, batch: function(batch))

    def collect(self, **parts: torch.Tensor | list[Any]) -> None:
        """For the inner loop. After it, `step.collected` has all micro-batches' parts, joined."""
        if not isinstance(self._program, TwoLoops):
            raise UsageError("job.collect() belongs in the inner loop of job.steps()")
        self._program.collect(parts)

    def log(self, **numbers: SupportsFloat) -> None:
        """Of a micro-batch, for `step.logged` and the ledger. Elsewhere, the job's metrics.

        A number on a GPU is read when the micro-batch ends, so the call does not wait for it.
        """
        self._program.log(**numbers)

    def weight(self, weight: SupportsFloat) -> None:
        """Sets this micro-batch's share in the step's mean, in place of its loss's denominator.

        0 adds nothing.
        """
        self._program.weight(weight)

    def once(self, function: Callable[[], T]) -> T:
        """Between two loops: runs `function` on one trainer, and returns its result in all.

        The result is recorded, so a trainer that starts later gets it without running anything.
        """
        return self._program.once(function)

    def prefetch(self, ids: Mapping[nn.Module, torch.Tensor]) -> None:
        """Fetches the rows that these embeddings are about to look up, in one round trip.

        It changes no result. The job does it by itself for ids that are views of the batch.
        """
        self._program.prefetch(ids)

    @property
    def step(self) -> int:
        """In a loop, the step being taken, from 1. Outside, the steps that are over."""
        return self._program.step

    @property
    def epoch(self) -> int:
        """The epoch of the samples being computed, from 0."""
        return self._program.epoch

    @property
    def micro_batch(self) -> int:
        """The number of the micro-batch being computed, from 0."""
        return self._program.micro_batch

    @property
    def seed(self) -> int:
        """What the global generators were seeded with for this micro-batch."""
        return self._program.seed

    @property
    def is_chief(self) -> bool:
        """True in one trainer, from the first loop on. The job succeeds when that exits with 0."""
        return self._program.is_chief

    @property
    def carry(self) -> MutableMapping[str, Any]:
        """What this micro-batch number keeps from step to step, whichever trainer computes it."""
        return self._program.carry

    def _source(
        self,
        dataset: Any,
        batch_size: int,
        epochs: int | None,
        steps: int | None,
        options: dict[str, Any],
    ) -> Source:
        if not loading.is_stream(dataset):
            return IndexedSource(dataset, batch_size, epochs, steps, options)
        source = StreamSource(dataset, batch_size, epochs, steps, options, self._parts.launched)
        self._two_loops("an iterable dataset")  # Which can run either form of loop.
        return source

    def _two_loops(self, name: str) -> TwoLoops:
        if isinstance(self._program, TwoLoops):
            return self._program
        if self._mode.name != "sync":
            raise UsageError(
                f"{name} needs every trainer to see every step, and so `mode: sync`. With "
                f"{self._mode}, loop over job.batches() of a map-style dataset, and keep nothing"
            )
        if self._program.has_begun:
            raise UsageError(
                f"{name} comes after job.batches() or job.once(), by when the job had to know that "
                "it would. Tell it by distribute(..., keep={})"
            )
        program = TwoLoops(self._parts)
        program.log(**self._program.results)
        self._program = program
        return program

    def _is_in_step(self) -> bool:
        return self._program.is_in_step()

    def _step_of(self, optimizer: JobOptimizer) -> Callable[..., Any]:
        def step(closure: Callable[[], Any] | None = None) -> Any:
            return self._program.on_step(optimizer, closure)

        step._wrapped_by_lr_sched = True  # type: ignore[attr-defined] # Schedulers leave it alone.
        return step
