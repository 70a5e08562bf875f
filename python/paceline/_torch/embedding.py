"""`paceline.Embedding`."""

import math

import torch
from torch import nn

from paceline._core.errors import UsageError
from paceline._core.library import Kind
from paceline._core.loop import whole_number
from paceline._core.trainer import Keying, TensorInfo
from paceline._torch import lookups
from paceline._torch.tables import KeyedTable


class Embedding(nn.Module):
    """A table over all 64-bit ids, in which no two share a row.

    An id has no row until it has had a gradient, and reads as its first values: a function of the
    job's seed, the table's name and the id. `weight` is empty, and stands for the rows in an
    optimizer, which must be SGD without momentum, Adagrad or SparseAdam.

    Args:
        embedding_dim: The floats in a row.
        std: The standard deviation of the first values, which are uniform around 0.
        padding_idx: An id that reads as zeros, and never gets a row.
        admit_after: An id gets its row once this many steps have had a gradient for it.
        evict_after: An id that has had no gradient for this many steps is forgotten.
    """

    def __init__(
        self,
        embedding_dim: int,
        *,
        std: float = 1.0,
        padding_idx: int | None = None,
        admit_after: int = 1,
        evict_after: int | None = None,
    ) -> None:
        super().__init__()
        self.embedding_dim = whole_number("embedding_dim", embedding_dim, 1)
        if not 0 <= std < math.inf:
            raise UsageError(f"std must be a finite number from 0, not {std}")
        self.padding_idx = None if padding_idx is None else _as_int64(padding_idx)
        keying = Keying(
            float(std),
            whole_number("admit_after", admit_after, 1, 2**32 - 1),
            0 if evict_after is None else whole_number("evict_after", evict_after, 1, 2**63),
        )
        self.weight = nn.Parameter(torch.empty(0, self.embedding_dim, dtype=torch.float32))
        shape = (0, self.embedding_dim)
        info = TensorInfo("weight", shape, "float32", Kind.KEYED_TABLE, keying=keying)
        self._table = KeyedTable(info, self.weight)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """Takes ids of any shape and integer type, and adds a dimension."""
        return lookups.embedding(self._table, ids, self.padding_idx)

    def extra_repr(self) -> str:
        std, admit_after, evict_after = self._table.info.keying
        return (
            f"{self.embedding_dim}, std={std}, padding_idx={self.padding_idx}, "
            f"admit_after={admit_after}, evict_after={evict_after or None}"
        )


def _as_int64(number: int) -> int:
    return (whole_number("padding_idx", number, -(2**63), 2**64 - 1) + 2**63) % 2**64 - 2**63
