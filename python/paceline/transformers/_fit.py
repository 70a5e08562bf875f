"""The Trainer's training loop, as the outer body of a job's steps."""

import dataclasses
import functools
import math
import os
import sys
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import TrainOutput, has_length, speed_metrics

from paceline._core.errors import UsageError
from paceline._hosting import attributes, origins
from paceline._hosting.host import Host
from paceline._hosting.loaders import Course
from paceline.transformers import _callbacks, _checkpoints, _gradients
from paceline.transformers._support import COUNTERS

_PLATEAU_SCHEDULERS = ("ReduceLROnPlateau", "GreedyLR")  # Evaluations move these.


class _Length(NamedTuple):
    batches: int  # Of an epoch. A stream without a length counts as one long epoch.
    steps: int
    epochs: int
    samples: float
    is_known: bool

    @classmethod
    def of(cls, trainer: Any, loader: Any) -> "_Length":
        args, group = trainer.args, trainer.args.gradient_accumulation_steps
        samples = args.max_steps * group * args.train_batch_size
        if not has_length(loader):
            if args.max_steps <= 0:
                raise UsageError("the dataset has no length: give TrainingArguments(max_steps=...)")
            return cls(args.max_steps * group, args.max_steps, sys.maxsize, samples, False)
        per_epoch = max(-(-len(loader) // group), 1)
        if args.max_steps > 0:
            return cls(len(loader), args.max_steps, -(-args.max_steps // per_epoch), samples, True)
        epochs = args.num_train_epochs
        samples = trainer.num_examples(loader) * epochs
        return cls(len(loader), math.ceil(epochs * per_epoch), math.ceil(epochs), samples, True)


@dataclasses.dataclass
class _Place:
    """What the stock loop has in local variables."""

    epoch: int = 0
    batches: int = 0  # Of that epoch, so far.
    is_in_epoch: bool = False
    is_skipping: bool = False  # A callback has ended the epoch early.
    loss: torch.Tensor = dataclasses.field(default_factory=lambda: torch.tensor(0.0))  # Unlogged.
    grad_norm: float | None = None
    learning_rate: float | None = None
    seconds: float = 0


class Fit(Host):
    def __init__(self, trainer: Any) -> None:
        super().__init__({"log": self._log_again, "save": self._write_checkpoint})
        self._trainer = trainer
        self._place, self._began = _Place(), 0.0
        self._best: dict[str, torch.Tensor] = {}
        self._origin: str | None = None  # The checkpoint that the job has begun from.
        self._length: _Length
        self._ignore_keys: list[str] | None = None

    def note_log(self, *arguments: Any) -> None:
        """Of one that callbacks are getting, in a trainer that is not the chief."""
        self._chores.note("log", *arguments)

    def run(self, resume_from: str | None, ignore_keys: list[str] | None) -> TrainOutput:
        trainer, args = self._trainer, self._trainer.args
        loader = trainer.get_train_dataloader()
        self._length, self._ignore_keys = _Length.of(trainer, loader), ignore_keys
        self._prepare(loader, resume_from)
        assert self.job
        start, callbacks = trainer.state.global_step, trainer.callback_handler.callbacks
        self._origin = resume_from and os.fspath(resume_from)
        name_run = functools.partial(_callbacks.name_run, args, callbacks)
        run = self.job.once(lambda: origins.remembered(args.output_dir, "run", name_run))
        _callbacks.join_run(args, callbacks, run)

        course = self._course(start)
        self._place, self._began = _Place(course.first_epoch, course.skipped), time.time()
        trainer._total_loss_scalar, trainer._globalstep_last_logged = 0.0, start
        trainer._initial_num_input_tokens_seen = trainer.state.num_input_tokens_seen
        trainer.model.zero_grad()
        self._event("on_train_begin")
        for step in self.steps(getattr(loader, "base_dataloader", loader), course):
            if step.number == 1 and args.eval_on_start:
                trainer._evaluate(None, ignore_keys, skip_scheduler=True)
            self._take_step()
            if trainer.control.should_training_stop:
                break
        self.end()
        output = self._finish(start)
        _callbacks.join_run(args, callbacks, run)  # MLflow has left it, and evaluate() may follow.
        return output

    def save(self) -> None:
        trainer, state = self._trainer, self._trainer.state
        trainer.store_flos()
        if state.best_global_step == state.global_step:
            state.best_model_checkpoint = _checkpoints.path_of(trainer)
            if trainer.args.load_best_model_at_end:
                trained = _checkpoints.trained_part(trainer.model, trainer.optimizer)
                self._best |= {k: each.detach().to("cpu", copy=True) for k, each in trained.items()}
        self.chore("save")

    # The state.

    def capture(self) -> dict[str, Any]:
        trainer = self._trainer
        self._place.seconds = time.time() - self._began
        return {
            "place": self._place,
            "state": {k: v for k, v in vars(trainer.state).items() if attributes.is_plain(v)},
            "control": vars(trainer.control),
            "counters": {name: getattr(trainer, name, 0) for name in COUNTERS},
            "callbacks": [attributes.state_of(each, trainer.model) for each in self._stateful()],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        trainer, self._place = self._trainer, state["place"]
        self._began = time.time() - self._place.seconds
        vars(trainer.state).update(state["state"])
        vars(trainer.control).update(state["control"])
        vars(trainer).update(state["counters"])
        if len(callbacks := self._stateful()) != len(state["callbacks"]):
            raise UsageError("this script's Trainer has other callbacks than the job's")
        for callback, saved in zip(callbacks, state["callbacks"], strict=True):
            attributes.restore(callback, saved)
        self._show_rank()

    def on_chief(self) -> None:
        trainer = self._trainer
        self._show_rank()
        if self.is_chief:
            trainer.callback_handler.begin_as_chief(trainer.args, trainer.state, trainer.control)

    def _show_rank(self) -> None:
        vars(self._trainer.state).update(dict.fromkeys(_callbacks.RANK_FLAGS, self.is_chief))

    def _stateful(self) -> list[Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return [each for each in callbacks if not _callbacks.is_reporter(each)]

    def _log_again(self, *arguments: Any) -> None:
        trainer = self._trainer
        trainer.callback_handler.log_again(trainer.args, trainer.state, trainer.control, *arguments)

    def _write_checkpoint(self) -> None:
        _checkpoints.write(self._trainer, self._origin, self._trainer._save_stock_checkpoint)

    # Before the steps.

    def _prepare(self, loader: Any, resume_from: str | None) -> None:
        trainer, args, accelerator = self._trainer, self._trainer.args, self._trainer.accelerator
        accelerator.free_memory()
        # Some releases enable it in train(), and others in their loop.
        if getattr(args, "gradient_checkpointing", False) and not getattr(
            trainer.model, "is_gradient_checkpointing", False
        ):
            trainer.model.gradient_checkpointing_enable(args.gradient_checkpointing_kwargs)
        if trainer._created_lr_scheduler:
            trainer.lr_scheduler, trainer._created_lr_scheduler = None, False
        trainer.create_optimizer_and_scheduler(num_training_steps=self._length.steps)
        trainer.model_wrapped = accelerator.prepare(trainer.model)
        trainer._load_optimizer_and_scheduler(resume_from)
        trainer._load_scaler(resume_from)
        self._prepare_state(resume_from)

        optimizer = trainer.optimizer
        while type(optimizer).__name__ == "AcceleratedOptimizer":
            optimizer = optimizer.optimizer
        keep = {"the scheduler": trainer.lr_scheduler, "the best weights": self._best}
        scaler = {"the gradient scaler": accelerator.scaler} if accelerator.scaler else {}
        self.connect(trainer.model, [optimizer], keep | scaler)
        trainer.optimizer = accelerator.prepare(optimizer)
        for name in ("model", "optimizer", "lr_scheduler"):
            setattr(trainer.callback_handler, name, getattr(trainer, name))
        trainer.callback_handler.train_dataloader = loader

    def _prepare_state(self, resume_from: str | None) -> None:
        trainer, length = self._trainer, self._length
        if resume_from:
            path = os.path.join(resume_from, TRAINER_STATE_NAME)
            trainer.state = TrainerState.load_from_json(path)
            trainer._load_callback_state()
        else:
            callbacks = (*trainer.callback_handler.callbacks, trainer.control)
            exportable = [each for each in callbacks if isinstance(each, ExportableState)]
            trainer.state = TrainerState(epoch=0, stateful_callbacks=exportable)
            trainer.state.train_batch_size = trainer.args.train_batch_size
            trainer.state.compute_steps(trainer.args, length.steps)
        trainer.state.init_training_references(trainer, length.steps, length.epochs, None)

    def _course(self, start: int) -> Course:
        args, length = self._trainer.args, self._length
        group = args.gradient_accumulation_steps
        epoch, steps = divmod(start, max(-(-length.batches // group), 1))
        left = max(length.steps - start, 0)
        if not left:
            raise UsageError(
                f"the checkpoint is of step {start}, so there is nothing left to train"
            )
        return Course(
            group,
            epochs=length.epochs - epoch if length.is_known else None,
            steps=None if length.is_known else left,
            first_epoch=epoch,
            skipped=0 if args.ignore_data_skip else steps * group,
        )

    # A step.

    def _take_step(self) -> None:
        trainer, place = self._trainer, self._place
        if not place.is_in_epoch:
            place.is_in_epoch = True
            self._event("on_epoch_begin")
        if not place.is_skipping:
            self._train()
            stops = trainer.control.should_epoch_stop or trainer.control.should_training_stop
            if stops or self.ends_epoch:
                place.is_skipping = True
                self._event("on_epoch_end")
                self._log_evaluate_and_save()
        if self.ends_epoch:
            place.epoch, place.batches = place.epoch + 1, 0
            place.is_in_epoch = place.is_skipping = False

    def _train(self) -> None:
        trainer, place, state = self._trainer, self._place, self._trainer.state
        self._event("on_step_begin")
        trainer.model_wrapped.train()
        trainer.optimizer.train()
        totals = _gradients.run_pass(trainer, self)
        if totals.logs:
            trainer.log(totals.logs)
        for _ in self.batch_sizes[1:]:
            self._event("on_substep_end")
        if trainer.args.logging_nan_inf_filter and not math.isfinite(totals.loss):
            place.loss += place.loss / (1 + state.global_step - trainer._globalstep_last_logged)
        else:
            place.loss += totals.loss
        trainer.current_flos += totals.flos
        state.num_input_tokens_seen += totals.tokens

        self._update()
        state.global_step += 1
        place.batches += len(self.batch_sizes)
        state.epoch = place.epoch + place.batches / self._length.batches
        self._event("on_step_end")
        self._log_evaluate_and_save()

    def _update(self) -> None:
        trainer, place = self._trainer, self._place
        limit = trainer.args.max_grad_norm or math.inf
        norm = trainer.accelerator.clip_grad_norm_(trainer.model.parameters(), limit)
        place.grad_norm = float(norm)
        self._event("on_pre_optimizer_step")
        trainer.optimizer.step()
        self._event("on_optimizer_step")
        place.learning_rate = trainer._get_learning_rate()
        follows_steps = type(trainer.lr_scheduler).__name__ not in _PLATEAU_SCHEDULERS
        if follows_steps and not trainer.accelerator.optimizer_step_was_skipped:
            trainer.lr_scheduler.step()
        trainer.model.zero_grad()

    def _log_evaluate_and_save(self) -> None:
        trainer, place = self._trainer, self._place
        trainer._maybe_log_save_evaluate(
            *(place.loss, place.grad_norm, trainer.model_wrapped, None, place.epoch),
            *(self._ignore_keys, self._began),
            learning_rate=place.learning_rate,
        )

    def _event(self, name: str) -> None:
        trainer = self._trainer
        event = getattr(trainer.callback_handler, name)
        trainer.control = event(trainer.args, trainer.state, trainer.control)

    # After the steps.

    def _finish(self, start: int) -> TrainOutput:
        trainer, state = self._trainer, self._trainer.state
        steps = state.global_step - start
        loss = (trainer._total_loss_scalar + self._place.loss.item()) / max(steps, 1)
        samples = self._length.samples * steps / self._length.steps
        metrics = speed_metrics("train", self._began, num_samples=samples, num_steps=steps)
        trainer.store_flos()
        metrics |= {"total_flos": state.total_flos, "train_loss": loss}
        trainer._memory_tracker.stop_and_update_metrics(metrics)
        trainer.log(metrics)

        if self._best:
            trainer.model.load_state_dict(self._best, strict=False)
        elif trainer.args.load_best_model_at_end and state.best_model_checkpoint:
            trainer._load_best_model()  # It is from before the checkpoint that was resumed.
        if self.is_chief and state.best_model_checkpoint:
            _checkpoints.rotate(trainer, self._origin, keeps_newest=False)
        self._event("on_train_end")
        trainer._finish_current_push()
        if trainer.neftune_noise_alpha is not None:
            trainer.neftune_hook_handle.remove()
        trainer.is_in_train = False
        return TrainOutput(state.global_step, loss, metrics)
