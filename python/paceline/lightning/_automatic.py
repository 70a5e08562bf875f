"""Automatic optimization. A group's first batch runs the pass, which computes all its batches."""

from collections.abc import Mapping
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.loops.optimization.automatic import Closure, ClosureResult
from lightning.pytorch.trainer import call

from paceline._core.accumulated import Piece
from paceline._hosting.host import Host
from paceline._hosting.patches import replaced
from paceline.lightning._effects import Effects, Recorder, joined_extra, mean, plain_extra
from paceline.lightning._hooks import is_read, on_device


class Automatic:
    def __init__(self, trainer: pl.Trainer, host: Host, recorder: Recorder) -> None:
        self._trainer, self._host, self._recorder = trainer, host, recorder
        self._epoch_loop = trainer.fit_loop.epoch_loop
        self._stock = self._epoch_loop.automatic_optimization
        self._wants_outputs = is_read(trainer, "on_train_batch_end", "outputs")
        self._computed: list[tuple[int, Effects]] = []  # With its batch's place in the group.

    def run(self, batch_index: int, place: int) -> Any:
        trainer, optimizer = self._trainer, self._trainer.optimizers[0]

        def step() -> ClosureResult:
            if place == 0:
                self._stock._make_zero_grad_fn(batch_index, optimizer)()
                self._computed = self._host.run_pass(
                    lambda batch, piece: (piece.batch, self._compute(batch, piece, batch_index))
                )
                # Lightning divides an epoch's short last group as it does any other.
                group = len(self._host.batch_sizes)
                self._host.scale_gradients(group / trainer.accumulate_grad_batches)
            return self._result([effects for number, effects in self._computed if number == place])

        def after_backward(loss: torch.Tensor) -> None:
            trainer.precision_plugin.post_backward(loss, trainer.lightning_module)

        with replaced(self._stock, _make_closure=lambda *_: Closure(step, after_backward)):
            return self._stock.run(optimizer, batch_index, {})

    def _compute(self, batch: Any, piece: Piece, first_index: int) -> Effects:
        trainer, module, job = self._trainer, self._trainer.lightning_module, self._host.job
        assert job
        batch = on_device(trainer, batch)
        arguments = self._epoch_loop._build_kwargs({}, batch, first_index + piece.batch).values()
        with self._recorder.recording(batch, piece.size) as effects:
            returned = call._call_strategy_hook(trainer, "training_step", *arguments)
            loss = ClosureResult.from_training_step_output(returned).loss
            if loss is None:
                job.weight(0)
            else:
                attached = returned["loss"] if isinstance(returned, Mapping) else returned
                scaled = trainer.precision_plugin.pre_backward(attached, module)
                trainer.precision_plugin.backward(scaled, module, trainer.optimizers[0])
                job.log(loss=loss)
        effects.loss, effects.weight = loss, self._host.weight_so_far()
        if self._wants_outputs and isinstance(returned, Mapping):
            effects.extra = plain_extra(returned)
        return effects

    def _result(self, pieces: list[Effects]) -> ClosureResult:
        self._recorder.apply(pieces)
        if not (pieces := [each for each in pieces if each.loss is not None]):
            return ClosureResult(None)
        loss = mean([(each.loss, each.weight) for each in pieces])
        return ClosureResult(
            loss / self._trainer.accumulate_grad_batches, extra=joined_extra(pieces)
        )
