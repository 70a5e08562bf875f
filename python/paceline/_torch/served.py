"""What a replica can have updated but can never look into: tables, and dense tensors on servers."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from paceline._core.errors import UsageError
from paceline._core.gpu import Gpu
from paceline._core.memory import FLOAT_BYTES, Bytes
from paceline._core.trainer import LaunchedTrainer
from paceline._torch.calls import Calls
from paceline._torch.copying import copy_together
from paceline._torch.held_state import HeldState, State, fetch_state, groups_of
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.views import Arrays

_WITHOUT_SERVERS = "use `strategy: allreduce` or `strategy: hybrid`"


class HeldGroup(NamedTuple):
    optimizer: JobOptimizer
    place: int  # Among the optimizer's parameter groups.


class Served:
    def __init__(
        self,
        trainer: LaunchedTrainer,
        arrays: Arrays,
        dense: Sequence[int],
        groups: Sequence[HeldGroup],
        calls: Calls,
        jobs: Bytes,
        gpu: Gpu | None,
    ) -> None:
        """`groups` are the declared ones from 1 on. It takes the weights of the `dense` tensors."""
        self._trainer, self._arrays, self._dense = trainer, arrays, dense
        self._groups, self._calls, self._jobs, self._gpu = groups, calls, jobs, gpu
        self._tables = {i: entry.table for i, entry in enumerate(arrays.entries) if entry.table}
        self._indices = {id(arrays.entries[i].tensor): i for i in (*dense, *self._tables)}
        way_out = f"To change it later, {_WITHOUT_SERVERS}, and no table"
        self._states = {
            each: HeldState(each, set(self._indices), functools.partial(self._fetch, each), way_out)
            for each in dict.fromkeys(group.optimizer for group in groups)
            if not self._indices.keys().isdisjoint(map(id, each.parameters()))
        }
        if dense:
            trainer.update()
        self._take(dense)

    def load(self) -> None:
        """After the rest of the script's state has been restored."""
        self._seal = self._norms()
        for state in self._states.values():
            state.install()

    def step(
        self,
        optimizer: JobOptimizer,
        parameters: Sequence[torch.Tensor],
        scale: float,
        limit: float | None,
    ) -> None:
        if not optimizer.is_stock():
            raise UsageError(
                f"the job runs {optimizer.name} itself, so that cannot take step hooks now. "
                f"Register them before distribute(), and {_WITHOUT_SERVERS}"
            )
        self._states[optimizer].check_installed()
        self.check_unwritten()
        groups, now = list(self._calls.groups), optimizer.hyperparameters()
        for number, group in enumerate(self._groups, 1):
            if group.optimizer is optimizer:
                groups[number] = now[group.place]
        indices = {self._indices[id(parameter)] for parameter in parameters}
        self._calls.make(indices, groups=groups, scale=scale, limit=limit)
        self._take([index for index in self._dense if index in indices])
        for table in self._tables.values():
            table.follow()

    def check_unwritten(self) -> None:
        for now, then in zip(self._norms(), self._seal, strict=True):
            if not torch.equal(now, then):
                name = self._arrays.entries[int((now != then).nonzero()[0])].info.name
                raise UsageError(
                    f"the script changed {name} itself, but under `strategy: ps` only the servers' "
                    f"optimizer may: {_WITHOUT_SERVERS}"
                )

    @torch.no_grad()
    def _take(self, indices: Sequence[int]) -> None:
        if indices:
            tensors = [self._arrays.entries[index].tensor for index in indices]
            copy_together(tensors, self._values(indices, tensors[0].device))
        self._seal = self._norms()

    def _values(self, indices: Sequence[int], device: torch.device) -> list[torch.Tensor]:
        """The job's, which come to a GPU in one copy."""
        arrays = self._arrays
        if self._gpu is None:
            return [arrays.view(self._jobs, index) for index in indices]
        begin, end = arrays.offsets[indices[0]], arrays.end_of(indices[-1])
        floats = torch.empty(end - begin, dtype=torch.float32, device=device)
        self._gpu.upload(floats.data_ptr(), self._jobs[FLOAT_BYTES * begin : FLOAT_BYTES * end])
        return [
            floats[arrays.offsets[i] - begin : arrays.end_of(i) - begin].view(
                arrays.entries[i].info.shape
            )
            for i in indices
        ]

    def _norms(self) -> list[torch.Tensor]:
        """No version counter sees a write through `.data`."""
        tensors = [self._arrays.entries[index].tensor.detach() for index in self._dense]
        return [torch.stack(torch._foreach_norm(tensors)).nan_to_num()] if tensors else []

    def _fetch(self, optimizer: JobOptimizer) -> State:
        floats = len(self._jobs) // FLOAT_BYTES
        return fetch_state(self._trainer, self._arrays, floats, self._indices, groups_of(optimizer))
