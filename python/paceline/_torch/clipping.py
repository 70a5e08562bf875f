"""A body's own calls of PyTorch's clipping, which would see one micro-batch and not the step."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.nn import utils

from paceline._core.errors import UsageError
from paceline._torch.exchange import Clipping


@contextlib.contextmanager
def watch_clipping(
    clipping: Clipping, trained: Sequence[torch.Tensor], micro_batches: int
) -> Iterator[None]:
    """A call that repeats what distribute() was given does nothing. Any other is an error."""

    def check(option: str, given: float | None, real: Callable[..., Any]) -> Callable[..., Any]:
        def clip(
            parameters: torch.Tensor | Iterable[torch.Tensor], *rest: Any, **named: Any
        ) -> Any:
            if given is None and micro_batches == 1:
                return real(parameters, *rest, **named)
            limit = rest[0] if rest else named.get("clip_value")
            clipped = {id(p) for p in ([parameters] if torch.is_tensor(parameters) else parameters)}
            if limit != given or any(p.grad is not None and id(p) not in clipped for p in trained):
                raise UsageError(
                    f"in the body, {option}_() would clip one micro-batch and not the step. "
                    f"Call distribute(..., {option}={limit}), which clips all trained parameters"
                )
            return None

        return clip

    # clip_grad_norm_() calls the first, however the program has imported it.
    by_norm = check("clip_grad_norm", clipping.norm, utils.clip_grad._clip_grads_with_norm_)
    by_value = check("clip_grad_value", clipping.value, utils.clip_grad_value_)
    with (
        mock.patch.object(utils.clip_grad, "_clip_grads_with_norm_", by_norm),
        mock.patch.object(utils, "clip_grad_value_", by_value),
    ):
        yield
