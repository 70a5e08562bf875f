"""A DataLoader's workers, which load ahead though a trainer's steps go back or jump."""

import os

import pytest

torch = pytest.importorskip("torch")

from paceline._core.library import TaskKind  # noqa: E402
from paceline._core.loop import Batching, Loop  # noqa: E402
from paceline._core.trainer import Task  # noqa: E402
from paceline._torch import loading  # noqa: E402

LOOP = Loop(Batching(600, 6, shuffle=True, drop_last=False), 1, 3, step=7, steps=42)
STEPS = range(LOOP.step + 1, LOOP.last_step + 1)


class Origins:
    def __getitem__(self, index):
        return index, os.getpid()


class OpensAtFirstRead:
    def __init__(self, path):
        self.path, self.file, self.opener = path, None, None

    def __getitem__(self, index):
        if self.file is None:
            self.file, self.opener = self.path.open("rb", buffering=0), os.getpid()
        assert self.opener == os.getpid(), "two processes share an offset in the file"
        self.file.seek(2 * index)
        return int.from_bytes(self.file.read(2), "little")


def not_loaded_ahead(keys, round_length):
    late, first_loader = [], None
    with loading.loader(Origins(), None, {"num_workers": 1}, LOOP, round_length) as load:
        for batch, micro_batch in keys:
            preview = LOOP.micro_batch(batch, micro_batch)
            task = Task(TaskKind.COMPUTE, LOOP.last_step, micro_batch, batch=batch)
            indices, loaders = load(task, preview)
            assert indices.tolist() == preview.samples
            first_loader = first_loader or int(loaders[0])
            if loaders[0] != first_loader:
                late.append((batch, micro_batch))
    return late


@pytest.mark.parametrize("length", [1, 5])
def test_the_numbers_of_the_last_round_are_loaded_ahead(length):
    rounds = [STEPS[first : first + length] for first in range(0, len(STEPS), length)]
    keys = [(step, number) for steps in rounds for number in (0, 2) for step in steps]

    # Guesses are two ahead, so those for short rounds are made before the first is over.
    learning = rounds[0] if length > 2 else STEPS[:3]
    assert set(not_loaded_ahead(keys, length)) <= {(step, 2) for step in learning}


def test_batches_may_jump_and_come_again():
    batches = [8, 9, 10, 30, 31, 12, 32, 32, 33, 49, 11, 40]

    late = not_loaded_ahead([(batch, 0) for batch in batches], 1)
    assert [batch for batch, _ in late] == [30, 12, 32, 49, 11, 40]


def test_a_file_that_is_opened_at_the_first_read_is_never_shared(tmp_path):
    path = tmp_path / "samples"
    path.write_bytes(b"".join(index.to_bytes(2, "little") for index in range(600)))
    dataset = OpensAtFirstRead(path)

    for _ in range(2):
        with loading.loader(dataset, None, {"num_workers": 2}, LOOP, 1) as load:
            for batch in (8, 9, 30, 31, 12):
                preview = LOOP.micro_batch(batch, 0)
                task = Task(TaskKind.COMPUTE, LOOP.last_step, 0, batch=batch)
                assert load(task, preview).tolist() == preview.samples
