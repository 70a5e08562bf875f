"""What the trainer that runs a program's own optimizer needs of a step, beyond its gradient.

Each note is a hidden parameter, whose gradient the job averages and clips like any other. So it is
scaled down until it adds nothing to the clipping norm, and is read only as a ratio or as not zero.
"""

from collections.abc import Iterator, Mapping, Sequence

import torch

from paceline._core.library import Kind
from paceline._core.trainer import TensorInfo
from paceline._torch.inventory import Entry
from paceline._torch.optimizers import Closure, JobOptimizer
from paceline._torch.sparsity import sparse_rows

_UNIT = 2.0**-60


def _note(name: str, size: int, group: int, device: torch.device) -> Entry:
    info = TensorInfo(name, (size,), "float32", Kind.PARAMETER, group, hidden=True)
    return Entry(torch.zeros(size, dtype=torch.float32, device=device), info)


class Notes:
    def __init__(
        self, optimizer: JobOptimizer, group: int, entries: Sequence[Entry], device: torch.device
    ) -> None:
        own = set(map(id, optimizer.parameters()))
        self._may_keep_gradients = optimizer.is_own
        # Has a gradient if the optimizer was stepped, which shows without waiting for a device.
        self._call = _note(f"the call of group {group}'s optimizer", 1, group, device)
        self._zero = torch.zeros_like(self._call.tensor)
        # Two numbers: whether the step had a closure, and the closure's loss.
        self._closure = _note(f"the closure of group {group}'s optimizer", 2, group, device)
        self._masks = {
            e.tensor: _note(f"the rows of {e.info.name}", len(e.tensor), e.info.group, device)
            for e in entries
            if e.sparse and not e.table and id(e.tensor) in own
        }
        self.entries = [self._call, self._closure, *self._masks.values()]

    def write(self, closure: Closure | None) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Notes and their gradients, for a call of optimizer.step()."""
        yield self._call.tensor, self._zero
        if closure:
            yield self._closure.tensor, _UNIT * self._zero.new_tensor([1.0, closure.loss])
        for parameter, mask in self._masks.items():
            if parameter.grad is not None and parameter.grad.is_sparse:
                rows = parameter.grad._indices()[0]
                yield mask.tensor, torch.zeros_like(mask.tensor).index_fill_(0, rows, _UNIT)

    def was_stepped(self, means: Mapping[torch.Tensor, torch.Tensor]) -> bool:
        return self._call.tensor in means

    def closure(self, means: Mapping[torch.Tensor, torch.Tensor]) -> Closure | None:
        if (note := means.get(self._closure.tensor)) is None:
            return None
        given, loss = note.tolist()
        return Closure(loss / given) if given else None

    def gradients(
        self, parameters: Sequence[torch.Tensor], means: Mapping[torch.Tensor, torch.Tensor]
    ) -> dict[torch.Tensor, torch.Tensor]:
        """The gradient of each parameter that has one, dense or sparse as its optimizer expects."""
        dense, sparse = {}, {}
        for parameter in parameters:
            if (mean := means.get(parameter)) is None:
                continue
            mask = self._masks.get(parameter)
            if mask is None or mask.tensor not in means:
                dense[parameter] = mean
                continue
            ids = means[mask.tensor].nonzero()[:, 0]
            sparse[parameter] = sparse_rows(ids, mean[ids], mean.shape)
        if dense and self._may_keep_gradients:  # Copies, which a GPU makes all at once.
            dense = dict(zip(dense, torch._foreach_mul(list(dense.values()), 1), strict=True))
        return dense | sparse
