"""A replica's calls on the job's optimizers. Every replica must make the same ones."""

from collections.abc import Collection, Sequence

import torch

from paceline._core import library, records
from paceline._core.memory import FLOAT_BYTES
from paceline._core.trainer import LaunchedTrainer

# A tensor's new values in one of the job's arrays. None stands for zeros.
Amendment = tuple[records.Head, torch.Tensor | None]


class Calls:
    def __init__(
        self, trainer: LaunchedTrainer, groups: Sequence[library.Optimizer], tensors: int
    ) -> None:
        self._trainer, self._tensors = trainer, tensors
        self.groups = groups  # As they were declared.
        self.is_open = False  # They can be made only from the end of a pass to the next task.
        self.is_owed = False  # Other workers need to hear of one more before that task.

    def flags(self, indices: Collection[int]) -> bytes:
        flags = bytearray(self._tensors)
        for index in indices:
            flags[index] = True
        return bytes(flags)

    def make(
        self,
        stepped: Collection[int] = (),
        *,
        groups: Sequence[library.Optimizer] = (),
        scale: float = 1,
        limit: float | None = None,
        amendments: Sequence[Amendment] = (),
    ) -> None:
        if amendments:
            self._amend(amendments)
        self._trainer.update(groups or self.groups, self.flags(stepped), scale, limit or 0)
        self.is_owed = False

    def _amend(self, amendments: Sequence[Amendment]) -> None:
        sizes = [0 if values is None else FLOAT_BYTES * values.numel() for _, values in amendments]
        total = sum(map(records.size_for, sizes))
        room = self._trainer.reserve(total)
        for (head, values), size in zip(amendments, sizes, strict=True):
            place = records.write_head(room, head, size)
            if values is not None and size:
                floats = torch.frombuffer(place, dtype=torch.float32)
                floats.view(values.shape).copy_(values.detach())
            room = room[records.size_for(size) :]
        self._trainer.amend(total)
