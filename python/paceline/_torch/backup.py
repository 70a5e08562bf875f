"""A second copy of a resident model's weights and optimizer state, to take an update back."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from paceline._core import cuda
from paceline._torch.copying import copy_together
from paceline._torch.mirror import Mirror

# Of the GPU's memory. Copying more would take about as long as the wait that it spares, and a
# script's later batches may need more room than its first.
_LARGEST_SHARE = 0.05

_State = dict[torch.Tensor, dict[str, Any]]


class Backup:
    """For stock optimizers, whose state is only tensors and numbers by parameter."""

    def __init__(self, mirror: Mirror, trained: int, optimizers: Sequence[Optimizer]) -> None:
        """So many of the mirror's first tensors are trained."""
        self._mirror, self._optimizers = mirror, optimizers
        self._weights = mirror.memory_of(trained)
        self._copies: list[torch.Tensor] = []
        self._states: list[_State] = []  # By optimizer, as of the last take().

    def has_room(self, beside: int) -> bool:
        """Makes room for the state as it is now, if the GPU can spare so many more bytes too."""
        tensors = self._tensors_of(each.state for each in self._optimizers)
        if list(map(_form_of, self._copies)) != list(map(_form_of, tensors)):
            self._copies = []
            size, device = sum(tensor.nbytes for tensor in tensors), self._weights.device
            is_small = size <= _LARGEST_SHARE * cuda.total_bytes(device)
            if is_small and size + beside <= cuda.spare_bytes(device):
                with contextlib.suppress(torch.cuda.OutOfMemoryError):
                    self._copies = list(map(torch.empty_like, tensors))
        return bool(self._copies)

    def take(self) -> None:
        """Right after has_room()."""
        self._states = [{p: dict(s) for p, s in each.state.items()} for each in self._optimizers]
        copy_together(self._copies, self._tensors_of(self._states))

    @torch.inference_mode(False)
    @torch.no_grad()
    def restore(self) -> None:
        states, self._states = self._states, []
        copy_together(self._tensors_of(states), self._copies)
        self._mirror.seal()
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.state.clear()
            optimizer.state.update(state)

    def _tensors_of(self, states: Iterable[_State]) -> list[torch.Tensor]:
        values = (value for state in states for each in state.values() for value in each.values())
        return [self._weights, *(value for value in values if isinstance(value, torch.Tensor))]


def _form_of(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.is_cpu
