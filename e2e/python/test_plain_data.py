"""Stored state comes back as it was, and loading it runs no code that it names."""

import collections
import dataclasses
import os
import pickle

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from paceline._core import packing  # noqa: E402
from paceline._torch.snapshots import Snapshots  # noqa: E402
from paceline._torch.stored import Store  # noqa: E402

CPU = torch.device("cpu")


@dataclasses.dataclass
class Scores:
    counts: collections.Counter
    best: tuple


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def packed(value):
    return packing.unpack(packing.pack(value, is_trusting=False), "cpu", is_trusting=False)


def in_a_snapshot(value):
    snapshots = Snapshots([], CPU, is_trusting=False)
    return snapshots.load(snapshots.save(value))


def in_a_store(value):
    return Store([], CPU).load(Store([], CPU).save(value, "it"))


@pytest.mark.parametrize("reloaded", [packed, in_a_snapshot, in_a_store])
def test_plain_data_comes_back(reloaded):
    rows = np.array([(1, 2.5)], [("id", "i8"), ("score", "f4")])
    scores = Scores(collections.Counter("aab"), (np.float32(0.5), torch.Size([2]), torch.int8, CPU))
    generator = np.random.default_rng(3)

    back = reloaded([scores, rows, torch.arange(3), generator])

    assert back[0] == scores
    assert back[1].dtype == rows.dtype
    assert back[1].tolist() == rows.tolist()
    assert back[2].tolist() == [0, 1, 2]
    assert back[3].random() == generator.random()


def test_a_pickle_that_names_a_function_is_refused_unless_the_job_has_the_first_rules(tmp_path):
    folder = MakesAFolder(tmp_path / "made")
    snapshot = Snapshots([], CPU, is_trusting=True).save(folder)
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        Snapshots([], CPU, is_trusting=False).load(snapshot)
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        packing.unpack(pickle.dumps(folder), "cpu", is_trusting=False)
    assert not folder.path.exists()

    packing.unpack(pickle.dumps(folder), "cpu", is_trusting=True)
    assert folder.path.exists()
