"""Lightning's fit loop, as the outer body of a job's steps."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers.utilities import _log_hyperparams
from lightning.pytorch.utilities.data import sized_len

from paceline._core.errors import UsageError
from paceline._hosting import attributes, origins
from paceline._hosting.host import Host, Restore
from paceline._hosting.loaders import Course
from paceline._hosting.patches import replaced
from paceline._torch.evidence import checksum_of_data
from paceline.lightning import _loggers, _progress, _support
from paceline.lightning._automatic import Automatic
from paceline.lightning._effects import Recorder
from paceline.lightning._hooks import call_hooks, is_read, on_device
from paceline.lightning._manual import Manual

_ENDLESS_EPOCHS = 10**6
_STAMP = "paceline"  # A key of the checkpoints that a job writes.


class _Endless:
    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class Fit(Host):
    def __init__(self, trainer: pl.Trainer) -> None:
        super().__init__(
            {
                "log": self._log,
                "hparams": self._log_hyperparameters,
                "save": self._save,
                "remove": self._remove,
            }
        )
        self._trainer, self._stock_setup_data = trainer, trainer.fit_loop.setup_data
        self._files = _loggers.CheckpointFiles(trainer)
        self.unplaced: list[ModelCheckpoint] = []  # Those that the script has given no folder.
        self._origin: str | None = None  # The checkpoint that the job has begun from.
        self._loader: Any = None
        self._recorder: Recorder
        self._optimization: Automatic | Manual
        self._skipped = 0  # The first epoch's batches, that a resumed checkpoint has had.
        self._is_in_epoch = self._is_skipping = False

    def setup_data(self) -> None:
        """The stock method counts the batches. It would also begin to read them."""
        loop = self._trainer.fit_loop
        if self._loader is not None or self._trainer.limit_train_batches == 0:
            return
        self._loader = loop._data_source.dataloader()
        length = sized_len(self._loader)
        with replaced(loop._data_source, instance=_Endless() if length is None else range(length)):
            self._stock_setup_data()
        loop._combined_loader.flattened = [self._loader]

    def load_checkpoint(self, path: Any = None, *options: Any, **named: Any) -> None:
        """In place of the stock `resume_start`. No fit begins from one that its job has written."""
        connector = self._trainer._checkpoint_connector
        type(connector).resume_start(connector, path, *options, **named)
        if self._trainer.state.fn != "fit" or not path:
            return
        self._origin = os.fspath(path)
        if origins.is_own(stamp := connector._loaded_checkpoint.get(_STAMP)):
            origins.leave_out_of_sources(self._origin)
            self._origin, connector._loaded_checkpoint = stamp["origin"], {}
            type(connector).resume_start(connector, self._origin, *options, **named)

    def run(self) -> None:
        trainer, loop = self._trainer, self._trainer.fit_loop
        _support.check_fit(trainer)
        self.setup_data()
        epoch, self._skipped = _progress.resumed_at(trainer)
        self._connect()
        _progress.begin_at(trainer, epoch)
        with self._files.serving(self._note_removal), self._logging_once():
            loop.reset()
            loop.on_run_start()
            for _ in self.steps(self._loader, self._course(epoch)):
                self._take_step()
                if (self._is_skipping or not self._is_in_epoch) and loop.done:
                    break
            self.end()
            loop.on_run_end()

    def save(self, path: str, *options: Any) -> None:
        self._files.paths.add(path)
        self.chore("save", path, *options)

    # The state.

    def capture(self) -> dict[str, Any]:
        trainer, module = self._trainer, self._trainer.lightning_module
        return {
            "place": (self._is_in_epoch, self._is_skipping, self._skipped, self._files.paths),
            "counts": _progress.counts_of(trainer),
            "logs": _progress.logs_of(trainer),
            "metrics": self._recorder.metrics.states(),
            "attributes": [attributes.state_of(each, module) for each in self._stateful()],
            "states": [each.state_dict() if _is_scripts(each) else {} for each in self._stateful()],
            "data": trainer.datamodule.state_dict() if trainer.datamodule else {},
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._is_in_epoch, self._is_skipping, self._skipped, self._files.paths = state["place"]
        _progress.set_counts(self._trainer, state["counts"])
        self._recorder.metrics.load(state["metrics"])
        _progress.set_logs(self._trainer, state["logs"])
        if len(homes := self._stateful()) != len(state["attributes"]):
            raise UsageError("this script's Trainer has other callbacks than the job's")
        for home, plain, own in zip(homes, state["attributes"], state["states"], strict=True):
            if own:
                home.load_state_dict(own)
            attributes.restore(home, plain)
        if state["data"]:
            self._trainer.datamodule.load_state_dict(state["data"])

    def bookmark(self) -> Restore:
        buffers, counts = super().bookmark(), _progress.counts_of(self._trainer)

        def restore() -> None:
            buffers()
            _progress.set_counts(self._trainer, counts)

        return restore

    def on_chief(self) -> None:
        _loggers.set_rank(is_chief=self.is_chief)
        if self.is_chief:
            _loggers.take_over(self._trainer)

    def _stateful(self) -> list[Any]:
        return [each for each in self._trainer.callbacks if not isinstance(each, ProgressBar)]

    # The chief's chores.

    @contextlib.contextmanager
    def _logging_once(self) -> Iterator[None]:
        def note(number: int, metrics: Mapping[str, Any], step: int | None = None) -> None:
            if not self.in_pass and not self.in_evaluation:
                self.chore("log", number, dict(metrics), step)
            elif self.is_chief and _loggers.is_heard():
                self._log(number, metrics, step)

        with contextlib.ExitStack() as stack:
            for number, logger in enumerate(self._trainer.loggers):
                stack.enter_context(replaced(logger, log_metrics=functools.partial(note, number)))
            yield

    def _log(self, number: int, metrics: Mapping[str, Any], step: int | None) -> None:
        logger = self._trainer.loggers[number]
        type(logger).log_metrics(logger, metrics, step)
        _loggers.flush(logger)

    def _log_hyperparameters(self) -> None:
        _log_hyperparams(self._trainer)

    def _save(self, *arguments: Any) -> None:
        strategy = self._trainer.strategy

        def write(checkpoint: dict[str, Any], *rest: Any, **named: Any) -> None:
            stamped = checkpoint | {_STAMP: origins.stamp(self._origin)}
            type(strategy).save_checkpoint(strategy, stamped, *rest, **named)

        with replaced(strategy, save_checkpoint=write):
            pl.Trainer.save_checkpoint(self._trainer, *arguments)

    def _note_removal(self, path: str) -> None:
        self._files.paths.discard(path)
        self.chore("remove", str(path))

    def _remove(self, path: str) -> None:
        self._trainer.strategy.checkpoint_io.remove_checkpoint(path)

    # Before the steps.

    def _connect(self) -> None:
        trainer, module = self._trainer, self._trainer.lightning_module
        trainer._signal_connector.teardown()  # The worker decides what a signal means.
        self._recorder = Recorder(module)
        kind = Automatic if module.automatic_optimization else Manual
        self._optimization = kind(trainer, self, self._recorder)
        keep = {"the schedulers": [each.scheduler for each in trainer.lr_scheduler_configs]}
        if scaler := getattr(trainer.precision_plugin, "scaler", None):
            keep["the gradient scaler"] = scaler
        is_in_job = not self.is_chief
        job = self.connect(module, trainer.optimizers, keep)

        def agreed(name: str, make: Callable[[], Any]) -> Any:
            return job.once(lambda: origins.remembered(_loggers.folder_of(trainer), name, make))

        _loggers.join_runs(trainer, agreed("runs", lambda: _loggers.name_runs(trainer)))
        self._files.follow_loggers(self.unplaced)
        self._files.paths = set(agreed("checkpoints", self._files.list_existing))
        if is_in_job and getattr(trainer, "enable_autolog_hparams", True):
            self.chore("hparams")

    def _course(self, epoch: int) -> Course:
        trainer, limit = self._trainer, self._trainer.num_training_batches
        if trainer.fit_loop.skip:
            raise UsageError("the Trainer's limits leave no batch to train on")
        return Course(
            trainer.accumulate_grad_batches,
            epochs=_ENDLESS_EPOCHS if trainer.max_epochs == -1 else trainer.max_epochs - epoch,
            limit=None if math.isinf(limit) else limit,
            first_epoch=epoch,
            skipped=self._skipped,
        )

    # A step.

    def _take_step(self) -> None:
        trainer, loop = self._trainer, self._trainer.fit_loop.epoch_loop
        if not self._is_in_epoch:
            self._is_in_epoch = True
            trainer.fit_loop.on_advance_start()
            loop.reset()
            _progress.set_all(loop.batch_progress.current, self._skipped)
            self._skipped = 0
        group, ends_epoch = len(self.batch_sizes), self.ends_epoch
        for place in range(group) if not self._is_skipping else ():
            goes_on = self._take_batch(place, is_last=ends_epoch and place + 1 == group)
            if goes_on:
                loop.on_advance_end(None)
            if not goes_on or loop.done:
                self._is_skipping = True
                trainer.fit_loop.on_advance_end()
                self._show_results()
                break
        if ends_epoch:
            self._is_in_epoch = self._is_skipping = False

    def _take_batch(self, place: int, *, is_last: bool) -> bool:
        """Returns False if a hook has ended the epoch."""
        trainer, loop = self._trainer, self._trainer.fit_loop.epoch_loop
        progress, connector = loop.batch_progress, trainer._logger_connector
        hooks = ("on_train_batch_start", "on_train_batch_end")
        batch = None
        if any(is_read(trainer, hook, "batch") for hook in hooks):
            batch = on_device(trainer, self.load_batch(place))
        index, progress.is_last_batch = loop.batch_idx + 1, is_last
        progress.increment_ready()
        connector.on_batch_start(batch)
        loop._results.batch_size = None if batch is not None else self.batch_sizes[place]
        if not self._start_batch(batch, index):
            progress.increment_processed()
            return False
        progress.increment_started()
        output = self._optimization.run(index, place)
        progress.increment_processed()
        loop.update_lr_schedulers("step", update_plateau_schedulers=False)
        if loop._num_ready_batches_reached():
            loop.update_lr_schedulers("epoch", update_plateau_schedulers=False)
        call_hooks(trainer, "on_train_batch_end", output, batch, index)
        connector.on_batch_end()
        progress.increment_completed()
        connector.update_train_step_metrics()
        return True

    def _start_batch(self, batch: Any, index: int) -> bool:
        before = checksum_of_data(batch)
        response = call_hooks(self._trainer, "on_train_batch_start", batch, index)
        if checksum_of_data(batch) != before:
            raise UsageError(
                "on_train_batch_start has changed its batch, which is only a copy. Change it in "
                "on_after_batch_transfer, or in collate_fn"
            )
        return bool(response != -1)

    def _show_results(self) -> None:
        assert self.job
        metrics = self._trainer.callback_metrics.items()
        self.job.log(**{name: value for name, value in metrics if value.numel() == 1})


def _is_scripts(home: object) -> bool:
    """The library's own callbacks have all their state in plain attributes."""
    return not type(home).state_dict.__module__.startswith("lightning.")  # type: ignore[attr-defined]
