"""Loading ahead, when a trainer's steps go back or jump."""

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
        return index, torch.utils.data.get_worker_info() is not None


def not_loaded_ahead(keys, round_length):
    late = []
    with loading.loader(Origins(), None, {"num_workers": 1}, LOOP, round_length) as load:
        for batch, micro_batch in keys:
            piece = LOOP.piece(batch, micro_batch)
            task = Task(TaskKind.COMPUTE, LOOP.last_step, micro_batch, batch=batch)
            indices, ahead = load(task, piece)
            assert indices.tolist() == piece.samples
            if not ahead.all():
                late.append((batch, micro_batch))
    return late


@pytest.mark.parametrize("length", [1, 5])
def test_the_numbers_of_the_last_round_are_loaded_ahead(length):
    rounds = [STEPS[first : first + length] for first in range(0, len(STEPS), length)]
    keys = [(step, number) for steps in rounds for number in (0, 2) for step in steps]

    # Guesses are two ahead, so those for short rounds are made before the first is over.
    learning = rounds[0] if length > 2 else STEPS[:3]
    assert set(not_loaded_ahead(keys, length)) <= {keys[0], *((step, 2) for step in learning)}


def test_batches_may_jump_and_come_again():
    batches = [8, 9, 10, 30, 31, 12, 32, 32, 33, 49, 11, 40]

    late = not_loaded_ahead([(batch, 0) for batch in batches], 1)
    assert [batch for batch, _ in late] == [8, 30, 12, 32, 49, 11, 40]
