"""Where a fit has got to, and what it has logged in its epoch so far."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import lightning.pytorch as pl
import torch

_OF_THE_CONNECTOR = (
    *("_callback_metrics", "_logged_metrics", "_progress_bar_metrics"),
    *("_first_loop_iter", "_current_fx"),
)
_OF_A_RESULT = ("value", "cumulated_batch_size", "has_reset", "_forward_cache", "_update_count")
_OPTIONS = (
    *("fx", "name", "prog_bar", "logger", "on_step", "on_epoch"),
    *("add_dataloader_idx", "metric_attribute"),
)


def _trackers(trainer: pl.Trainer) -> list[Any]:
    loop = trainer.fit_loop.epoch_loop
    return [
        *(trainer.fit_loop.epoch_progress, loop.batch_progress, loop.scheduler_progress),
        loop.automatic_optimization.optim_progress,
        loop.manual_optimization.optim_step_progress,
        loop.val_loop.batch_progress,
    ]


def counts_of(trainer: pl.Trainer) -> dict[str, Any]:
    loop = trainer.fit_loop.epoch_loop
    return {
        "trackers": list(map(dataclasses.asdict, _trackers(trainer))),
        "logged steps": loop._batches_that_stepped,
        "validated": dict(loop.val_loop._seen_batches_per_dataloader),
        "should stop": trainer.should_stop,
    }


def set_counts(trainer: pl.Trainer, counts: Mapping[str, Any]) -> None:
    loop = trainer.fit_loop.epoch_loop
    for tracker, state in zip(_trackers(trainer), counts["trackers"], strict=True):
        tracker.load_state_dict(state)
    loop._batches_that_stepped, trainer.should_stop = counts["logged steps"], counts["should stop"]
    loop.val_loop._seen_batches_per_dataloader.update(counts["validated"])


def logs_of(trainer: pl.Trainer) -> dict[str, Any]:
    results = [
        (
            {name: getattr(each.meta, name) for name in _OPTIONS}
            | {"reduce_fx": each.meta.reduce_fx.__name__, "sync_dist": each.meta.sync.should}
            | {"rank_zero_only": each.meta.sync.rank_zero_only},
            {
                name: value
                for name, value in vars(each).items()
                if name in _OF_A_RESULT and (each.is_tensor or name != "value")
            },
        )
        for each in trainer.fit_loop.epoch_loop._results.values()
    ]
    connector = trainer._logger_connector
    return {"results": results, "connector": {k: getattr(connector, k) for k in _OF_THE_CONNECTOR}}


def set_logs(trainer: pl.Trainer, logs: Mapping[str, Any]) -> None:
    results, module = trainer.fit_loop.epoch_loop._results, trainer.lightning_module
    results.clear()
    for options, state in logs["results"]:
        path = None if "value" in state else options["metric_attribute"]
        value = module.get_submodule(path) if path else torch.zeros((), device=module.device)
        reduce = {"sync_dist_fn": trainer.strategy.reduce}
        results.log(value=value, batch_size=1, **options, **reduce)
        vars(next(reversed(results.values()))).update(state)
    vars(trainer._logger_connector).update(logs["connector"])


def resumed_at(trainer: pl.Trainer) -> tuple[int, int]:
    """The epoch and the batch that follow the checkpoint of Lightning's that has been loaded."""
    epochs = trainer.fit_loop.epoch_progress.current
    batches = trainer.fit_loop.epoch_loop.batch_progress
    done = batches.current.processed
    is_over = batches.is_last_batch or done >= trainer.num_training_batches
    if epochs.ready == 0 or is_over:
        return epochs.ready, 0
    return epochs.ready - 1, done - done % trainer.accumulate_grad_batches


def begin_at(trainer: pl.Trainer, epoch: int) -> None:
    """Brings the counts of such a checkpoint, which a hook has saved, to an epoch's start."""
    fit, loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
    for each in (fit, loop, loop.val_loop):
        each.restarting = False
    for tracker in (fit.epoch_progress.current, fit.epoch_progress.total):
        set_all(tracker, epoch)
    set_all(loop.batch_progress.total, loop.batch_progress.total.processed)
    is_automatic = trainer.lightning_module.automatic_optimization
    loop._batches_that_stepped = trainer.global_step if is_automatic else loop.total_batch_idx + 1


def set_all(tracker: Any, count: int) -> None:
    vars(tracker).update(dict.fromkeys(vars(tracker), count))
