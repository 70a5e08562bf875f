"""A gradient scaler whose scale belongs to whatever takes the steps.

In lockstep, the scale follows from which steps were skipped, and a trainer may have seen none of
them. So it is kept in a record, with the step that last used it. A skipped step changes no record,
which tells the next one how many were skipped. The job's record is a buffer, and a replica's is
carried. A trainer that runs free sees all of its own steps, and needs none.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer

from paceline._core.errors import UsageError

_LAYOUT = struct.Struct("<dqq")  # The scale, the good steps in a row before it, and the step.


class JobScaler:
    def __init__(self, scaler: torch.amp.GradScaler, optimizers: Sequence[Optimizer]) -> None:
        self._scaler, self._optimizers = scaler, optimizers
        self._unscale, self._real_update = scaler.unscale_, scaler.update
        self._unscale_gradients = scaler._unscale_grads_
        self._unscaled: set[int] = set()
        settings = scaler.state_dict()
        self._first_record = _LAYOUT.pack(settings["scale"], settings["_growth_tracker"], 0)
        self._scale: float = settings["scale"]  # The scale of the body that is running.
        self.buffer = torch.tensor(list(self._first_record), dtype=torch.uint8, device="cpu")
        for name, method in (
            ("unscale_", self._unscale_once),
            ("_unscale_grads_", self._unscale_anywhere),
            ("step", self._step),
            ("update", self._update),
        ):
            setattr(scaler, name, method)

    def begin_for_job(self, step: int) -> None:
        memory = self.buffer.numpy().data
        memory[:] = self._begin(bytes(memory), step, len)

    def begin_for_replica(self, record: bytes, step: int, has_part: Callable[[int], bool]) -> bytes:
        """Returns the record to carry. A step in which the replica has no part is not skipped."""
        return self._begin(record or self._first_record, step, lambda gap: sum(map(has_part, gap)))

    def begin_for_trainer(self) -> None:
        states = self._scaler._per_optimizer_states.values()
        if any(state["found_inf_per_device"] for state in states):
            self._real_update()
            self._scale = self._scaler.get_scale()
        self._forget_body()

    def scale_tensor(self) -> torch.Tensor | None:
        """What the scaler multiplies losses by."""
        return self._scaler._scale

    def may_back_off(self) -> bool:
        """Whether an overflow may be the scale's doing. At a scale of 1 it is the model's."""
        return self._scale > 1

    def _begin(self, record: bytes, step: int, skipped_in: Callable[[range], int]) -> bytes:
        settings = {  # The scaler's state_dict() would wait for the device.
            "growth_factor": self._scaler.get_growth_factor(),
            "backoff_factor": self._scaler.get_backoff_factor(),
            "growth_interval": self._scaler.get_growth_interval(),
        }
        scale, good, last_good = _LAYOUT.unpack(record)
        if last_good > 0:
            good += 1
        if good >= settings["growth_interval"]:
            grown = scale * settings["growth_factor"]
            scale, good = (grown if grown <= float(np.finfo(np.float32).max) else scale), 0
        if skipped := skipped_in(range(last_good + 1, step)):
            scale, good = scale * settings["backoff_factor"] ** skipped, 0
        self._scaler.load_state_dict(settings | {"scale": scale, "_growth_tracker": good})
        self._scale = scale
        self._forget_body()
        return _LAYOUT.pack(scale, good, step)

    def _forget_body(self) -> None:
        self._scaler._per_optimizer_states.clear()
        self._unscaled.clear()

    def _unscale_once(self, optimizer: Optimizer) -> None:
        if id(optimizer) not in self._unscaled:
            if not self._unscaled:
                self._separate_gradients()
            self._unscaled.add(id(optimizer))
            self._unscale(optimizer)

    def _unscale_anywhere(
        self, optimizer: Optimizer, factor: torch.Tensor, found: torch.Tensor, *rest: Any
    ) -> Any:
        """For a table on the CPU, PyTorch would copy both from the GPU, and not wait for them."""
        if any(p.is_cpu for group in optimizer.param_groups for p in group["params"]):
            factor, found = factor.cpu(), found.cpu()
        return self._unscale_gradients(optimizer, factor, found, *rest)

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
