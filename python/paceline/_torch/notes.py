"""What the keeper of a program's own optimizer must know of a step, beyond its gradient.

Each note is a hidden parameter, whose gradient the job averages and clips like any other. So it is
scaled down until it adds nothing to the clipping norm, and is read only as a ratio or as not zero.
"""

from collections.abc import Iterator, Mapping, Sequence

import torch

from paceline._core.library import Kind
from paceline._core.trainer import TensorInfo
from paceline._torch.inventory import Entry
from paceline._torch.optimizers import Closure, JobOptimizer

_UNIT = 2.0**-60


def _note(name: str, size: int, group: int) -> Entry:
    info = TensorInfo(name, (size,), "float32", Kind.PARAMETER, group, hidden=True)
    return Entry(torch.zeros(size), info)


class Notes:
    def __init__(self, optimizer: JobOptimizer, group: int, entries: Sequence[Entry]) -> None:
        own = set(map(id, optimizer.parameters()))
        # Three numbers: that it was stepped, that it had a closure, and the closure's loss.
        self._call = _note(f"the call of group {group}'s optimizer", 3, group)
        self._masks = {
            entry.tensor: _note(
                f"the rows of {entry.info.name}", len(entry.tensor), entry.info.group
            )
            for entry in entries
            if entry.sparse and id(entry.tensor) in own
        }
        self.entries = [self._call, *self._masks.values()]

    def write(self, closure: Closure | None) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Notes and their gradients, for a call of optimizer.step()."""
        call = [1.0, 1.0, closure.loss] if closure else [1.0, 0.0, 0.0]
        yield self._call.tensor, _UNIT * torch.tensor(call)
        for parameter, mask in self._masks.items():
            if parameter.grad is not None and parameter.grad.is_sparse:
                rows = parameter.grad._indices()[0]
                yield mask.tensor, torch.zeros(len(parameter)).index_fill_(0, rows, _UNIT)

    def was_stepped(self, gradients: Mapping[torch.Tensor, torch.Tensor]) -> bool:
        return self._call.tensor in gradients

    def closure(self, gradients: Mapping[torch.Tensor, torch.Tensor]) -> Closure | None:
        _, given, loss = gradients[self._call.tensor].tolist()
        return Closure(loss / given) if given else None

    def gradient(
        self, parameter: torch.Tensor, gradients: Mapping[torch.Tensor, torch.Tensor]
    ) -> torch.Tensor | None:
        """A copy, since an optimizer may keep it for the next step."""
        if (dense := gradients.get(parameter)) is None:
            return None
        mask = self._masks.get(parameter)
        if mask is None or mask.tensor not in gradients:
            return dense.clone()
        rows = gradients[mask.tensor].nonzero().t()
        return torch.sparse_coo_tensor(
            rows, dense[rows[0]], dense.shape, is_coalesced=True, check_invariants=False
        )
