"""Finds an inner loop that changes the weights or what is kept, and so makes replicas differ.

Checksums cost more than a small model's step, so they are made for a trainer's first micro-batches,
and then only if a version counter has moved. One that moves with no change of value is a script
that perturbs its weights and puts them back, which is harmless.
"""

import contextlib
from collections.abc import Iterator, Sequence

import torch

from paceline._torch.script_state import ScriptState

_FIRST_LOOKS = 2
_WAY_OUT = (
    "Make that change after the inner loop, where every trainer makes it, and use job.collect() "
    "for what it needs of the micro-batches. A module whose buffers change as it runs belongs in "
    "the model, as in a torch.nn.ModuleDict. For Embedding(max_norm=), renormalize after "
    "optimizer.step()"
)


class WriteWatch:
    def __init__(self, state: ScriptState, weights: Sequence[torch.Tensor]) -> None:
        self._state, self._weights = state, weights
        self._checks_due = _FIRST_LOOKS
        self._puts_back = False
        self._looks_due = 0  # At the script's variables.

    def begin_loop(self) -> None:
        self._looks_due = _FIRST_LOOKS

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Around one micro-batch."""
        variables = self._state.unkept.look() if self._looks_due else None
        versions = self._versions()
        if self._checks_due:
            self._checks_due -= 1
            with self._state.unchanged_by("the inner loop", _WAY_OUT):
                yield
            self._puts_back = self._puts_back or self._versions() != versions
        else:
            yield
            if not self._puts_back and self._versions() != versions:
                self._checks_due = 1
        if variables is not None:
            self._looks_due -= 1
            self._state.unkept.leave_out_changes(variables)

    def _versions(self) -> int:
        return sum([tensor._version for tensor in self._weights])
