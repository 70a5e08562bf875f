"""A body may begin before its last weights are in: see trainer/pending_weights.h.

Code that reads one waits for it. But libraries that save tensors hand their memory to the kernel,
which would fail instead, and `faulthandler` would take such a read for a crash. So state_dict(),
which those libraries go through, and faulthandler.enable() wait for all.
"""

import contextlib
import faulthandler
import functools
from collections.abc import Iterator
from typing import Any

from torch import nn

from paceline._core.trainer import LaunchedTrainer


@contextlib.contextmanager
def awaiting_weights(trainer: LaunchedTrainer) -> Iterator[None]:
    """The class is changed and not the modules, so that their copies and pickles are ordinary."""
    with _awaiting(trainer, nn.Module, "state_dict"), _awaiting(trainer, faulthandler, "enable"):
        yield


@contextlib.contextmanager
def _awaiting(trainer: LaunchedTrainer, owner: object, name: str) -> Iterator[None]:
    real = getattr(owner, name)

    @functools.wraps(real)
    def awaiting(*arguments: Any, **named: Any) -> Any:
        trainer.await_weights()
        return real(*arguments, **named)

    setattr(owner, name, awaiting)
    try:
        yield
    finally:
        setattr(owner, name, real)
