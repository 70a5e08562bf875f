"""A job that cannot fit is refused, and one that outgrows a budget ends with a checkpoint."""

import re
from signal import SIGKILL

import pytest

from e2e.harness import jobs
from e2e.harness.program import BAD_INPUT, paceline
from e2e.harness.run import Run, failure

STEPS = 60
# 4 micro-batches add 2,048 rows of 512 bytes: 1 MiB a step.
GROWING = {"tables": [{"keyed": True, "width": 126, "ids": 512, "distribution": "new"}]}


def growing(strategy, budget=None, *, servers=1, compute_ms=0, **fields):
    spec = jobs.synthetic(servers=servers, compute_ms=compute_ms, model=GROWING, strategy=strategy)
    spec |= {"steps": STEPS, "optimizer": {"sgd": {"lr": 0.1}}, "checkpoint": {"everySteps": 10}}
    if budget:
        spec["workers" if strategy == "allreduce" else "parameterServers"]["memoryBudget"] = budget
    return spec | fields


@pytest.fixture(scope="module")
def unbounded(tmp_path_factory):
    with Run(growing("ps"), tmp_path_factory.mktemp("unbounded") / "out") as run:
        return run.finish()


def halted(run):
    """Returns why, having checked that the job left the checkpoint that it names."""
    message = failure(run)
    step = int(re.findall(r"a checkpoint of step (\d+)", message)[0])
    assert 5 < step < STEPS
    assert run.out.checkpoints()[-1] == run.out.step() == step
    return message


@pytest.mark.parametrize(
    ("strategy", "budget", "advice", "relief"),
    [
        ("ps", "64Mi", "parameterServers.memoryBudget", {"budget": "200Mi"}),
        ("hybrid", "64Mi", "add servers", {"budget": "64Mi", "servers": 3}),
        ("allreduce", "90Mi", "workers.memoryBudget", {"budget": "200Mi"}),
    ],
)
def test_a_growing_table_halts_the_job_until_it_has_room(
    launch, unbounded, strategy, budget, advice, relief
):
    assert advice in halted(launch(growing(strategy, budget)))
    assert launch(growing(strategy, **relief)).finish() == unbounded


def test_a_full_disk_budget_halts_the_job_and_a_smaller_one_loses_nothing(launch, unbounded):
    run = launch(growing("hybrid", coordinator={"diskBudget": "150Mi"}))
    assert "coordinator.diskBudget" in halted(run)
    assert sum(file.stat().st_size for file in run.out.path.rglob("*")) < 150 << 20
    checkpoints = run.out.checkpoints()

    for too_small in (
        growing("hybrid", "40Mi"),
        growing("hybrid", coordinator={"diskBudget": "50Mi"}),
    ):
        assert "the job does not fit" in failure(launch(too_small), BAD_INPUT)
        assert run.out.checkpoints() == checkpoints
    assert launch(growing("hybrid")).finish() == unbounded


def test_a_new_coordinator_and_a_new_worker_keep_the_budget(launch):
    run = launch(growing("allreduce", "100Mi", compute_ms=25))
    run.wait_for_step(2)
    run.wait_for_replacement(run.signal("coordinator-0", SIGKILL))
    run.signal("worker-1", SIGKILL)
    assert "workers.memoryBudget" in halted(run)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("parameterServers.memoryBudget=64Mi", ["ps-0 needs", "is 64.0 MiB", "add servers"]),
        ("workers.memoryBudget=64Mi", ["a worker needs", "workers.memoryBudget is 64.0 MiB"]),
        ("coordinator.memoryBudget=1Mi", ["the coordinator needs"]),
        ("coordinator.diskBudget=100Mi", ["5 checkpoints of 48.0 MiB", "lower checkpoint.keep"]),
    ],
)
def test_a_run_and_its_plan_are_refused_in_the_same_words(launch, tmp_path, change, words):
    file = jobs.write(jobs.synthetic(shapes=[(4 << 20,)]), tmp_path / "job.yaml")
    run = launch(file, "--set", f"spec.{change}")
    message = failure(run, BAD_INPUT)
    assert [word for word in words if word not in message] == []
    assert run.out.checkpoints() == []
    planned = paceline("plan", "-f", file, "--set", f"spec.{change}", status=BAD_INPUT)
    assert planned.stderr.strip() == message


def test_a_model_beyond_the_machine_is_refused_before_anybody_makes_it(launch):
    run = launch(jobs.synthetic(model={"tables": [{"rows": 1 << 32, "width": 32, "ids": 1}]}))
    message = failure(run, BAD_INPUT)
    assert "initial weights 512.0 GiB" in message
    assert "its container's or machine's memory" in message


def test_a_small_worker_is_turned_away_and_the_job_goes_on(by_hand, monkeypatch):
    job = by_hand(jobs.synthetic(servers=0, shapes=[(1 << 20,)], steps=jobs.ENDLESS))
    job.start("coordinator-0")
    job.start("worker-0")
    job.wait_for_step(1)
    monkeypatch.setenv("PACELINE_MEMORY_LIMIT", str(40 << 20))
    small = job.start("worker-1")
    assert job.exit_status(small) == BAD_INPUT
    assert "memory is 40.0 MiB" in job.log(small)
    (warning,) = job.wait_for(lambda: job.status()["warnings"], "the warning")
    assert "a worker needs" in warning
    job.wait_for_step(job.out.step() + 5)
