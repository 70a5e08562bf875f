"""What Paceline needs of Lightning beyond its public API, and what it cannot honour."""

import datetime
from collections.abc import Mapping
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch import callbacks

from paceline._core.errors import UsageError
from paceline._hosting.patches import require

SUPPORTED = "Lightning 2.4 and later releases of 2"

# Paths from a Trainer.
_OVERRIDDEN = (
    *("fit_loop.run", "fit_loop.setup_data", "_data_connector.prepare_data"),
    "_checkpoint_connector.resume_start",
    "fit_loop.epoch_loop.automatic_optimization._make_closure",
    *("test_loop._evaluation_step", "test_loop.reset"),
)
_USED = (
    *("fit_loop._data_source", "fit_loop._combined_loader", "fit_loop._can_stop_early"),
    *("fit_loop.on_run_start", "fit_loop.on_advance_start", "fit_loop.on_advance_end"),
    *("fit_loop.epoch_loop._results", "fit_loop.epoch_loop._batches_that_stepped"),
    *("fit_loop.epoch_loop._build_kwargs", "fit_loop.epoch_loop.on_advance_end"),
    "fit_loop.epoch_loop.automatic_optimization._make_zero_grad_fn",
    *("test_loop._data_fetcher", "test_loop._max_batches", "test_loop._is_sequential"),
    *("test_loop._build_kwargs", "test_loop._build_step_args_from_hook_kwargs"),
    *("test_loop._seen_batches_per_dataloader", "fit_loop.epoch_loop._num_ready_batches_reached"),
    *("_logger_connector._first_loop_iter", "_logger_connector._callback_metrics"),
    *("_signal_connector.teardown", "_checkpoint_connector._loaded_checkpoint"),
)

_SHARDS = "the job shards the optimizer's state itself: see its field stateCopies"
_BY_THE_CLOCK = "each trainer has its own clock. Count steps or epochs"
_NEW_BATCHES = "the batches of all epochs are planned when the fit begins"
_REFUSED_CALLBACKS = {
    "Timer": _BY_THE_CLOCK,
    "GradientAccumulationScheduler": _NEW_BATCHES,
    "StochasticWeightAveraging": f"{_NEW_BATCHES}. Use WeightAveraging, or a callback of your own",
    "BatchSizeFinder": "the batch size decides the result. Raise the job's microBatches",
    "LearningRateFinder": "a job has one fit. Find the rate with the stock Trainer",
    "ModelPruning": "it replaces parameters as the job trains them",
}


def check_library(trainer: pl.Trainer) -> None:
    require(f"The Trainer of Lightning {pl.__version__}", SUPPORTED, trainer, _OVERRIDDEN + _USED)


def for_one_device(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments, with those of DDP left out."""

    def refuse(name: str, reason: str) -> None:
        raise UsageError(f"Trainer({name}={arguments[name]!r}) cannot be honoured: {reason}")

    strategy, devices = arguments.get("strategy", "auto"), arguments.get("devices", "auto")
    is_ddp = type(strategy).__name__ == "DDPStrategy" or str(strategy).startswith("ddp")
    if strategy != "auto" and not is_ddp:
        refuse("strategy", _SHARDS)
    several = "a batch is the whole step's, and the job's workers share it. Multiply batch_size"
    if devices not in ("auto", 1, "1", -1, "-1", [0]):
        refuse("devices", f"{several}, and leave it out")
    if arguments.get("num_nodes", 1) != 1:
        refuse("num_nodes", f"{several}, and leave it out")
    for name, reason in {
        "max_time": _BY_THE_CLOCK,
        "reload_dataloaders_every_n_epochs": _NEW_BATCHES,
        "overfit_batches": "debug with the stock Trainer",
        "sync_batchnorm": "BatchNorm sees one micro-batch",
    }.items():
        if arguments.get(name):
            refuse(name, reason)
    if isinstance(arguments.get("val_check_interval"), str | dict | datetime.timedelta):
        refuse("val_check_interval", _BY_THE_CLOCK)
    return {**arguments, "strategy": "auto", "devices": 1}


def check_fit(trainer: pl.Trainer) -> None:
    for callback in trainer.callbacks:
        for name, reason in _REFUSED_CALLBACKS.items():
            if isinstance(callback, getattr(callbacks, name)):
                raise UsageError(f"the callback {name} cannot be honoured: {reason}")
        if getattr(callback, "_train_time_interval", None):
            raise UsageError(
                f"ModelCheckpoint(train_time_interval=...) cannot be honoured: {_BY_THE_CLOCK}"
            )
    if "dataloader_iter" in trainer.lightning_module.training_step.__code__.co_varnames[:2]:
        raise UsageError("training_step(dataloader_iter) cannot be honoured: take a batch")
