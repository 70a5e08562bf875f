"""Gives a step the gradient and the loss that the stock Trainer has over the same batches."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from paceline._core.accumulated import Piece
from paceline._hosting.host import Host
from paceline._hosting.patches import replaced


class _Computed(NamedTuple):
    """What a piece tells the other trainers."""

    is_by_items: bool  # Its loss has been divided by `num_items_in_batch`.
    is_summed: bool  # Otherwise: the stock Trainer adds such losses up, and takes no mean.
    flos: float
    tokens: int
    logs: dict[str, float]


class Totals(NamedTuple):
    loss: float
    flos: float
    tokens: int
    logs: dict[str, float]  # The means of what compute_loss() has given to `self.log`.


class _Count(torch.Tensor):
    """A `num_items_in_batch` that reports its use. Many losses take one and ignore it."""

    on_use: Callable[[], None]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ != "__get__":
            for each in (*args, *(kwargs or {}).values()):
                if isinstance(each, cls):
                    each.on_use()
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})


def run_pass(trainer: Any, host: Host) -> Totals:
    assert host.job
    with replaced(trainer, current_gradient_accumulation_steps=1):
        pieces = host.run_pass(lambda inputs, piece: _compute(trainer, host, inputs, piece))
    is_summed = all(each.is_summed and not each.is_by_items for each in pieces)
    factor = len(host.batch_sizes) if is_summed else 1
    host.scale_gradients(factor)
    names = dict.fromkeys(name for each in pieces for name in each.logs)
    logs = {name: [each.logs[name] for each in pieces if name in each.logs] for name in names}
    return Totals(
        factor * host.loss,
        sum(each.flos for each in pieces),
        sum(each.tokens for each in pieces),
        {name: sum(values) / len(values) for name, values in logs.items()},
    )


def _compute(trainer: Any, host: Host, inputs: Any, piece: Piece) -> _Computed:
    job, logs, uses = host.job, dict[str, Any](), list[bool]()
    assert job
    flos, tokens = float(trainer.floating_point_ops(inputs)), _count_tokens(trainer, inputs)
    _, items = trainer.get_batch_samples(iter([inputs]), 1, trainer.args.device)

    def on_use() -> None:
        if not uses:
            uses.append(True)
            job.weight(count)

    count = 0.0 if items is None else float(items)
    if torch.is_tensor(items) and not hasattr(trainer.model_wrapped, "_orig_mod"):
        items = items.as_subclass(_Count)
        items.on_use = on_use
    elif items is not None:  # A compiled model cannot be watched.
        on_use()
    with replaced(trainer, log=lambda numbers, *_, **__: logs.update(numbers)), _undivided(trainer):
        job.log(loss=trainer.training_step(trainer.model_wrapped, inputs, items))

    is_summed = getattr(trainer, "loss_is_scaled_for_ga", None)
    if is_summed is None:
        takes_items = trainer.model_accepts_loss_kwargs and items is not None
        is_summed = takes_items or trainer.compute_loss_func is not None
    numbers = {name: float(number) for name, number in logs.items()}
    return _Computed(bool(uses), bool(is_summed), flos, tokens, numbers)


@contextlib.contextmanager
def _undivided(trainer: Any) -> Iterator[None]:
    """The Trainer and Accelerate each divide the loss by 1, which makes a sum look like a mean."""
    compute_loss, computed = trainer.compute_loss, list[Any]()

    def noting(*arguments: Any, **named: Any) -> Any:
        computed[:] = [compute_loss(*arguments, **named)]
        return computed[0]

    def backward(loss: Any, **named: Any) -> None:
        if computed and torch.is_tensor(own := computed.pop()) and torch.equal(own, loss):
            operands = [node for node, _ in loss.grad_fn.next_functions if node]
            loss = own if operands == [own.grad_fn] else loss
        scaler = trainer.accelerator.scaler
        (scaler.scale(loss) if scaler else loss).backward(**named)

    with replaced(trainer, compute_loss=noting), replaced(trainer.accelerator, backward=backward):
        yield


def _count_tokens(trainer: Any, inputs: Any) -> int:
    which = trainer.args.include_num_input_tokens_seen
    tokens = inputs.get(getattr(trainer.model, "main_input_name", "input_ids"))
    if which in ("no", False) or tokens is None:
        return 0
    padding = getattr(trainer.processing_class, "pad_token_id", None)
    if which == "non_padding" and "attention_mask" in inputs:
        return int(inputs["attention_mask"].sum())
    if which == "non_padding" and padding is not None:
        return int((tokens != padding).sum())
    return int(tokens.numel())
