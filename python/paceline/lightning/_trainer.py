"""The subclass that a script imports."""

import fcntl
import os
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.callbacks import ModelCheckpoint

from paceline._core.errors import UsageError
from paceline._torch.job import Job
from paceline.lightning import _loggers, _support
from paceline.lightning._fit import Fit
from paceline.lightning._validation import SharedEvaluation

# A script may use a logger before it makes its Trainer, and there is no chief yet.
_loggers.set_rank(is_chief=Fit.is_chief)


class Trainer(pl.Trainer):  # type: ignore[misc]
    """It takes what `lightning.Trainer` takes.

    The DataLoader's `batch_size` times `accumulate_grad_batches` is a whole step's batch, on any
    number of workers.
    """

    def __init__(self, **arguments: Any) -> None:
        self.logger_requests = 0  # It shows whether a validation step has used a logger.
        self._fit: Fit | None = None
        super().__init__(**_support.for_one_device(arguments))
        _support.check_library(self)
        self._fit = fit = Fit(self)
        _loggers.set_rank(is_chief=fit.is_chief)
        self.fit_loop.run, self.fit_loop.setup_data = fit.run, fit.setup_data
        self._checkpoint_connector.resume_start = fit.load_checkpoint
        for loop in (self.fit_loop.epoch_loop.val_loop, self.validate_loop, self.test_loop):
            SharedEvaluation(self, fit, loop)
        self._stock_prepare_data = self._data_connector.prepare_data
        self._data_connector.prepare_data = self._prepare_data

    @property
    def job(self) -> Job | None:
        """None until training begins."""
        return self._fit.job if self._fit else None

    @property
    def is_global_zero(self) -> bool:
        """True in the job's chief, which it has from its first step on."""
        return Fit.is_chief

    @property
    def global_rank(self) -> int:
        return 0 if self.is_global_zero else 1

    @property
    def logger(self) -> Any:
        self.logger_requests += 1
        return super().logger

    @logger.setter
    def logger(self, logger: Any) -> None:
        self.loggers = [logger] if logger else []

    def fit(self, model: Any, *arguments: Any, **named: Any) -> None:
        if any(kind.__module__.startswith("pytorch_lightning.") for kind in type(model).__mro__):
            raise UsageError(
                "the module is of the package pytorch_lightning, and this Trainer of lightning. "
                "Write `import lightning.pytorch as pl`"
            )
        super().fit(model, *arguments, **named)

    def save_checkpoint(
        self, filepath: Any, weights_only: bool | None = None, storage_options: Any = None
    ) -> None:
        assert self._fit
        self._fit.save(os.fspath(filepath), bool(weights_only), storage_options)

    def _prepare_data(self) -> None:
        """It may download, so the trainers that share a folder take turns."""
        assert self._fit
        checkpoints = (each for each in self.callbacks if isinstance(each, ModelCheckpoint))
        self._fit.unplaced = [each for each in checkpoints if each.dirpath is None]
        folder = os.open(".", os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            self._stock_prepare_data()
        finally:
            os.close(folder)
