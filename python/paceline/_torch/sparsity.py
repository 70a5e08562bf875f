"""Which parameters have sparse gradients, and whether their optimizers can take those."""

import torch
from torch import nn, optim

from paceline._core.errors import UsageError
from paceline._core.library import Kind
from paceline._core.trainer import TensorInfo
from paceline._torch.embedding import Embedding
from paceline._torch.lookups import check_options
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.options import Group
from paceline._torch.tables import Table

_FOR_TABLES = (optim.SGD, optim.Adagrad, optim.SparseAdam)
_WAY_OUT = "SGD without momentum, Adagrad or SparseAdam, with no weight_decay"


def summed_rows(ids: torch.Tensor, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The distinct ids, and the sum of each one's rows."""
    distinct, places = ids.unique(return_inverse=True)
    sums = rows.new_zeros(len(distinct), rows.shape[1])
    return distinct, sums.index_add_(0, places.to(rows.device), rows)


def sparse_rows(ids: torch.Tensor, rows: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """A sparse gradient, from distinct ids in ascending order."""
    return torch.sparse_coo_tensor(
        ids[None].to(rows.device), rows, shape, is_coalesced=True, check_invariants=False
    )


class SparseWeights:
    def __init__(self, model: nn.Module) -> None:
        self._keyed: dict[int, Embedding] = {}
        self._plain: dict[int, list[nn.Embedding | nn.EmbeddingBag]] = {}
        dense = set()
        for module in model.modules():
            for name, parameter in module.named_parameters(recurse=False):
                is_weight = name == "weight"
                if is_weight and isinstance(module, Embedding):
                    self._keyed[id(parameter)] = module
                elif (
                    is_weight
                    and isinstance(module, nn.Embedding | nn.EmbeddingBag)
                    and module.sparse
                ):
                    self._plain.setdefault(id(parameter), []).append(module)
                else:
                    dense.add(id(parameter))
        for key in dense:  # A sparse gradient and a dense one add up to a dense one.
            self._plain.pop(key, None)
        for module in model.modules():
            if isinstance(module, Embedding) and module._table.weight is not module.weight:
                raise UsageError(
                    "a paceline.Embedding's weight was replaced. To share a table, use the same "
                    "module in both places"
                )

    def stays_sparse(
        self, name: str, parameter: torch.Tensor, optimizer: JobOptimizer, group: Group
    ) -> bool:
        """If not, the parameter is trained as a dense one, and ends with the same values."""
        suits_tables = optimizer.stock in _FOR_TABLES and not group.get("weight_decay")
        if id(parameter) in self._keyed:
            if optimizer.is_own or not suits_tables or group.get("momentum"):
                raise UsageError(
                    f"{name} is a paceline.Embedding, which this {optimizer.name} cannot train. "
                    f"Give it a plain {_WAY_OUT}"
                )
            return True
        if id(parameter) not in self._plain:
            if optimizer.stock is optim.SparseAdam:
                raise UsageError(
                    f"SparseAdam trains only embeddings with sparse=True that are tied to no other "
                    f"module: give {name} to Adam"
                )
            return False
        if optimizer.stock not in (None, optim.LBFGS) and not suits_tables:
            if not parameter.requires_grad:
                return False
            raise UsageError(
                f"{name} has sparse gradients, which this {optimizer.name} does not take. "
                f"Use sparse=False, or give it to {_WAY_OUT}"
            )
        for module in self._plain[id(parameter)]:
            check_options(
                name, module.max_norm, module.scale_grad_by_freq, getattr(module, "mode", "")
            )
        # Momentum moves the rows that have no gradient too.
        return parameter.numel() > 0 and (optimizer.is_own or not group.get("momentum"))

    def make_table(self, info: TensorInfo, parameter: torch.Tensor) -> Table:
        if (module := self._keyed.get(id(parameter))) is None:
            info.kind = Kind.TABLE
            return Table(info, parameter)
        table = module._table
        info.kind, info.keying = Kind.KEYED_TABLE, table.info.keying
        table.info = info
        return table

    def check_needs_no_table(self, name: str, tensor: torch.Tensor) -> None:
        if id(tensor) in self._keyed:
            raise UsageError(
                f"{name} is a paceline.Embedding in no optimizer, so it would never have a row. "
                f"Give it to {_WAY_OUT}"
            )
