"""A trainer that follows every step of its job, and takes those steps as its script says.

The job *holds* tables, and what stock optimizers train on CPUs or under `ps`: see served.py and
shared_state.py. All other parameters stay the script's own tensors, which get each pass's mean
gradient, and which the job sees only when it saves them.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from paceline._core import library
from paceline._core.ahead import RunningAhead
from paceline._core.library import Algorithm, Kind
from paceline._core.memory import FLOAT_BYTES, Bytes, bytes_at, release_free_memory
from paceline._core.trainer import LaunchedTrainer, Outcome, Task
from paceline._torch import handles, options, snapshots, storages
from paceline._torch.archive import THE_REST, AsStored, Contents, archive_records
from paceline._torch.buckets import Foresight
from paceline._torch.calls import Calls
from paceline._torch.copying import copy_together
from paceline._torch.device_saves import DeviceSaves, Share
from paceline._torch.devices import is_on_host, is_resident
from paceline._torch.final_weights import leave_final_weights
from paceline._torch.frozen_watch import FrozenWatch
from paceline._torch.ids import host_ids
from paceline._torch.inventory import TRAINABLE, Entry
from paceline._torch.masters import Masters, room_like
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.own_shares import TensorState
from paceline._torch.served import HeldGroup, Served
from paceline._torch.shared_state import SharedState, WholeState
from paceline._torch.stored import Store, alone, has_same_bits
from paceline._torch.tables import Table
from paceline._torch.transfer import DeviceTransfer, HostTransfer, Transfer
from paceline._torch.views import Arrays, Buffers, DeviceBuffers, write_initial

_FEWEST_SHARED_BYTES = 1 << 16


class Replica:
    def __init__(
        self,
        trainer: LaunchedTrainer,
        model: nn.Module,
        entries: list[Entry],
        optimizers: Sequence[JobOptimizer],
        device: torch.device,
    ) -> None:
        self._trainer, self._model, self._optimizers = trainer, model, optimizers
        self._device = device
        has_tables = any(entry.table for entry in entries)
        self._on_servers = trainer.is_all_on_servers(has_tables)
        self._resident = not is_on_host(device) and is_resident(trainer, has_tables)
        self._transfer: Transfer = HostTransfer(trainer)
        self._gpu = None
        self.ahead: RunningAhead | None = None
        if not is_on_host(device):
            self._transfer = DeviceTransfer(trainer, device, resident=self._resident)
            self._gpu, self.ahead = self._transfer.gpu, self._transfer.ahead

        self._held_groups: list[HeldGroup] = []  # They follow the replica's own, which is first.
        entries = self._regrouped(entries)
        self._declared = [self._own_group()]
        self._declared += [each.hyperparameters()[place] for each, place in self._held_groups]
        self._resident = self._resident and entries[0].info.kind == Kind.PARAMETER
        infos = [entry.info for entry in entries]
        offsets = trainer.declare(
            infos, self._declared, None, None, resident=self._resident, replicated=True
        )
        self._arrays = Arrays(entries, offsets)
        self._index = {id(entry.tensor): index for index, entry in enumerate(entries)}

        def indices(*kinds: Kind) -> list[int]:
            return [index for index, info in enumerate(infos) if info.kind in kinds]

        self._dense, self._buffer_indices = indices(Kind.PARAMETER), indices(Kind.BUFFER)
        self._tables = {index: entry.table for index, entry in enumerate(entries) if entry.table}
        self._jobs_dense = [index for index in self._dense if infos[index].group > 0]
        self._servers_dense = self._jobs_dense if self._on_servers else []
        self._own = [i for i in indices(Kind.PARAMETER, Kind.CONSTANT) if infos[i].group == 0]
        self._none_taken = bytes(info.kind not in (Kind.CONSTANT, Kind.BUFFER) for info in infos)
        # Those that can have a gradient, and by their id() those whose gradient no script can have.
        self.parameters = [entries[index].tensor for index in (*self._dense, *self._tables)]
        self.held = {id(entries[index].tensor) for index in (*self._servers_dense, *self._tables)}

        self.masters = Masters(entries[i].tensor for i in self._dense[len(self._jobs_dense) :])
        self._calls = Calls(trainer, self._declared, len(entries))
        self.state = WholeState()
        self._frozen = {i for i in self._own if infos[i].frozen or infos[i].kind == Kind.CONSTANT}
        self._means: dict[int, list[torch.Tensor]] = {}  # By the address of their array.
        self._rooms: dict[int, torch.Tensor] = {}  # For the script's copies of the next mean.
        self._saves: DeviceSaves | None = None
        if self._gpu and self._resident:
            self._saves = DeviceSaves(trainer, self._gpu, device)
            with torch.inference_mode(False):
                floats = self._arrays.whole_blocks(len(self._dense))
                self._mean = torch.zeros(floats, dtype=torch.float32, device=device)
            self._gpu.set_mean(self._mean.data_ptr())

    def initialize(self, task: Task) -> Outcome:
        loaded = [
            (self._index[id(parameter)], count, state)
            for optimizer in {group.optimizer for group in self._held_groups}
            for parameter, count, state in optimizer.loaded_state()
            if self._arrays.entries[self._index[id(parameter)]].info.group > 0
        ]
        return write_initial(task, self._arrays, loaded)

    def attach(self, task: Task, store: Store) -> None:
        """At the job's first task that has weights. Takes what the job may yet change under it."""
        self._jobs = self._mapped = bytes_at(task.weights, task.floats)
        if not self._on_servers:
            self.state = shared = SharedState(
                *(self._trainer, self._arrays, self._optimizers, self._mapped),
                *(self._calls, self.masters, store),
            )
            self._jobs = shared.jobs
        bounds = [
            *self._arrays.offsets[: len(self._arrays.entries) - len(self._tables)],
            task.floats,
        ]
        self._first_own = bounds[len(self._servers_dense)]
        with torch.inference_mode(False):
            self._transfer.attach(self.parameters[: len(self._dense)], self._arrays, bounds)
            self._attach_buffers(bounds)
        for index, table in self._tables.items():
            handles.attach(table, functools.partial(self._transfer.gather, index))
        self._served = Served(
            self._trainer,
            self._arrays,
            self._servers_dense,
            self._held_groups,
            self._calls,
            self._jobs,
            self._gpu,
        )
        self._committed[:] = self._jobs_buffers

    def load(self, saved: Mapping[str, Any] | None, own_states: Mapping[int, TensorState]) -> None:
        """Takes the job's weights, which go with what `state` has `saved`, if anything."""
        shared = self._share_frozen()
        for index in self._own:
            if index not in shared:
                tensor = self._arrays.entries[index].tensor
                self.masters.load(tensor, self._arrays.view(self._jobs, index))
        if self._saves:
            entries = self._arrays.entries
            frozen = {i: entries[i].tensor for i in self._frozen}
            self._frozen_watch = FrozenWatch(frozen, self.masters.value_of)
        self.state.load(saved, own_states)
        release_free_memory()
        self._buffers.load(keep=False)
        self._served.load()

    def save(self, task: Task, rest: Callable[[AsStored], Contents]) -> Outcome:
        """`rest` outlines the script's state."""
        self._served.check_unwritten()
        share, array = Share(task.data), self._own_array(task)
        if share.has_rest:
            self._buffers.store(array.ctypes.data + self._buffers_begin)
        absent = None if share.flags else self._write_weights(array)
        if not self._saves:
            saved = archive_records([(THE_REST, rest(alone))], self._trainer.reserve)
            return Outcome(absent=absent, saved=saved)
        tensors = ((index, self._arrays.entries[index].tensor) for index in self._dense)
        # Of a state that is shared out, replicas have different parts.
        alike = {index: each for index, each in tensors if id(each) not in self.state.parameters}
        family = [each for own in self._optimizers for each in snapshots.family(own.optimizer)]
        weights, as_stored = self._weights_in(share, array), functools.cache(alone)
        outcome = self._saves.save(
            share, weights, alike, family, lambda: rest(as_stored), as_stored=as_stored
        )
        outcome.absent = absent
        return outcome

    def weights(self) -> list[torch.Tensor]:
        return [self._arrays.entries[index].tensor for index in (*self._jobs_dense, *self._own)]

    def finish_program(self) -> None:
        leave_final_weights(self._trainer, self._model, self._arrays, self._jobs)

    def prefetch(self, lists: Sequence[tuple[Table, torch.Tensor]]) -> None:
        self._trainer.prefetch(
            [(self._index[id(t.weight)], host_ids(t.info.name, ids).numpy()) for t, ids in lists]
        )

    def begin_pass(self) -> None:
        if self._saves:
            self._saves.release()
        self._buffers.remember()

    def begin_micro_batch(self, task: Task, weight_so_far: Callable[[], float] | None) -> None:
        """Without `weight_so_far` it has several pieces, and nothing leaves before the last."""
        self._buffers.revert()
        self._rooms = {}
        if weight_so_far:
            self._transfer.begin(task, weight_so_far)

    def begin_last_piece(
        self, task: Task, weight_so_far: Callable[[], float], foresee: Foresight
    ) -> None:
        if isinstance(self._transfer, DeviceTransfer):
            self._transfer.begin(task, weight_so_far, foresee)

    def room_for(self, task: Task, parameter: torch.Tensor) -> torch.Tensor | None:
        """Where its dense gradient is to go, if the script can write there."""
        index = self._index[id(parameter)]
        return None if index in self._tables else self._transfer.room_for(task, index)

    def send(
        self, task: Task, gradients: dict[torch.Tensor, torch.Tensor], outcome: Outcome
    ) -> None:
        """Empties `gradients`."""
        absent = bytearray(self._none_taken)
        indices = {parameter: self._index[id(parameter)] for parameter in gradients}
        for parameter, index in indices.items():
            absent[index] = False
            if table := self._tables.get(index):
                ids, rows = table.rows_of(gradients.pop(parameter))
                self._transfer.scatter(index, ids.numpy(), rows)
        self._transfer.send(task, [(indices[p], g) for p, g in gradients.items()], outcome.weight)
        gradients.clear()
        if self._resident:  # The GPU is still busy, and when the mean arrives it will be idle.
            self._rooms = {i: self._room(i) for i in indices.values() if i not in self._tables}
        outcome.retract, outcome.absent = self._transfer.finish(outcome.weight), bytes(absent)
        outcome.groups = [self._own_group(), *self._declared[1:]]
        store = self._buffers.store_later(lambda: self._trainer.output + self._buffers_begin)
        outcome.deferred.append(store)

    def receive(self, task: Task, *, counts: bool) -> dict[torch.Tensor, torch.Tensor | None]:
        """The pass's gradients, with None for those that are held. They are the script's to keep.

        The buffers of a pass that `counts` are merged, and otherwise stay as they were before it.
        """
        if counts:
            self._committed[:] = self._jobs_buffers
            self._buffers.load(keep=False)
        else:
            self._buffers.revert()
        entries = self._arrays.entries
        present = [i for i in self._dense[len(self._jobs_dense) :] if not task.absent[i]]
        means = self._copy_means(task, present) if present else []
        held = (
            entries[i].tensor for i in (*self._servers_dense, *self._tables) if not task.absent[i]
        )
        own = zip((entries[index].tensor for index in present), means, strict=True)
        return dict.fromkeys(held) | dict(own)

    def step_held(
        self,
        optimizer: JobOptimizer,
        parameters: Sequence[torch.Tensor],
        scale: float,
        limit: float | None,
    ) -> None:
        self._served.step(optimizer, parameters, scale, limit)

    def _value_of(self, index: int) -> torch.Tensor:
        return self.masters.value_of(self._arrays.entries[index].tensor)

    def _write_weights(self, array: Bytes) -> bytes:
        """Returns which tensors are frozen, and still as the job has them."""
        absent = bytearray(len(self._arrays.entries))
        for index in self._own:
            value, jobs = self._value_of(index), self._arrays.view(array, index)
            absent[index] = index in self._frozen and has_same_bits(value, jobs)
            if not absent[index]:
                jobs.copy_(value)
        return bytes(absent)

    def _weights_in(self, share: Share, array: Bytes) -> dict[int, torch.Tensor | None]:
        """With None for those that are still frozen, whose first values are in `array`."""
        wanted, view = share.weights(self._own), functools.partial(self._arrays.view, array)
        frozen = [index for index, only_if_changed in wanted.items() if only_if_changed]
        changed = self._frozen_watch.changed(
            frozen, lambda index: has_same_bits(self._value_of(index), view(index))
        )
        return {
            i: None if wanted[i] and i not in changed else self._value_of(i).to(view(i).dtype)
            for i in wanted
        }

    def _regrouped(self, entries: list[Entry]) -> list[Entry]:
        """Gives each entry its declared group, and sorts those that the job holds to the front."""
        groups = [
            HeldGroup(optimizer, place)
            for optimizer in self._optimizers
            for place in range(len(optimizer.optimizer.param_groups))
        ]
        with_tables = {groups[entry.info.group].optimizer for entry in entries if entry.table}
        for entry in entries:
            info, is_trained = entry.info, entry.info.kind == Kind.PARAMETER
            group = groups[info.group]
            is_servable = is_trained and not group.optimizer.is_own and not entry.is_shared
            # On a GPU, PyTorch's own step gives other bits than the workers' kernels would.
            suits_workers = not (
                self._gpu or info.frozen or entry.sparse or group.optimizer in with_tables
            )
            if entry.table or (is_servable and (self._on_servers or suits_workers)):
                if group not in self._held_groups:
                    self._held_groups.append(group)
                info.group = 1 + self._held_groups.index(group)
                continue
            info.group = 0
            # An optimizer may get it later: see thawing.py.
            has_free_room = info.dtype == "float32" and not self._resident
            can_train = isinstance(entry.tensor, nn.Parameter) and info.dtype in TRAINABLE
            if can_train and (entry.may_train or has_free_room):
                info.kind = Kind.PARAMETER
        return sorted(entries, key=lambda entry: (entry.info.kind, entry.info.group == 0))

    def _own_group(self) -> library.Optimizer:
        """Its rate is for the ledger."""
        rate = options.plain(self._optimizers[0].optimizer.param_groups[0].get("lr"))
        return library.Optimizer(Algorithm.OWN, lr=rate if isinstance(rate, int | float) else 0)

    def _attach_buffers(self, bounds: Sequence[int]) -> None:
        first = len(bounds) - 1 - len(self._buffer_indices)
        entries = [self._arrays.entries[index] for index in self._buffer_indices]
        shifted = [bound - bounds[first] for bound in bounds[first:]]
        self._buffers_begin = FLOAT_BYTES * bounds[first]
        self._jobs_buffers = self._jobs[self._buffers_begin :]
        # As the job has last merged them.
        self._committed = np.zeros_like(self._jobs_buffers)
        own = Arrays(entries, shifted)
        for index, entry in enumerate(entries):
            own.view(self._committed, index).copy_(entry.tensor.detach())
        self._buffers = (
            DeviceBuffers(entries, shifted, self._committed, self._gpu, self._device)
            if self._gpu
            else Buffers(entries, shifted, self._committed)
        )
        self._buffers.load(keep=False)

    def _own_array(self, task: Task, number: int = 0) -> Bytes:
        """An array of the task's output, addressed as a whole one. It lacks what servers hold."""
        floats = task.floats - self._first_own
        return bytes_at(
            task.output + FLOAT_BYTES * (number * floats - self._first_own), task.floats
        )

    def _copy_means(self, task: Task, indices: Sequence[int]) -> Sequence[torch.Tensor]:
        views = self._mean_views(task)
        rooms, self._rooms = self._rooms, {}
        means = [rooms[index] if index in rooms else self._room(index) for index in indices]
        copy_together(means, [views[index] for index in indices])
        return means

    def _room(self, index: int) -> torch.Tensor:
        return room_like(self._arrays.entries[index].tensor)

    def _mean_views(self, task: Task) -> list[torch.Tensor]:
        if task.output not in self._means:
            array = self._mean.view(torch.uint8) if self._resident else self._own_array(task, 1)
            self._means = {task.output: [self._arrays.view(array, i) for i in self._dense]}
        return self._means[task.output]

    def _share_frozen(self) -> set[int]:
        """Gives up the script's own memory for large frozen tensors. Returns their indices."""
        entries = self._arrays.entries
        shared = {
            index
            for index in self._frozen
            if entries[index].tensor.nbytes >= _FEWEST_SHARED_BYTES
            and storages.can_move(entries[index].tensor)
            and entries[index].tensor not in self.masters
        }
        if shared:
            copy = self._trainer.copy_on_write(self._mapped.ctypes.data)
            array = bytes_at(copy, len(self._jobs) // FLOAT_BYTES)
            with torch.inference_mode(False):
                for index in shared:
                    entries[index].tensor.data = self._arrays.view(array, index)
        return shared
