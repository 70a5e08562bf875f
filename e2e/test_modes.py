"""Asynchronous training, and what all modes but sync have in common."""

import math
import re
import time
from pathlib import Path
from signal import SIGKILL

import numpy as np
import pytest

from e2e.harness import jobs
from e2e.harness.modes import ADAM, BLOCK, contributions, mode
from e2e.harness.program import BAD_INPUT, paceline
from e2e.harness.run import failure, final_weights


def test_one_trainer_in_delta_mode_follows_local_training(torch, launch_script):
    """It would not if the old weights were the live ones, or if deltas had keys of their own."""

    def script(trainer, adam):
        for task in trainer.train({"w": [1, -2, 3]}, steps=50, groups=[adam]):
            trainer.log("loss", task.weights["w"][0])
            task.gradient = {"w": [w - math.sin(task.batch) for w in task.weights["w"]]}

    run = launch_script(script, {"adam": ADAM}, workers=1, **mode("delta"))

    w, path = torch.tensor([1.0, -2, 3]), []
    optimizer = torch.optim.Adam([w], lr=0.1, eps=1e-4)
    for step in range(1, 51):
        path.append(w[0].item())
        w.grad = w - math.sin(step)
        optimizer.step()
    assert final_weights(run)["w"] == pytest.approx(w.numpy(), abs=1e-4)
    assert [line["loss"] for line in run.out.ledger()] == pytest.approx(path, abs=1e-4)


@pytest.mark.parametrize("push", ["gradient", "delta"])
def test_a_joiner_meets_no_barrier_and_only_reads_the_weights(puppets, push):
    """Its own initial weights are others, which would show."""
    job = puppets({"w": [5]}, workers=3, **mode(push))
    assert [job.step(0), job.step(0)] == [{"w": [6]}, {"w": [7]}]
    assert job.join(1) == {"w": [7]}
    assert job.step(1) == job.restart(1) == job.centre() == {"w": [8]}
    assert job.step(0) == job.centre() == {"w": [9]}


@pytest.mark.parametrize("push", ["gradient", "delta"])
def test_a_push_beyond_the_bound_is_computed_again(puppets, push):
    job = puppets({"w": [0]}, **mode(push, maxStaleness=2))
    coordinator = job.job["coordinator-0"]

    def fall_behind(steps):
        for _ in range(steps):
            (before,) = job.step(0)["w"]
        return job.step(1)["w"][0] - before

    job.local(0)
    job.join(1)
    assert fall_behind(2) == 1
    job.job.wait_for_step(3)
    assert contributions(job.job)[2] == {
        "microBatch": 0,
        "trainer": 1,
        "weightsStep": 0,
        "batch": 2,
        "staleness": 2,
    }
    job.job.wait_for(lambda: coordinator.status()["step"] == 3, "the status to catch up")
    assert coordinator.status()["staleness"] == 2
    job.job.wait_for(lambda: coordinator.metric("paceline_staleness") == 2, "the metric")

    assert [fall_behind(3) for _ in range(4)] == [0] * 4
    assert coordinator.status()["warnings"] == []
    assert fall_behind(3) == 0
    (warning,) = job.job.wait_for(lambda: coordinator.status()["warnings"], "a warning")
    assert "trainer-1" in warning
    assert "async.maxStaleness" in warning

    assert job.step(0) == {"w": [19]}
    assert job.step(0) == {"w": [20]}
    job.job.wait_for_step(20)
    pieces = contributions(job.job)
    assert max(piece["staleness"] for piece in pieces) == 2
    # Only the two batches in hand are missing.
    assert len({piece["batch"] for piece in pieces} & set(range(1, 23))) == 20


COUNTED = 1000


def count(trainer, steps, floats):
    """`steps` lies on both servers and counts pushes. Each batch moves its own one of `batches`."""
    for task in trainer.train({"steps": [7] * floats, "batches": [0] * steps}, steps=steps):
        if not Path("hurry").exists():
            time.sleep(0.05)
        task.gradient = {"steps": [-1] * floats, "batches": [0] * steps}
        task.gradient["batches"][task.batch - 1] = -1


@pytest.fixture
def launch_counting(launch_script):
    return lambda **fields: launch_script(count, {"steps": COUNTED, "floats": BLOCK + 1}, **fields)


def check_count(run):
    (run.out.path.parent / "hurry").touch()
    weights = final_weights(run)
    assert set(weights["steps"].tolist()) == {7 + COUNTED}
    assert set(weights["batches"].tolist()) == {1}


@pytest.mark.parametrize(("push", "transport"), [("gradient", "auto"), ("delta", "tcp")])
def test_each_push_counts_once_while_workers_and_trainers_die(launch_counting, push, transport):
    run = launch_counting(workers=3, transport=transport, **mode(push, maxStaleness=3))
    run.wait_for_trainers(range(3))
    for name in ("worker-0", "trainer-1", "worker-2", "trainer-0"):
        run.wait_for_replacement(run.signal(name, SIGKILL))
        run.wait_for_trainers(range(3), since=time.time())
    check_count(run)
    for step, piece in enumerate(contributions(run)):
        assert piece["staleness"] == step - piece["weightsStep"] <= 3


@pytest.mark.parametrize("push", ["gradient", "delta"])
def test_each_batch_counts_once_through_a_rollback_scaling_and_a_resume(launch_counting, push):
    fields = mode(push) | {"checkpoint": {"everySteps": 7}}
    run = launch_counting(**fields)
    run.wait_for(lambda: any(run.out.checkpoints()), "a checkpoint")
    for name in ("ps-1", "coordinator-0"):
        run.wait_for_replacement(run.signal(name, SIGKILL))
        run.wait_for_trainers(range(2), since=time.time())
    assert run["coordinator-0"].request("POST", "/v1/scale", '{"workers": 3}').status == 202
    run.wait_for_trainers([2])
    assert run.interrupt() < COUNTED
    check_count(launch_counting(workers=2, servers=1, **fields))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (mode("gradient"), 2),
        (mode("delta"), 2),
        (mode("easgd", period=1, movingRate=0.5), 1),
        (mode("diloco", period=1, outerLr=1, outerMomentum=0), 2),
    ],
    ids=["gradient", "delta", "easgd", "diloco"],
)
def test_a_non_finite_push_changes_nothing(launch_script, fields, expected):
    """One float of the last server's is bad: in a gradient, or only after a local step."""

    def script(trainer, floats, steps_locally):
        for task in trainer.train({"w": [0] * floats}, steps=4):
            task.gradient = {"w": [-1] * floats}
            if task.batch == 2:
                task.gradient["w"][-1] = math.nan
            if task.batch == 3:
                task.gradient["w"][-1] = 1e10 if steps_locally else math.inf
                task.groups[0]["lr"] = 1e30

    arguments = {"floats": BLOCK + 1, "steps_locally": fields != mode("gradient")}
    run = launch_script(script, arguments, workers=1, microBatches=1, **fields)
    assert set(final_weights(run)["w"].tolist()) == {expected}


def test_one_async_trainer_trains_tables_as_a_sync_job_does(launch, undisturbed):
    """Weighting a gradient by a power of two rounds nothing."""
    spec = jobs.with_tables("ps", workers=1, microBatches=1, batchSize=8, compute_ms=0)
    assert launch(spec | mode("gradient")).finish() == undisturbed(spec)


def growing(ids, width, **fields):
    table = {"keyed": True, "width": width, "ids": ids, "distribution": "new"}
    options = {"model": {"tables": [table]}, "optimizer": {"sgd": {"lr": 0.1}}}
    return jobs.synthetic(**options, **mode("gradient"), **fields)


def test_an_async_table_gets_the_rows_of_each_batch_once(launch):
    """No id comes twice, so a row's value does not depend on the order of pushes."""
    alone = launch(growing(8, 4, workers=1, servers=1, compute_ms=0, steps=200), out="alone")
    expected = {name: w for name, w in final_weights(alone).items() if "table" in name}
    assert [len(rows) for rows in expected.values()] == [200 * 8] * 2

    run = launch(
        growing(8, 4, workers=3, compute_ms=15, steps=200) | mode("gradient", maxStaleness=1)
    )
    run.wait_for_step(10)
    run.signal("worker-1", SIGKILL)
    weights = final_weights(run)
    batches = [piece["batch"] for piece in contributions(run)]
    assert batches != sorted(batches)
    for name, rows in expected.items():
        assert np.array_equal(weights[name], rows), name


def test_a_growing_table_halts_an_async_job_with_a_checkpoint(launch):
    spec = growing(2048, 126, servers=1, compute_ms=0, steps=60)
    spec["parameterServers"]["memoryBudget"] = "64Mi"
    run = launch(spec)
    message = failure(run)
    assert "parameterServers.memoryBudget" in message
    step = int(re.findall(r"a checkpoint of step (\d+)", message)[0])
    assert 5 < step == run.out.checkpoints()[-1] < 60

    spec["parameterServers"]["memoryBudget"] = "300Mi"
    launch(spec).finish()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("parameterServers.memoryBudget=64Mi", "ps-0 needs"),
        ("workers.memoryBudget=32Mi", "a worker needs"),
        ("coordinator.diskBudget=100Mi", "lower checkpoint.keep"),
    ],
)
def test_an_async_job_that_cannot_fit_is_refused(launch, change, words):
    run = launch(jobs.synthetic(shapes=[(4 << 20,)], mode="async"), "--set", f"spec.{change}")
    assert words in failure(run, BAD_INPUT)
    assert run.out.checkpoints() == []


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        (mode("gradient") | {"strategy": "allreduce"}, "strategy"),
        (mode("diloco") | {"strategy": "hybrid"}, "strategy"),
        (mode("easgd") | {"servers": 0}, "parameterServers.replicas"),
        (mode("gradient", maxStaleness=-1), "async.maxStaleness"),
        (mode("easgd", period=0), "easgd.period"),
        (mode("diloco", period=0), "diloco.period"),
        (mode("easgd", movingRate=0), "easgd.movingRate"),
        (mode("easgd", movingRate=1.01), "easgd.movingRate"),
        (mode("easgd") | {"mode": "sync"}, "easgd"),
        (mode("delta") | {"mode": "diloco"}, "async"),
        *[
            (mode(name) | {"model": {"tables": jobs.TABLES}}, "model.synthetic.tables")
            for name in ("delta", "easgd", "diloco")
        ],
    ],
)
def test_a_refusal_names_the_field(tmp_path, fields, field):
    file = jobs.write(jobs.synthetic(**fields), tmp_path / "job.yaml")
    refused = paceline("run", "-f", file, "--out", tmp_path / "out", status=BAD_INPUT)
    assert f"spec.{field}: " in refused.stderr
