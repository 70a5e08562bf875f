"""Tells whether frozen tensors on a device have changed, without copying them to the host."""

from collections.abc import Callable, Mapping

import torch

from paceline._torch.stored import condensed


class FrozenWatch:
    """No version counter sees a write through `.data`, so each page has a checksum too."""

    def __init__(
        self, tensors: Mapping[int, torch.Tensor], value_of: Callable[[torch.Tensor], torch.Tensor]
    ) -> None:
        """`tensors` are by index, and `value_of` gives what the job stores of one."""
        self._tensors, self._value_of = tensors, value_of
        self._sums = {index: self._sums_of(index).clone() for index in tensors}
        self._versions = {index: tensor._version for index, tensor in tensors.items()}

    def changed(self, indices: list[int], is_as_at_first: Callable[[int], bool]) -> set[int]:
        """`is_as_at_first` is exact and slow. It decides where only the version has changed."""
        verdicts = [(self._sums_of(index) != self._sums[index]).any() for index in indices]
        changed = set()
        for index, differs in zip(indices, verdicts, strict=True):
            version = self._tensors[index]._version
            if differs or (version != self._versions[index] and not is_as_at_first(index)):
                changed.add(index)
            else:
                self._versions[index] = version
        return changed

    def _sums_of(self, index: int) -> torch.Tensor:
        values = self._value_of(self._tensors[index])
        return condensed(values).contiguous().reshape(-1).view(torch.uint8)
