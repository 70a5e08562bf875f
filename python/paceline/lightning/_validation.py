"""Shares the batches of a validation or a test out, and applies their effects in every trainer.

A batch whose effects cannot be carried over, such as a sum in an attribute or an image for a
logger, is computed by every trainer.
"""

import functools
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.trainer import call

from paceline._hosting.attributes import Snapshot
from paceline._hosting.host import Host
from paceline._hosting.loaders import evaluated, is_plain_loader
from paceline._torch import loading
from paceline.lightning._effects import Effects, Recorder
from paceline.lightning._hooks import call_hooks, is_read, on_device
from paceline.lightning._loggers import silenced


class SharedEvaluation:
    """It takes the place of two methods of one of the Trainer's evaluation loops."""

    def __init__(self, trainer: pl.Trainer, host: Host, loop: Any) -> None:
        self._trainer, self._host, self._loop = trainer, host, loop
        self._stock_reset, self._stock_step = loop.reset, loop._evaluation_step
        loop.reset, loop._evaluation_step = self._reset, self._step
        # Of the run, if it is shared: by DataLoader.
        self._batches: list[loading.Evaluated] = []
        self._effects: dict[int, list[Effects | None]] = {}
        self._recorder: Recorder

    @property
    def _kind(self) -> str:
        return "test" if self._trainer.testing else "validation"

    def _reset(self) -> None:
        combined, limits = self._loop._combined_loader, self._loop.max_batches
        loaders, self._batches, self._effects = list(combined.flattened), [], {}
        if self._can_share(loaders):
            self._recorder = Recorder(self._trainer.lightning_module)
            self._batches = list(map(evaluated, loaders, limits))
            # The stock loop then counts the batches, and loads none.
            combined.flattened = [range(len(each)) for each in self._batches]
        self._stock_reset()
        combined.flattened = loaders

    def _can_share(self, loaders: list[Any]) -> bool:
        start, end = (f"on_{self._kind}_batch_{when}" for when in ("start", "end"))
        reads = ((start, "batch"), (end, "batch"), (end, "outputs"))
        step = getattr(self._trainer.lightning_module, f"{self._kind}_step")
        return (
            self._host.can_share
            and self._loop._is_sequential
            and all(
                is_plain_loader(each) and not loading.is_stream(each.dataset) for each in loaders
            )
            and not any(is_read(self._trainer, *each) for each in reads)
            and "dataloader_iter" not in step.__code__.co_varnames[:2]
        )

    def _step(self, batch: Any, index: int, loader: int, iterator: Any) -> None:
        if not self._batches:
            self._stock_step(batch, index, loader, iterator)
            return
        batches = self._batches[loader]
        if loader not in self._effects:
            compute = functools.partial(self._compute, loader)
            self._effects[loader] = self._host.share(batches, compute)
        if (effects := self._effects[loader][index]) is None:
            batch = batches.load(batches.micro_batch(index, self._trainer.global_step))
            self._stock_step(batch, index, loader, iterator)
        else:
            self._apply(effects, index, loader)

    def _arguments(self, index: int, loader: int) -> tuple[int, ...]:
        return (index, loader) if self._loop.num_dataloaders > 1 else (index,)

    def _compute(self, loader: int, index: int, batch: Any) -> Effects | None:
        trainer, module, name = self._trainer, self._trainer.lightning_module, f"{self._kind}_step"
        batch = on_device(trainer, batch, loader)
        named = self._loop._build_kwargs(
            batch, index, loader if self._loop.num_dataloaders > 1 else None
        )
        arguments = self._loop._build_step_args_from_hook_kwargs(named, name)
        before, asked = Snapshot(module), trainer.logger_requests
        with silenced(), self._recorder.recording(batch, 1) as effects:
            call._call_strategy_hook(trainer, name, *arguments)
        before.restore()
        is_whole = not effects.assigned and not effects.has_others
        return effects if is_whole and trainer.logger_requests == asked else None

    def _apply(self, effects: Effects, index: int, loader: int) -> None:
        trainer, loop, connector = self._trainer, self._loop, self._trainer._logger_connector
        arguments = self._arguments(index, loader)
        loop.batch_progress.increment_ready()
        connector.on_batch_start(None, *arguments[1:])
        call_hooks(trainer, f"on_{self._kind}_batch_start", None, *arguments)
        loop.batch_progress.increment_started()
        self._recorder.apply([effects])
        loop.batch_progress.increment_processed()
        call_hooks(trainer, f"on_{self._kind}_batch_end", None, None, *arguments)
        connector.on_batch_end()
        loop.batch_progress.increment_completed()
        loop._has_run = True
        connector.update_eval_step_metrics(loop._seen_batches_per_dataloader[loader])
        loop._seen_batches_per_dataloader[loader] += 1
