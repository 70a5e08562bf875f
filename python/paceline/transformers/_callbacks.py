"""Delivers the Trainer's events, in a job whose chief may change.

A script's callbacks run in every trainer, as under torchrun, and `state.is_world_process_zero` is
true in the chief. The library's reporters (TensorBoard, MLflow, the progress bar) run only there.
"""

import contextlib
import copy
import dataclasses
import os
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from transformers import PrinterCallback, ProgressCallback, integrations, training_args
from transformers.trainer_callback import CallbackHandler

from paceline._hosting.attributes import Snapshot, is_plain
from paceline._hosting.patches import replaced

RANK_FLAGS = ("is_world_process_zero", "is_local_process_zero")


def is_reporter(callback: object) -> bool:
    """A subclass is one too, since it calls the methods of its base."""
    homes = ("transformers.integrations", "transformers.utils.notebook")
    return isinstance(callback, PrinterCallback | ProgressCallback) or any(
        kind.__module__.startswith(homes) for kind in type(callback).__mro__
    )


class _Asked:
    """Stands for False, and shows whether anybody has looked."""

    def __init__(self) -> None:
        self.was_asked = False

    def __bool__(self) -> bool:
        self.was_asked = True
        return False


class Handler(CallbackHandler):  # type: ignore[misc]
    def __init__(self, stock: CallbackHandler, note_log: Callable[..., None]) -> None:
        self.__dict__.update(vars(stock))
        self.callbacks: list[Any] = stock.callbacks
        self._note_log = note_log
        self._unbegun: list[Any] = []  # Those that have yet to begin as the chief's.

    def call_event(self, event: str, args: Any, state: Any, control: Any, **named: Any) -> Any:
        if state.is_world_process_zero:
            return super().call_event(event, args, state, control, **named)
        if event == "on_log":
            logs = {name: each for name, each in named["logs"].items() if is_plain(each)}
            self._note_log(state.global_step, state.epoch, logs)
        own = [each for each in self.callbacks if not is_reporter(each)]
        if event != "on_train_begin":
            return self._call(own, event, args, state, control, **named)
        for callback in list(self.callbacks):
            flag = _Asked()
            if callback in own:
                with replaced(state, **dict.fromkeys(RANK_FLAGS, flag)):
                    control = self._call([callback], event, args, state, control, **named)
            if flag.was_asked or callback not in own:
                self._unbegun.append(callback)
        return control

    def begin_as_chief(self, args: Any, state: Any, control: Any) -> None:
        """So that they open their files and runs."""
        unbegun, self._unbegun = self._unbegun, []
        reporters = list(filter(is_reporter, unbegun))
        self._call(reporters, "on_init_end", args, state, copy.copy(control))
        with _unchanged([each for each in unbegun if each not in reporters]):
            self._call(unbegun, "on_train_begin", args, state, copy.copy(control))

    def log_again(
        self, args: Any, state: Any, control: Any, step: int, epoch: float, logs: dict[str, Any]
    ) -> None:
        then = dataclasses.replace(state, global_step=step, epoch=epoch)
        with _unchanged([each for each in self.callbacks if not is_reporter(each)]):
            self._call(self.callbacks, "on_log", args, then, copy.copy(control), logs=logs)

    def _call(self, callbacks: list[Any], *arguments: Any, **named: Any) -> Any:
        everyone, self.callbacks = self.callbacks, list(callbacks)
        try:
            return super().call_event(*arguments, **named)
        finally:
            # A callback may add or remove one as it runs.
            stayed = [each for each in everyone if each in self.callbacks or each not in callbacks]
            self.callbacks = stayed + [each for each in self.callbacks if each not in everyone]


@contextlib.contextmanager
def _unchanged(callbacks: list[Any]) -> Iterator[None]:
    """For an event that the other trainers' callbacks do not get. What it has opened stays."""
    snapshots = list(map(Snapshot, callbacks))
    yield
    for callback, snapshot in zip(callbacks, snapshots, strict=True):
        opened = {k: each for k, each in vars(callback).items() if snapshot.values.get(k) is None}
        snapshot.restore()
        vars(callback).update(opened)


def name_run(args: Any, callbacks: list[Any]) -> dict[str, str]:
    """Returns the environment with which the reporters of any chief go on with one run."""
    folder = getattr(args, "logging_dir", None) or os.path.join(args.output_dir, _default_folder())
    names = {"TENSORBOARD_LOGGING_DIR": os.environ.get("TENSORBOARD_LOGGING_DIR", folder)}
    if any(isinstance(each, integrations.WandbCallback) for each in callbacks):
        run = os.environ.get("WANDB_RUN_ID", uuid.uuid4().hex)
        names |= {"WANDB_RUN_ID": run, "WANDB_RESUME": "allow"}
    if any(isinstance(each, integrations.MLflowCallback) for each in callbacks):
        names["MLFLOW_RUN_ID"] = _mlflow_run(args)
    return names


def join_run(args: Any, callbacks: list[Any], names: dict[str, str]) -> None:
    os.environ.update(names)
    for home in (args, *(c for c in callbacks if isinstance(c, integrations.TensorBoardCallback))):
        if "logging_dir" in vars(home):
            home.logging_dir = os.path.expanduser(names["TENSORBOARD_LOGGING_DIR"])


def _default_folder() -> str:
    homes = (training_args, integrations.integration_utils)  # It has moved between releases.
    return str(next(home for home in homes if hasattr(home, "default_logdir")).default_logdir())


def _mlflow_run(args: Any) -> str:
    import mlflow

    if active := mlflow.active_run():
        return str(active.info.run_id)
    if experiment := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        mlflow.set_experiment(experiment)
    with mlflow.start_run(run_name=args.run_name) as run:
        return str(run.info.run_id)
