"""Shares an evaluation's batches out, and hands their results to the stock evaluation loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from accelerate.data_loader import DataLoaderShard
from accelerate.utils import find_batch_size

from paceline._hosting.host import Host
from paceline._hosting.loaders import evaluated, is_plain_loader
from paceline._hosting.patches import replaced


class _Predicted(NamedTuple):
    size: int
    outputs: tuple[Any, Any, Any]  # The loss, the logits and the labels.
    inputs: dict[str, Any]  # Only if compute_metrics wants them.


def can_share(trainer: Any, host: Host, loader: Any) -> bool:
    converts_model = trainer.args.fp16_full_eval or trainer.args.bf16_full_eval
    is_plain = is_plain_loader(getattr(loader, "base_dataloader", loader))
    return host.can_share and is_plain and (trainer.is_in_train or not converts_model)


def evaluate(
    trainer: Any,
    host: Host,
    loader: Any,
    loss_only: bool,
    ignore_keys: list[str] | None,
    stock_loop: Callable[[Any], Any],
) -> Any:
    def predict(_: int, inputs: Any) -> _Predicted:
        size = find_batch_size(dict(inputs))
        shown = dict(inputs) if "inputs" in trainer.args.include_for_metrics else {}
        loss, logits, labels = trainer.prediction_step(
            trainer.model_wrapped, inputs, loss_only, ignore_keys=ignore_keys
        )
        if logits is not None and trainer.preprocess_logits_for_metrics:
            logits = trainer.preprocess_logits_for_metrics(logits, labels)
        return _Predicted(size, (loss, logits, labels), shown)

    trainer.model_wrapped.eval()
    trainer.optimizer.eval()
    with replaced(trainer, log=lambda *_, **__: None):  # Not every trainer would make the call.
        results = host.share(evaluated(getattr(loader, "base_dataloader", loader)), predict)
    outputs = (each.outputs for each in results)
    with replaced(
        trainer, prediction_step=lambda *_, **__: next(outputs), preprocess_logits_for_metrics=None
    ):
        return stock_loop(_loader_of(results))


def _loader_of(results: list[_Predicted]) -> DataLoaderShard:
    """Of batches with the right sizes, by which Accelerate weighs the last one's loss."""
    sizes, coming = [each.size for each in results], iter(results)

    def collate(_: object) -> dict[str, Any]:
        result = next(coming)
        return result.inputs or {"samples": torch.empty(result.size, 0)}

    if len(set(sizes[:-1])) <= 1 and sizes and sizes[-1] <= sizes[0]:
        return DataLoaderShard(range(sum(sizes)), batch_size=sizes[0], collate_fn=collate)
    return DataLoaderShard(range(sum(sizes)), batch_sampler=[[0]] * len(sizes), collate_fn=collate)
