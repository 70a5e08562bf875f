"""The rows of a keyed table in a program that runs alone."""

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import optim

from paceline._core.trainer import Ids, Rows
from paceline._torch.tables import KeyedTable


@dataclass(slots=True)
class _Record:
    gradients: int = 0
    last_step: int = 0
    # Once the id is admitted: its row, and then that row of each of the optimizer's arrays.
    rows: Rows | None = None


def _first_state(optimizer: optim.Optimizer) -> dict[str, float]:
    if isinstance(optimizer, optim.Adagrad):
        return {"sum": optimizer.defaults["initial_accumulator_value"]}
    return {"exp_avg": 0, "exp_avg_sq": 0} if isinstance(optimizer, optim.SparseAdam) else {}


class LoneRows:
    def __init__(self, table: KeyedTable) -> None:
        self._table = table
        # The id that has been without a gradient for longest comes first.
        self._records: collections.OrderedDict[int, _Record] = collections.OrderedDict()
        table.attach(self._gather)

    def _gather(self, ids: Ids, rows: torch.Tensor) -> None:
        distinct, places = np.unique(ids, return_inverse=True)
        found = self._first_rows(distinct)
        for place, record in enumerate(map(self._records.get, distinct.tolist())):
            if record and record.rows is not None:
                found[place] = record.rows[0]
        rows.copy_(torch.from_numpy(found[places]))

    def _first_rows(self, ids: Ids) -> Rows:
        rows = np.empty((len(ids), self._table.info.shape[1]), np.float32)
        self._table.info.first_rows(self._table.seed, ids, rows)
        return rows

    @contextlib.contextmanager
    def exposed(
        self, step: int, optimizer: optim.Optimizer, ids: torch.Tensor, gradients: torch.Tensor
    ) -> Iterator[None]:
        """Makes the weight and its state those of these distinct ids, for the optimizer to step."""
        weight, state = self._table.weight, _first_state(optimizer)
        records = [self._count(step, number) for number in ids.tolist()]
        admitted = np.flatnonzero(
            [r.gradients >= self._table.info.keying.admit_after for r in records]
        )
        records = [records[place] for place in admitted]

        arrays = np.empty((1 + len(state), len(records), weight.shape[1]), np.float32)
        arrays[0] = self._first_rows(ids.numpy()[admitted])
        arrays[1:] = np.reshape(list(state.values()), (-1, 1, 1))
        for place, record in enumerate(records):
            if record.rows is not None:
                arrays[:, place] = record.rows

        stepped = torch.from_numpy(arrays).to(weight.device)
        weight.data, *tensors = stepped.unbind()
        places = torch.arange(len(records), device=weight.device)[None]
        weight.grad = torch.sparse_coo_tensor(
            places, gradients[admitted], weight.shape, check_invariants=False
        )
        if state:
            optimizer.state[weight].update(zip(state, tensors, strict=True))
            optimizer.state[weight].setdefault("step", 0)
        yield
        arrays = stepped.cpu().numpy()
        for place, record in enumerate(records):
            record.rows = arrays[:, place].copy()
        self._table.empty_weight()

    def _count(self, step: int, number: int) -> _Record:
        record = self._records.setdefault(number, _Record())
        self._records.move_to_end(number)
        record.gradients, record.last_step = record.gradients + 1, step
        return record

    def evict(self, step: int) -> None:
        age = self._table.info.keying.evict_after
        while age and self._records and step - next(iter(self._records.values())).last_step >= age:
            self._records.popitem(last=False)
