"""Linear layers whose backward pass takes a set time, as on a device that leaves the host free."""

import time
from typing import Any

import torch
from torch import Tensor, nn

WIDTH = 1024
LAYER_MIB = 4


class _TimedProduct(torch.autograd.Function):
    """The time covers the layer's own arithmetic, and nothing that is done with its gradient."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, seconds: float) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.seconds = seconds
        return inputs @ weight.T

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        end = time.monotonic() + context.seconds
        inputs, weight = context.saved_tensors
        gradients = upstream @ weight, upstream.T @ inputs, None
        time.sleep(max(0, end - time.monotonic()))
        return gradients


class TimedLinear(nn.Linear):
    def __init__(self, backward_seconds: float) -> None:
        super().__init__(WIDTH, WIDTH, bias=False)
        self._seconds = backward_seconds

    def forward(self, inputs: Tensor) -> Tensor:
        product: Any = _TimedProduct  # Its `apply` has no types.
        outputs: Tensor = product.apply(inputs, self.weight, self._seconds)
        return outputs


def make_model(mib: int, backward_seconds: float) -> nn.Module:
    torch.manual_seed(0)
    layers = mib // LAYER_MIB
    return nn.Sequential(*(TimedLinear(backward_seconds / layers) for _ in range(layers)))
