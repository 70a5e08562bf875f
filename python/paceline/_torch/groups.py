"""The program's parameter groups, as the job is told of them."""

import dataclasses
from collections.abc import Sequence

from paceline._core import library
from paceline._core.trainer import TensorInfo
from paceline._torch.inventory import Entry
from paceline._torch.optimizers import JobOptimizer


class Groups:
    """Groups are numbered through all optimizers, in order.

    In a resident model, trainers run every optimizer that has dense parameters. Tables stay the
    job's, so each such group that has one is declared a second time, after all the others.
    """

    def __init__(
        self, optimizers: Sequence[JobOptimizer], entries: Sequence[Entry], *, resident: bool
    ) -> None:
        tables = {id(entry.tensor) for entry in entries if entry.table}
        owners = [each for each in optimizers for _ in each.optimizer.param_groups]
        self._optimizers = optimizers
        self.native = [each for each in optimizers if not each.is_own]
        # The optimizers that trainers run, with their groups' numbers.
        self.run_by_trainers = {
            each: [number for number, owner in enumerate(owners) if owner is each]
            for each in optimizers
            if each.is_own or (resident and not tables.issuperset(map(id, each.parameters())))
        }
        self.resident = resident and bool(self.run_by_trainers)
        mixed = {
            e.info.group
            for e in entries
            if e.table and owners[e.info.group] in self.run_by_trainers
        }
        self._twins = {number: twin for twin, number in enumerate(sorted(mixed), len(owners))}

    def declared_tensor(self, entry: Entry) -> TensorInfo:
        if entry.table and entry.info.group in self._twins:
            return dataclasses.replace(entry.info, group=self._twins[entry.info.group])
        return entry.info

    def now(self) -> list[library.Optimizer]:
        return self.declared([g for each in self._optimizers for g in each.hyperparameters()])

    def declared(self, programs: Sequence[library.Optimizer]) -> list[library.Optimizer]:
        """The groups to declare, given the present hyperparameters of the program's groups."""
        groups = [*programs, *(programs[number] for number in self._twins)]
        for optimizer, numbers in self.run_by_trainers.items():
            if not optimizer.is_own:
                groups[numbers[0] : numbers[-1] + 1] = optimizer.as_own()
        return groups
