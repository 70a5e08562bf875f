"""A replica's parameters that its worker holds.

Where nothing else shares a parameter's memory, it becomes a view of the worker's weights, and a
write goes to this trainer's own copy of the page. Any other, such as one in 16 bits, is a mirror.
Either way the script may write as it likes, and its changes go to the worker with the next call.
"""

from collections.abc import Iterable, Mapping, Sequence

import torch

from paceline._core.errors import UsageError
from paceline._core.memory import FLOAT_BYTES, Bytes, bytes_at
from paceline._core.trainer import LaunchedTrainer
from paceline._torch import storages
from paceline._torch.masters import Masters, is_narrow
from paceline._torch.stored import has_same_bits
from paceline._torch.views import Arrays


class GroupWeights:
    def __init__(
        self,
        trainer: LaunchedTrainer,
        arrays: Arrays,
        indices: Sequence[int],
        weights: Bytes,
        masters: Masters,
    ) -> None:
        """`weights` are a task's, and this takes them over."""
        self._trainer, self._masters = trainer, masters
        self._tensors = {index: arrays.entries[index].tensor for index in indices}
        self._names = {index: arrays.entries[index].info.name for index in indices}
        # Nothing ever writes to this one, so it shows what the worker has.
        self.jobs = bytes_at(
            trainer.copy_on_write(weights.ctypes.data), len(weights) // FLOAT_BYTES
        )
        with torch.inference_mode(False):
            self._jobs = {index: arrays.view(self.jobs, index) for index in indices}
            self._views = {index: arrays.view(weights, index) for index in indices}
        self._addresses = {index: view.data_ptr() for index, view in self._views.items()}
        # The views that the script may have, each with the users that its storage had before.
        self._given: dict[int, int] = {}

    def load(self) -> None:
        with torch.inference_mode(False):
            for index, tensor in self._tensors.items():
                if tensor.dtype == torch.float32 and storages.can_move(tensor):
                    self._given[index] = storages.tensors_in(self._views[index].untyped_storage())
                    tensor.data = self._views[index]
        self.follow(self._tensors)

    def take_over(self, indices: Iterable[int]) -> None:
        """For a step that this trainer makes by itself."""
        for index in indices:
            self._masters.adopt(self._tensors[index], self._jobs[index])

    def changes(self) -> dict[int, torch.Tensor]:
        """The tensors whose values are not the worker's."""
        was_written = self._trainer.find_write() is not None
        changed = {}
        for index, tensor in self._tensors.items():
            jobs = self._jobs[index]
            if tensor.shape != jobs.shape:
                raise UsageError(
                    f"{self._names[index]} had the shape {list(jobs.shape)} when the job began, "
                    f"and now has {list(tensor.shape)}. Resize it before the first loop"
                )
            if not self._is_view(index):
                self._take_back_view(index)
            elif not was_written:
                continue
            if is_narrow(tensor) and tensor not in self._masters:
                if has_same_bits(tensor, jobs.to(tensor.dtype)):
                    continue
                self._masters.adopt(tensor, jobs)
            values = self._masters.value_of(tensor)
            if not has_same_bits(values.float(), jobs):
                changed[index] = values
        return changed

    def restore(self, changes: Mapping[int, torch.Tensor]) -> None:
        self.take_over(changes)
        for index, values in changes.items():
            self._masters.load(self._tensors[index], values)

    def follow(self, updated: Iterable[int]) -> None:
        """Once the worker has all changes, and has updated those tensors."""
        if self._trainer.find_write() is not None:
            self._trainer.forget_writes()
        self._masters.release(self._tensors.values())
        tensors = []
        for index in updated:
            tensors.append(self._tensors[index])
            if not self._is_view(index):
                self._tensors[index].data.copy_(self._jobs[index])
        torch.autograd.graph.increment_version(tensors)

    def _take_back_view(self, index: int) -> None:
        """After `old = p.data; p.data = new`, `old` must not follow the worker's weights."""
        if index in self._given:
            storage = self._views[index].untyped_storage()
            if storages.tensors_in(storage) > self._given.pop(index):
                storage.share_memory_()  # The one public way to move a storage under its tensors.

    def _is_view(self, index: int) -> bool:
        tensor = self._tensors[index]
        return tensor.data_ptr() == self._addresses[index] and tensor.is_contiguous()
