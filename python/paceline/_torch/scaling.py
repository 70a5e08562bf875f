"""A gradient scaler whose scale belongs to the job, and not to one trainer.

The scale follows from which steps were skipped, and a trainer may have seen none of them. So it is
kept in a buffer, with the step that last used it. A skipped step changes no buffer, which tells the
next one how many were skipped.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer

from paceline._core.errors import UsageError

_LAYOUT = struct.Struct("<dqq")  # The scale, the good steps in a row before it, and the step.


class JobScaler:
    def __init__(self, scaler: torch.amp.GradScaler, optimizers: Sequence[Optimizer]) -> None:
        self._scaler, self._optimizers = scaler, optimizers
        self._unscale = scaler.unscale_
        self._unscaled: set[int] = set()
        self.buffer = torch.zeros(_LAYOUT.size, dtype=torch.uint8)
        settings = scaler.state_dict()
        _LAYOUT.pack_into(
            self.buffer.numpy().data, 0, settings["scale"], settings["_growth_tracker"], 0
        )
        for name, method in (
            ("unscale_", self._unscale_once),
            ("step", self._step),
            ("update", self._update),
        ):
            setattr(scaler, name, method)

    def begin(self, step: int) -> None:
        settings, memory = self._scaler.state_dict(), self.buffer.numpy().data
        scale, good, last_good = _LAYOUT.unpack_from(memory)
        if last_good > 0:
            good += 1
        if good >= settings["growth_interval"]:
            grown = scale * settings["growth_factor"]
            scale, good = (grown if grown <= float(np.finfo(np.float32).max) else scale), 0
        if skipped := step - 1 - last_good:
            scale, good = scale * settings["backoff_factor"] ** skipped, 0
        _LAYOUT.pack_into(memory, 0, scale, good, step)
        self._scaler.load_state_dict(settings | {"scale": scale, "_growth_tracker": good})
        self._scaler._per_optimizer_states.clear()
        self._unscaled.clear()

    def _unscale_once(self, optimizer: Optimizer) -> None:
        if id(optimizer) not in self._unscaled:
            if not self._unscaled:
                self._separate_gradients()
            self._unscaled.add(id(optimizer))
            self._unscale(optimizer)

    def _separate_gradients(self) -> None:
        """Embeddings that are added up share one gradient, which would be unscaled for each."""
        for optimizer in self._optimizers:
            for parameter in (p for group in optimizer.param_groups for p in group["params"]):
                if parameter.grad is not None and parameter.grad.is_sparse:
                    parameter.grad = parameter.grad.clone()

    def _step(self, optimizer: Optimizer, *arguments: Any, **options: Any) -> Any:
        """An overflow is sent like any gradient, and the whole step is skipped for it."""
        for each in self._optimizers:
            self._unscale_once(each)
        return optimizer.step(*arguments, **options)

    def _update(self, new_scale: object = None) -> None:
        if new_scale is not None:
            raise UsageError("the job keeps the scale: give the scaler an init_scale instead")
