"""Hands a device's gradients over while the backward pass computes the rest."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch.utils.hooks import RemovableHandle

from paceline._torch.offers import Waste, after_accumulation

Gradients = list[tuple[int, torch.Tensor]]  # By their parameters' indices.
# Gives the gradient that a parameter is going to have, if that is known and is not its `.grad`.
Foresight = Callable[[torch.Tensor], torch.Tensor | None]

_FEWEST_BYTES = 4 << 20
_MOST_BUCKETS = 64


class Buckets:
    """Each gradient is handed over again at optimizer.step(), and that is what counts."""

    def __init__(
        self, parameters: Sequence[torch.Tensor], pack: Callable[[Gradients], None]
    ) -> None:
        self._parameters, self._pack, self._waste = parameters, pack, Waste()
        trained = sum(parameter.nbytes for parameter in parameters if parameter.requires_grad)
        self._bucket_bytes = max(_FEWEST_BYTES, trained // _MOST_BUCKETS)
        self._is_worthwhile = sum(parameter.nbytes for parameter in parameters) > _FEWEST_BYTES
        self._hooks: list[RemovableHandle] = []

        # The state of the body that is running.
        self._is_open = False
        self._foresee: Foresight | None = None
        self._bucket: dict[int, torch.Tensor] = {}
        self._bytes = 0
        self._unconfirmed: dict[int, tuple[torch.Tensor, int]] = {}  # With their versions.
        self._has_sent = self._has_changed = False

    def begin(self, foresee: Foresight | None) -> None:
        self._is_open, self._foresee = self._is_worthwhile, foresee
        if self._is_open and not self._hooks:
            self._hooks = [
                after_accumulation(parameter, functools.partial(self._on_gradient, index))
                for index, parameter in enumerate(self._parameters)
            ]

    def confirm(self, gradients: Gradients) -> None:
        """These are about to be handed over for good."""
        self._is_open = False
        for index, gradient in gradients:
            if sent := self._unconfirmed.pop(index, None):
                is_another = not self._foresee and sent[0] is not gradient
                self._has_changed |= is_another or sent[1] != sent[0]._version

    def finish(self) -> bool:
        """Returns whether a gradient has left that no optimizer took."""
        retract = bool(self._unconfirmed)
        if self._has_sent and self._waste.is_too_much(retract or self._has_changed):
            self._is_worthwhile = False
            while self._hooks:
                self._hooks.pop().remove()
        self._is_open = self._has_sent = self._has_changed = False
        self._bucket, self._bytes, self._unconfirmed = {}, 0, {}
        return retract

    def _on_gradient(self, index: int, parameter: torch.Tensor) -> None:
        """Autograd calls it on a thread of its own, with the gradient's stream as the current."""
        if not self._is_open:
            return
        if index in self._bucket or index in self._unconfirmed:
            self._has_changed |= self._foresee is not None
            return
        gradient = self._foresee(parameter) if self._foresee else parameter.grad
        if gradient is None or gradient.is_sparse:
            return
        self._bucket[index] = gradient
        self._bytes += gradient.nbytes
        if self._bytes >= self._bucket_bytes:
            self._pack(list(self._bucket.items()))
            for sent in self._bucket:
                # A foreseen gradient is not kept, or there would be a second whole one.
                source = self._parameters[sent].grad if self._foresee else self._bucket[sent]
                source = self._parameters[sent] if source is None else source
                self._unconfirmed[sent] = source, source._version
            self._bucket, self._bytes, self._has_sent = {}, 0, True
