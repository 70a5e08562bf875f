"""Has loggers and ModelCheckpoint write one run, though the chief may change.

Lightning's loggers write only where `rank_zero_only.rank` is 0, which here is in the chief.
"""

import contextlib
import csv
import os
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch import loggers
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers.csv_logs import ExperimentWriter
from lightning.pytorch.utilities import rank_zero_only

from paceline._hosting.patches import replaced

_IN_FOLDERS = (loggers.TensorBoardLogger, loggers.CSVLogger)


def set_rank(*, is_chief: bool) -> None:
    rank_zero_only.rank = 0 if is_chief else 1


def is_heard() -> bool:
    return bool(rank_zero_only.rank == 0)


def silenced() -> contextlib.AbstractContextManager[None]:
    return replaced(rank_zero_only, rank=1)


def folder_of(trainer: pl.Trainer) -> str:
    """One that is the same for every run of the script."""
    return str((trainer.logger and trainer.logger.save_dir) or trainer.default_root_dir)


def name_runs(trainer: pl.Trainer) -> list[Any]:
    """For one trainer to call. Returns what `join_runs` takes."""
    with replaced(rank_zero_only, rank=0):
        return list(map(_name_of, trainer.loggers))


def _name_of(logger: Any) -> Any:
    if isinstance(logger, loggers.WandbLogger):
        return logger._id or uuid.uuid4().hex
    if isinstance(logger, loggers.MLFlowLogger):
        return logger.run_id, logger.experiment_id
    if isinstance(logger, _IN_FOLDERS):
        if isinstance(logger, loggers.CSVLogger):
            _ = logger.experiment  # It deletes an earlier run's file, which no later chief may do.
        return logger.version
    return None


def join_runs(trainer: pl.Trainer, names: list[Any]) -> None:
    for logger, name in zip(trainer.loggers, names, strict=True):
        if isinstance(logger, loggers.WandbLogger):
            logger._id = logger._wandb_init["id"] = name
        elif isinstance(logger, loggers.MLFlowLogger):
            logger._run_id, logger._experiment_id = name
        elif isinstance(logger, _IN_FOLDERS):
            logger._version = name


class _Appender(ExperimentWriter):  # type: ignore[misc]
    def _check_log_dir_exists(self) -> None:
        if self._fs.isfile(self.metrics_file_path):
            with self._fs.open(self.metrics_file_path, "r", newline="") as file:
                self.metrics_keys = next(csv.reader(file), [])


def take_over(trainer: pl.Trainer) -> None:
    """In a trainer that has become the chief."""
    for logger in trainer.loggers:
        if isinstance(logger, loggers.CSVLogger):
            logger._experiment = _Appender(logger.log_dir)


def flush(logger: Any) -> None:
    """A chief that dies must not take what it has logged with it."""
    logger.save()
    if isinstance(logger, loggers.TensorBoardLogger):
        logger.experiment.flush()


class CheckpointFiles:
    """The names that ModelCheckpoint is to take for used. On disk, a replay would find its own."""

    def __init__(self, trainer: pl.Trainer) -> None:
        self._trainer = trainer
        self.paths: set[str] = set()

    def list_existing(self) -> list[str]:
        return [
            os.path.join(each.dirpath, os.path.basename(path))
            for each in self._callbacks()
            if each._fs.isdir(each.dirpath)
            for path in each._fs.ls(each.dirpath, detail=False)
        ]

    def follow_loggers(self, unplaced: list[ModelCheckpoint]) -> None:
        """Those that had no `dirpath` have theirs from a logger's version."""
        for callback in unplaced:
            callback.dirpath = None
            callback.setup(self._trainer, self._trainer.lightning_module, "fit")

    @contextlib.contextmanager
    def serving(self, remove: Callable[[str], None]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(replaced(self._trainer.strategy, remove_checkpoint=remove))
            for each in self._callbacks():
                stack.enter_context(replaced(each, file_exists=lambda path, _: path in self.paths))
            yield

    def _callbacks(self) -> list[ModelCheckpoint]:
        return [each for each in self._trainer.callbacks if isinstance(each, ModelCheckpoint)]
