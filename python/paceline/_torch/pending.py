"""A body may begin before its last weights are in: see trainer/pending_weights.h.

Code that reads one waits for it. But libraries that save tensors hand their memory to the kernel,
which would fail instead. They take them from a state_dict(), so that waits for all.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from torch import nn

from paceline._core.trainer import LaunchedTrainer


@contextlib.contextmanager
def whole_state_dicts(trainer: LaunchedTrainer) -> Iterator[None]:
    """The class is changed and not the modules, so that their copies and pickles are ordinary."""
    real = nn.Module.state_dict

    @functools.wraps(real)
    def state_dict(*arguments: Any, **named: Any) -> Any:
        trainer.await_weights()
        return real(*arguments, **named)

    nn.Module.state_dict = state_dict  # type: ignore[method-assign]
    try:
        yield
    finally:
        nn.Module.state_dict = real  # type: ignore[method-assign]
