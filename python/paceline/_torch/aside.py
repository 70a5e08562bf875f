"""Undoes what running a model does to it, for work that not every trainer does."""

import contextlib
from collections.abc import Iterable, Iterator

from torch import nn


class BufferCopy:
    def __init__(self, models: Iterable[nn.Module]) -> None:
        self._copies = [
            (module, name, buffer, buffer.detach().clone())
            for model in models
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
        ]

    def restore(self) -> None:
        """A buffer that has another shape by now is a cache, and stays."""
        for module, name, buffer, copy in self._copies:
            now = module._buffers.get(name)
            if now is not None and now.shape == buffer.shape == copy.shape:
                buffer.data.copy_(copy)
                module._buffers[name] = buffer


@contextlib.contextmanager
def keeping_modes(models: Iterable[nn.Module]) -> Iterator[None]:
    modes = [(module, module.training) for model in models for module in model.modules()]
    yield
    for module, training in modes:
        module.training = training
