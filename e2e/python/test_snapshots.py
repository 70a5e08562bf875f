"""The state of a program's own optimizer, as earlier releases saved it in checkpoints."""

import collections
import sys
import types

import pytest

torch = pytest.importorskip("torch")

from paceline._torch.own_optimizers import _Change  # noqa: E402
from paceline._torch.snapshots import Snapshots  # noqa: E402


def test_a_value_that_a_step_put_in_its_group_under_release_d642f1d_is_loaded(monkeypatch):
    snapshots = Snapshots([], torch.device("cpu"), is_trusting=True)
    old = types.ModuleType("paceline._torch.keeper")
    old._Change = collections.namedtuple("_Change", "programs value", module=old.__name__)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, old.__name__, old)
        saved = snapshots.save(old._Change("0.1", 0.25))

    loaded = snapshots.load(saved)

    assert (type(loaded), loaded.programs, loaded.value) == (_Change, "0.1", 0.25)
