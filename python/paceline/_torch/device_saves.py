"""Saves a resident model's state as records, which trainer/paceline_gpu.h describes.

Each storage on the device is a record of its own, and the archive of the rest only names it. A
storage of an optimizer's state is named by its parameter, so trainers that share a checkpoint out
agree on that without a word, and the shares side by side are what one trainer would have saved.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from paceline._core import cuda, records
from paceline._core.gpu import Gpu
from paceline._core.records import Head
from paceline._core.trainer import LaunchedTrainer, Outcome
from paceline._torch.archive import THE_REST, AsStored, Contents, archive, on_heap, reference_to

_UNWANTED, _WANTED, _WANTED_IF_CHANGED = range(3)


class Share(NamedTuple):
    """What a task asks for. Without `flags` that is all state, at once, and no weights."""

    flags: bytes

    @property
    def has_rest(self) -> bool:
        return self.has_state_of(-1)

    def has_state_of(self, index: int) -> bool:
        return not self.flags or self.flags[index] != _UNWANTED

    def weights(self, indices: Iterable[int]) -> dict[int, bool]:
        """The wanted ones, each with whether it is wanted only if it has changed."""
        wanted = (i for i in indices if self.flags and self.flags[i] != _UNWANTED)
        return {index: self.flags[index] == _WANTED_IF_CHANGED for index in wanted}


class _Record(NamedTuple):
    head: Head
    values: torch.Tensor  # They are stored row by row.


class DeviceSaves:
    def __init__(self, trainer: LaunchedTrainer, gpu: Gpu, device: torch.device) -> None:
        self._trainer, self._gpu, self._device = trainer, gpu, device
        self._clones: list[torch.Tensor] = []  # That the library has yet to download.

    def release(self, *, wait: bool = False) -> None:
        """Gives the last save's memory back, if that is over."""
        if self._clones and not self._gpu.is_saving(wait=wait):
            self._clones = []

    @torch.no_grad()
    def save(
        self,
        share: Share,
        weights: Mapping[int, torch.Tensor | None],
        parameters: Mapping[int, torch.Tensor],
        optimizers: Sequence[Optimizer],
        rest: Callable[[], Contents],
        *,
        as_stored: AsStored = lambda tensor: tensor,
    ) -> Outcome:
        """`weights` has None for what has not changed. The optimizers' state of those `parameters`
        must be the same in all trainers. Both are by index."""
        self.release(wait=True)
        nothing = torch.empty(0, device="cpu")
        found = [
            _Record(Head(index, records.WEIGHTS), nothing if values is None else values)
            for index, values in sorted(weights.items())
        ]
        contents = rest() if share.has_rest else None
        states = self._states(parameters, optimizers, as_stored)
        if contents:
            found += self._rest(contents, {key: each.head for key, each in states.items()})
        found += [each for each in states.values() if share.has_state_of(each.head.tensor)]

        room = self._trainer.reserve(sum(records.size_for(each.values.nbytes) for each in found))
        spare, begin = cuda.spare_bytes(self._device) if share.flags else 0, 0
        for head, values in found:
            if place := records.write_head(room[begin:], head, values.nbytes):
                spare -= self._copy(values, place, may_clone=values.nbytes <= spare)
            begin += records.size_for(values.nbytes)
        if not share.flags:
            return Outcome(saved=room)
        self._gpu.save_later(len(room))
        return Outcome()

    def _states(
        self,
        parameters: Mapping[int, torch.Tensor],
        optimizers: Sequence[Optimizer],
        as_stored: AsStored,
    ) -> dict[int, _Record]:
        """By the address of each storage. Tensors are judged as they would be after a load, so
        that a trainer which has had one names them as the others do."""
        found: dict[int, _Record] = {}
        for index, parameter in sorted(parameters.items()):
            # A state that the job has lent would be fetched by its own get().
            states = (dict.get(optimizer.state, parameter) for optimizer in optimizers)
            values = (s[k] for s in states if isinstance(s, dict) for k in sorted(s, key=str))
            tensors = (as_stored(value) for value in values if isinstance(value, torch.Tensor))
            for number, value in enumerate(filter(self._is_plain, tensors)):
                if parameter.numel() and value.nbytes == (memory := _storage_of(value)).nbytes:
                    head = Head(index, records.STORAGE, number)
                    found.setdefault(memory.data_ptr(), _Record(head, memory))
        return found

    def _rest(self, contents: Contents, heads: dict[int, Head]) -> list[_Record]:
        """`heads` has the storages that are named already, by their address."""
        outline, tensors = contents
        storages: list[_Record] = []

        def refer_to(tensor: torch.Tensor) -> tuple[Any, ...]:
            memory = _storage_of(tensor)
            if (address := memory.data_ptr()) not in heads:
                heads[address] = Head(records.NO_TENSOR, records.STORAGE, len(storages))
                storages.append(_Record(heads[address], memory))
            return reference_to(tensor, heads[address])

        items = [refer_to(each) if self._is_plain(each) else each for each in tensors]
        archived = torch.frombuffer(archive((outline, items), on_heap), dtype=torch.uint8)
        return [_Record(THE_REST, archived), *storages]

    def _is_plain(self, value: Any) -> bool:
        """Whether it is on the device, and its storage and its layout say all about it."""
        return (
            type(value) is torch.Tensor
            and (value.device, value.layout) == (self._device, torch.strided)
            and not (value.requires_grad or value.is_quantized or value.is_nested or vars(value))
            and not (value.is_conj() or value.is_neg())
            and value.numel() > 0
        )

    def _copy(self, values: torch.Tensor, place: memoryview, *, may_clone: bool) -> int:
        """Returns how many of the device's bytes it has taken. A script may write to a tensor as
        soon as it runs again, so one that is not cloned is downloaded before that."""
        target = torch.frombuffer(place, dtype=torch.uint8)
        if values.device != self._device:
            target.view(values.dtype).view(values.shape).copy_(values)
            return 0
        if may_clone:
            with contextlib.suppress(torch.cuda.OutOfMemoryError):
                self._clones.append(values.clone(memory_format=torch.contiguous_format))
                self._gpu.download_later(target.numpy(), self._clones[-1].data_ptr())
                return values.nbytes
        rows = values.contiguous()
        self._gpu.download(target.numpy(), rows.data_ptr())
        return 0


def _storage_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
