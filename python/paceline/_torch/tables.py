"""Matrices whose rows are fetched, and have gradients, one by one."""

from collections.abc import Callable
from typing import NoReturn

import torch

from paceline._core.errors import UsageError
from paceline._core.trainer import Ids, TensorInfo
from paceline._torch.ids import host_ids

Gather = Callable[[Ids, torch.Tensor], None]

_ROWS_AT_A_TIME = 1 << 16
_MOST_IDS_IN_A_BODY = 1 << 32


def _placeholder(rows: int, width: int, device: torch.device) -> torch.Tensor:
    """A matrix that takes no memory. Its NaNs spoil the result of anything that reads it."""
    return torch.full((), torch.nan, dtype=torch.float32, device=device).expand(rows, width)


class Table:
    """Reads rows from its weight or, once it is attached, from the job."""

    def __init__(self, info: TensorInfo, weight: torch.Tensor) -> None:
        self.info, self.weight = info, weight
        self.on_lookup: Callable[[Table, torch.Tensor], None] | None = None
        # Whether the job may be updating it, at another trainer's call.
        self.is_pending: Callable[[torch.Tensor], bool] | None = None
        self._gather: Gather | None = None
        self._in_body = False
        self._whole: torch.Tensor | None = None

    @property
    def is_placeholder_between_bodies(self) -> bool:
        """Whether the weight has the table's shape but not its values, even outside a body."""
        return self._gather is not None

    def attach(self, gather: Gather) -> None:
        """From now on `gather` reads the rows."""
        self._gather = gather
        self.weight.grad = None
        self.weight.data = self._placeholder_on(self.weight.device)

    def follow(self) -> None:
        """The rows may have changed."""
        self._check_unwritten()
        self._whole = None

    def enter_body(self) -> None:
        self._in_body = True

    def leave_body(self) -> None:
        self._in_body = False

    def _placeholder_on(self, device: torch.device) -> torch.Tensor:
        return _placeholder(self.info.shape[0], self.info.shape[1], device)

    # For lookups.

    def take_ids(self, ids: torch.Tensor) -> torch.Tensor:
        """Checks the ids, and returns them flat and on the host."""
        flat = host_ids(self.info.name, ids)
        self._check_ids(flat)
        if self.on_lookup:
            self.on_lookup(self, ids)
        return flat

    def padding(self, padding_idx: int | None) -> int | None:
        if padding_idx is None or padding_idx >= 0:
            return padding_idx
        return padding_idx + self.info.shape[0]

    def rows(
        self, ids: torch.Tensor, shape: tuple[int, ...], padding: int | None, device: torch.device
    ) -> torch.Tensor:
        self._check_readable()
        rows = torch.empty((*shape, self.info.shape[1]), dtype=torch.float32, device=device)
        self._fill(ids, rows.view(len(ids), self.info.shape[1]), padding)
        return rows

    def places_of(self, ids: torch.Tensor) -> torch.Tensor:
        """The rows of the weight's gradient that these ids' gradients go to."""
        return ids

    def check_can_learn(self) -> None:
        """Raises an error if a backward pass may not give the table a gradient now."""

    def rows_of(self, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The weight's gradient as ids on the host, with repeats, and a row for each."""
        if not gradient.is_sparse or gradient.sparse_dim() != 1:
            gradient = gradient.to_dense().to_sparse(1)
        return gradient._indices()[0].cpu().contiguous(), gradient._values().detach().contiguous()

    def _check_ids(self, ids: torch.Tensor) -> None:
        size = self.info.shape[0]
        unsigned = ids.numpy().view("uint64")  # So a negative id is a large one.
        if len(ids) and unsigned.max() >= size:
            raise UsageError(
                f"the id {int(ids[int(unsigned.argmax())])} is out of range for {self.info.name}, "
                f"which has {size} rows. paceline.Embedding takes any id"
            )

    def _fill(self, ids: torch.Tensor, rows: torch.Tensor, padding: int | None) -> None:
        if self._gather:
            self._gather(ids.numpy(), rows)
        elif rows.device == self.weight.device:
            torch.index_select(self.weight, 0, ids.to(rows.device), out=rows)
        else:
            rows.copy_(self.weight.index_select(0, ids.to(self.weight.device)))

    # For every other use of the weight.

    def whole(self) -> torch.Tensor:
        """Returns all rows, which are gathered at the first use after each step."""
        if self._in_body:
            raise UsageError(
                f"the body reads all of {self.info.name}, but only looked-up rows of a table reach "
                "it. Call the embedding with ids, read it in job.once(), or use sparse=False"
            )
        self._check_readable()
        if self._whole is None:
            with torch.inference_mode(False):  # Or it would count no writes.
                whole = torch.empty(self.info.shape, dtype=torch.float32, device=self.weight.device)
            for ids, rows in zip(
                torch.arange(len(whole), device="cpu").split(_ROWS_AT_A_TIME),
                whole.split(_ROWS_AT_A_TIME),
                strict=True,
            ):
                self._fill(ids, rows, None)
            self._whole = whole
        return self._whole

    def settle_in(self, tensor: torch.Tensor) -> bool:
        """Whether `tensor` is the whole table. If it is on another device, the weight follows."""
        whole = self._whole
        if whole is None or tensor.device == whole.device:
            return tensor is whole
        if tensor.dtype != whole.dtype or not torch.equal(tensor.cpu(), whole.cpu()):
            return False
        with torch._C.DisableTorchFunctionSubclass():
            self.weight.data = self._placeholder_on(tensor.device)
        self._whole = None
        return True

    def refuse_write(self) -> NoReturn:
        raise UsageError(
            f"the program changed {self.info.name} itself, but only the optimizer may change a "
            "table. Set its values before the first loop, or work on copy.deepcopy(model)"
        )

    def _check_readable(self) -> None:
        if self.is_pending and self.is_pending(self.weight):
            raise UsageError(
                f"the script reads the table {self.info.name} between the inner loop and its "
                "optimizer's step() or zero_grad(). Read it before or after those"
            )
        self._check_unwritten()

    def _check_unwritten(self) -> None:
        if self._whole is not None and self._whole._version:
            self._whole = None
            self.refuse_write()


class KeyedTable(Table):
    """Its weight is empty, except in a body: there it has a row for each id in the order that they
    are looked up, so that the gradient can be an ordinary sparse one."""

    def __init__(self, info: TensorInfo, weight: torch.Tensor) -> None:
        super().__init__(info, weight)
        self.seed = 0
        self._looked_up: list[torch.Tensor] = []
        self._count = 0

    @property
    def is_placeholder_between_bodies(self) -> bool:
        return False

    def attach(self, gather: Gather) -> None:
        self._gather = gather

    def enter_body(self) -> None:
        self._in_body = True
        width = self.info.shape[1]
        self.weight.data = _placeholder(_MOST_IDS_IN_A_BODY, width, self.weight.device)

    def leave_body(self) -> None:
        self._in_body = False
        self.empty_weight()
        self._looked_up, self._count = [], 0

    def empty_weight(self) -> None:
        self.weight.grad = None
        self.weight.data = self.weight.new_empty(self.info.shape, dtype=torch.float32)

    def padding(self, padding_idx: int | None) -> int | None:
        return padding_idx

    def places_of(self, ids: torch.Tensor) -> torch.Tensor:
        if not self._in_body:
            return ids
        self._looked_up.append(ids.clone())  # The body may use that memory again.
        self._count += len(ids)
        return torch.arange(self._count - len(ids), self._count, device="cpu")

    def check_can_learn(self) -> None:
        if not self._in_body:
            raise UsageError(
                "a paceline.Embedding has gradients only in the body of a loop over job.batches(), "
                "or in the inner loop of job.steps()"
            )

    def rows_of(self, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        places, rows = super().rows_of(gradient)
        return torch.cat(self._looked_up)[places] if len(places) else places, rows

    def whole(self) -> NoReturn:
        raise UsageError(
            f"the body reads all of {self.info.name}, but a paceline.Embedding's rows can only be "
            "looked up: call it with ids"
        )

    def __getstate__(self) -> dict[str, object]:
        if self._gather:
            raise UsageError(
                f"the rows of {self.info.name} are the job's, so a copy of the model would lack "
                "them. Save model.state_dict(), and read the rows with paceline.open_table()"
            )
        return vars(self)

    def _check_ids(self, ids: torch.Tensor) -> None:
        """Every id is in range."""

    def _fill(self, ids: torch.Tensor, rows: torch.Tensor, padding: int | None) -> None:
        if self._gather:
            self._gather(ids.numpy(), rows)
        else:
            first = torch.empty_like(rows, device="cpu")
            self.info.first_rows(self.seed, ids.numpy(), first.numpy())
            rows.copy_(first)
        if padding is not None:
            rows.masked_fill_((ids == padding)[:, None].to(rows.device), 0)
