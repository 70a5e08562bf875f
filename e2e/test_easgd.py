"""Elastic averaging, in cases that others have got wrong."""

import math
import time
from signal import SIGKILL

import numpy as np
import pytest

from e2e.harness import jobs
from e2e.harness.modes import ADAM, BLOCK, contributions, mode, pair
from e2e.harness.run import final_weights


def test_elastic_averaging_with_one_trainer(puppets):
    job = puppets(pair(0, 1), workers=1, **mode("easgd", period=2, movingRate=1))
    assert [(job.step(0), job.centre()) for _ in range(4)] == [
        (pair(1, 2), pair(0, 1)),
        (pair(0, 1), pair(2, 3)),
        (pair(1, 2), pair(2, 3)),
        (pair(2, 3), pair(2, 3)),
    ]


@pytest.mark.parametrize(("period", "moved"), [(2, 0.5 * 2 + 0.5 * 1), (4, 0.5 * 3)])
def test_the_steps_after_the_last_whole_period_reach_the_centre(launch_script, period, moved):
    def script(trainer):
        for task in trainer.train({"a": [0], "b": [1]}, steps=3):
            task.gradient = {"a": [-1], "b": [-1]}

    run = launch_script(script, workers=1, **mode("easgd", period=period, movingRate=0.5))
    assert {name: w.tolist() for name, w in final_weights(run).items()} == pair(moved, 1 + moved)


def test_elastic_averaging_with_two_trainers_and_two_servers(puppets):
    """No block ends inside 8 floats, so `wide` repeats the 2 x 4 variable over all three blocks."""
    shapes = {"small": [2, 4], "wide": [2, 4, BLOCK // 4]}

    def moved(by):
        ones = {name: [1 + by] * math.prod(shape) for name, shape in shapes.items()}
        return pair(by, 1 + by) | ones

    job = puppets(moved(0), shapes=shapes, **mode("easgd", period=1, movingRate=0.5))
    assert job.local(0) == job.join(1) == moved(0)
    assert (job.step(0), job.local(1), job.centre()) == (moved(0.5), moved(0), moved(0.5))
    assert (job.step(1), job.local(0), job.centre()) == (moved(0.75), moved(0.5), moved(0.75))
    for name, shape in shapes.items():
        assert job.export()[name].tolist() == np.full(shape, 1.75).tolist()


def test_the_default_period_and_moving_rate(puppets):
    job = puppets({"w": [0]}, workers=3, **mode("easgd"))
    assert [job.step(0)["w"][0] for _ in range(9)] == list(range(1, 10))
    rate = 0.9 / (10 * 3)
    assert job.step(0)["w"] == pytest.approx([10 - 10 * rate])
    assert job.centre()["w"] == pytest.approx([10 * rate])


def test_rho_pulls_towards_the_centre_as_last_read(puppets):
    job = puppets({"w": [0]}, **mode("easgd", period=2, movingRate=0.5, rho=0.5))
    job.local(0)
    job.join(1)
    assert [job.step(1), job.step(1)] == [{"w": [1]}, {"w": [0.75]}]
    assert job.centre() == {"w": [0.75]}
    # Trainer 0 has read 0, so it reaches 1 and 1.5 too, before the exchange.
    assert [job.step(0), job.step(0)] == [{"w": [1]}, {"w": [1.125]}]


def test_the_barrier_holds_the_first_start_and_no_restarted_trainer(puppets):
    job = puppets({"w": [0]}, **mode("easgd", period=2, movingRate=0.25, barrier=True))
    assert "1 of 2" in job.job.wait_for_stall("barrier")
    job.join(1)
    job.job.signal("worker-1", SIGKILL)
    assert [job.step(0)["w"] for _ in range(3)] == [[1], [1.5], [2.5]]
    assert job.restart(0) == job.centre() == {"w": [0.5]}


def test_the_inner_optimizers_state_stays_local(torch, puppets):
    job = puppets({"w": [0]}, groups=[ADAM], **mode("easgd", period=1, movingRate=0.5))
    job.local(0)
    job.join(1)
    centre, weights = torch.zeros(1), [torch.zeros(1), torch.zeros(1)]
    optimizers = [torch.optim.Adam([w], lr=0.1, eps=1e-4) for w in weights]
    for trainer, gradient in [(0, 5), (0, -1), (1, -3), (0, 2), (1, 0.5), (1, 4), (0, -7)]:
        w = weights[trainer]
        w.grad = torch.tensor([float(gradient)])
        optimizers[trainer].step()
        difference = 0.5 * (w - centre)
        w -= difference
        centre += difference
        assert job.step(trainer, gradient)["w"] == pytest.approx(w.tolist(), abs=1e-6)
    assert job.centre()["w"] == pytest.approx(centre.tolist(), abs=1e-6)


def test_elastic_averaging_uses_each_batch_once_through_deaths_and_a_resume(launch):
    fields = mode("easgd", period=4) | {"steps": 1001}
    run = launch(jobs.synthetic(compute_ms=30, **fields))
    run.wait_for(lambda: any(run.out.checkpoints()), "a checkpoint")
    for name in ("worker-1", "ps-0"):
        run.wait_for_replacement(run.signal(name, SIGKILL))
        run.wait_for_trainers(range(2), since=time.time())
    assert run.interrupt() < 1001
    run = launch(jobs.synthetic(workers=3, servers=1, compute_ms=0, **fields))
    run.finish()
    assert len(contributions(run)) == 1001
