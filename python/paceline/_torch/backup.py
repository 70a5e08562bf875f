"""A second copy of a resident model's weights and optimizer state, to take an update back."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from paceline._core import cuda
from paceline._torch.copying import copy_together
from paceline._torch.mirror import Mirror

# Of the GPU's memory. Copying more would take about as long as the wait that it spares, and a
# script's later batches may need more room than its first.
_LARGEST_SHARE = 0.05


class Backup:
    """For stock optimizers, whose state is only tensors and numbers by parameter."""

    def __init__(self, mirror: Mirror, trained: int, optimizers: Sequence[Optimizer]) -> None:
        """So many of the mirror's first tensors are trained."""
        self._mirror, self._optimizers = mirror, optimizers
        self._weights = mirror.memory_of(trained)
        self._tensors: list[torch.Tensor] = []
        self._copies: list[torch.Tensor] = []
        self._states: list[dict[torch.Tensor, dict[str, Any]]] = []

    def has_room(self, beside: int) -> bool:
        """Makes room for the state as it is now, if the GPU can spare so many more bytes too."""
        states = (state for each in self._optimizers for state in each.state.values())
        values = (value for state in states for value in state.values())
        self._tensors = [self._weights, *(v for v in values if isinstance(v, torch.Tensor))]
        if list(map(_form_of, self._copies)) != list(map(_form_of, self._tensors)):
            self._copies = []
            size, device = sum(tensor.nbytes for tensor in self._tensors), self._weights.device
            is_small = size <= _LARGEST_SHARE * cuda.total_bytes(device)
            if is_small and size + beside <= cuda.spare_bytes(device):
                with contextlib.suppress(torch.cuda.OutOfMemoryError):
                    self._copies = list(map(torch.empty_like, self._tensors))
        return bool(self._copies)

    def take(self) -> None:
        """Right after has_room()."""
        copy_together(self._copies, self._tensors)
        self._states = [{p: dict(s) for p, s in each.state.items()} for each in self._optimizers]

    @torch.inference_mode(False)
    @torch.no_grad()
    def restore(self) -> None:
        copy_together(self._tensors, self._copies)
        self._mirror.seal()
        for optimizer, state in zip(self._optimizers, self._states, strict=True):
            optimizer.state.clear()
            optimizer.state.update(state)
        self._tensors, self._states = [], []  # A load may follow, and needs their memory.


def _form_of(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.is_cpu
