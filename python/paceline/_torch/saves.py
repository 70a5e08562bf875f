"""A replica's tasks of saving, loading and comparing its whole state."""

from collections.abc import Mapping
from typing import Any

from paceline._core import records
from paceline._core.trainer import Outcome, Task
from paceline._torch.archive import AsStored, Contents
from paceline._torch.replica import Replica
from paceline._torch.script_state import ScriptState

Place = Mapping[str, Any]  # Where the script was, in its program's own terms.


class Saves:
    def __init__(self, replica: Replica, script: ScriptState) -> None:
        self._replica, self._script = replica, script
        self._store = script.store
        self._loaded: dict[str, Any] = {}
        self._own_states: dict[int, Any] = {}

    @property
    def pending(self) -> Place | None:
        """Of the state that has been loaded, until the script comes there and restores it."""
        return self._loaded.get("place")

    def checksums(self, sample_order: object) -> Outcome:
        checksums = self._script.checksums(self._replica.state.parameters)
        if sample_order:
            checksums["the sampler's order"] = self._store.checksum(sample_order)
        lines = (f"{checksum} {name}\n" for name, checksum in checksums.items())
        return Outcome(data="".join(lines).encode(errors="backslashreplace"))

    def save(self, task: Task, place: Place) -> Outcome:
        def outline(as_stored: AsStored) -> Contents:
            # A kept object's state_dict() may borrow an optimizer's state, after that has been
            # captured.
            state = {"replica": self._replica.state.capture(), "place": place}
            state |= self._script.capture()
            return self._store.outline(state, "the script's state", as_stored)

        return self._replica.save(task, outline)

    def load(self, task: Task) -> None:
        self._replica.attach(task, self._store)
        found = dict(records.read(memoryview(task.data)))
        self._own_states = {
            head.tensor: self._store.load(data, found)
            for head, data in found.items()
            if head.array == records.OWN_STATE
        }
        if self._own_states:
            self._loaded = self._own_states.pop(records.NO_TENSOR)
        else:
            self._replica.load(None, {})

    def restore(self) -> None:
        loaded, own_states = self._loaded, self._own_states
        self._loaded, self._own_states = {}, {}
        self._script.restore(loaded)
        self._replica.load(loaded["replica"], own_states)
