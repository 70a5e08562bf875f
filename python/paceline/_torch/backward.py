"""Hooks around every call of backward()."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch


@contextlib.contextmanager
def around_backward(
    hook: Callable[[Any, Any], contextlib.AbstractContextManager[None]],
) -> Iterator[None]:
    """`hook` gets the tensors and their gradients."""
    real = torch.autograd.backward  # Tensor.backward() calls it.

    def backward(tensors: Any, grad_tensors: Any = None, *rest: Any, **named: Any) -> None:
        with hook(tensors, grad_tensors):
            real(tensors, grad_tensors, *rest, **named)

    torch.autograd.backward = torch.compiler.disable(backward)
    try:
        yield
    finally:
        torch.autograd.backward = real


def before_backward(hook: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
    def call(*_: object) -> contextlib.AbstractContextManager[None]:
        hook()
        return contextlib.nullcontext()

    return around_backward(call)
