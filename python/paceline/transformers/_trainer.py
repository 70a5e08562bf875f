"""The subclasses that a script imports."""

import os
from typing import Any

import transformers
from transformers.trainer_utils import get_last_checkpoint

from paceline._core import launch
from paceline._core.errors import UsageError
from paceline._torch.job import Job
from paceline.transformers import _checkpoints, _evaluation, _support
from paceline.transformers._callbacks import Handler
from paceline.transformers._fit import Fit


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """It takes what `transformers.Trainer` takes.

    `per_device_train_batch_size` times `gradient_accumulation_steps` is a whole step's batch, on
    any number of workers.
    """

    def __init__(self, model: Any = None, args: Any = None, *rest: Any, **named: Any) -> None:
        _support.check_library()
        if args is not None:
            _support.check_arguments(args)
        self._fit = Fit(self)
        super().__init__(model, args, *rest, **named)
        self.callback_handler: Handler = Handler(self.callback_handler, self._fit.note_log)

    @property
    def job(self) -> Job | None:
        """None until training begins."""
        return self._fit.job

    def is_world_process_zero(self) -> bool:
        """True in the job's chief, which it has from its first step on."""
        return self._fit.is_chief

    def is_local_process_zero(self) -> bool:
        return self._fit.is_chief

    def train(self, resume_from_checkpoint: Any = None, *rest: Any, **named: Any) -> Any:
        """A job that has begun resumes from its own state, and not from a checkpoint of its own."""
        path = resume_from_checkpoint
        if path is True:
            path = get_last_checkpoint(self.args.output_dir) or True  # Which the stock one refuses.
        if isinstance(path, str | os.PathLike):
            path = _checkpoints.origin_of(os.fspath(path))
        return super().train(path, *rest, **named)

    def save_model(self, *arguments: Any, **named: Any) -> None:
        is_first = not launch.is_claimed() and launch.trainer and launch.trainer.job.trainer == 0
        if self._fit.is_chief or is_first:  # There is no chief before the job begins.
            super().save_model(*arguments, **named)

    def log(self, logs: dict[str, float], *rest: Any, **named: Any) -> None:
        """An evaluation's results also become the job's metrics."""
        if self.job and self._fit.can_share:
            results = {name: each for name, each in logs.items() if name.startswith("eval_")}
            self.job.log(**{k: v for k, v in results.items() if isinstance(v, int | float)})
        super().log(logs, *rest, **named)

    def hyperparameter_search(self, *_: Any, **__: Any) -> Any:
        raise UsageError("hyperparameter_search() cannot be honoured: run a job for each trial")

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        def stock_loop(loader: Any) -> Any:
            return super(Trainer, self).evaluation_loop(
                loader, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )

        if not _evaluation.can_share(self, self._fit, dataloader):
            return stock_loop(dataloader)
        if prediction_loss_only is None:
            prediction_loss_only = bool(self.args.prediction_loss_only)
        return _evaluation.evaluate(
            self, self._fit, dataloader, prediction_loss_only, ignore_keys, stock_loop
        )

    def _inner_training_loop(
        self,
        *_: Any,
        resume_from_checkpoint: str | None = None,
        ignore_keys_for_eval: list[str] | None = None,
        **__: Any,
    ) -> Any:
        return self._fit.run(resume_from_checkpoint, ignore_keys_for_eval)

    def _save_checkpoint(self, *_: Any, **__: Any) -> None:
        self._fit.save()

    def _save_stock_checkpoint(self) -> None:
        super()._save_checkpoint(self.model_wrapped, None)


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """It takes what `transformers.Seq2SeqTrainer` takes."""
