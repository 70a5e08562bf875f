"""The 16-bit parameters of a trainer with one loop, whose master weights are the job's."""

from collections.abc import Callable, Mapping

import torch

from paceline._core import cuda
from paceline._core.memory import refuse_change
from paceline._torch.copying import copy_together

_ALIGNMENT_BYTES = 64


class Roundings:
    """No version counter sees a write through `.data`, so each tensor has a checksum."""

    def __init__(
        self, masters: Mapping[torch.Tensor, torch.Tensor], names: Mapping[int, str]
    ) -> None:
        self._masters, self._names = masters, names
        self._words, self._views = [], []
        for parameter in masters:
            size = -(-parameter.nbytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
            memory = torch.zeros(size, dtype=torch.uint8, device=parameter.device)
            self._words.append(memory.view(torch.int64))
            self._views.append(memory[: parameter.nbytes].view(parameter.dtype))
            parameter.data = self._views[-1] = self._views[-1].view(parameter.shape)
        self._seal = self._checksums()
        self._is_checked = False  # The program has not run since.

    def refresh(self) -> None:
        """What the program has written stays, since after its last loop it is the program's."""
        is_checked, self._is_checked = self._is_checked, False
        if self._masters and (is_checked or self._first_written(self._compare()) is None):
            copy_together(self._views, list(self._masters.values()))
            self._seal = self._checksums()

    def check_unwritten(self) -> Callable[[], None]:
        """Only what it returns waits for a GPU, and raises the error."""
        self._is_checked = True
        changed = self._compare() if self._masters else None

        def conclude() -> None:
            if changed and (written := self._first_written(changed)) is not None:
                refuse_change(self._names[id(written)])

        return conclude

    def _compare(self) -> cuda.Reading:
        return cuda.Reading(self._checksums() != self._seal)

    def _checksums(self) -> torch.Tensor:
        return torch.stack([words.sum() for words in self._words] or [torch.zeros(())])

    def _first_written(self, changed: cuda.Reading) -> torch.Tensor | None:
        places = changed.values().nonzero()
        return list(self._masters)[int(places[0])] if len(places) else None
