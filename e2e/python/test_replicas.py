"""What becomes of a job with two loops when its processes die, freeze, join or take their time."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import program  # noqa: E402
from e2e.harness.run import failure  # noqa: E402
from e2e.python import calls  # noqa: E402
from e2e.python.programs import careless, recipes  # noqa: E402

FIELDS = {"microBatches": 4}


def train(hook, epochs=10_000):
    """Two passes a step, so that half of the job's steps are within one of the script's."""
    model, optimizer = careless.adam()
    job = paceline.distribute(model, optimizer)
    for step in job.steps(recipes.data(), 16, epochs=epochs, shuffle=True):
        for _ in range(2):
            for x, y in step:
                torch.nn.functional.cross_entropy(model(x + torch.randn_like(x)), y).backward()
                job.collect(stops=torch.tensor(Path("stop").exists()))
            optimizer.step()
            optimizer.zero_grad()
            hook(job, step)
        if step.collected["stops"].any():
            break
    return job


def until_stopped():
    train(lambda *_: time.sleep(0.01))


def for_so_many(steps):
    passes = 0

    def stop(_, step):
        nonlocal passes
        if step.number == steps - 1 and (passes := passes + 1) == 2:
            Path("stop").touch()

    Path("stop").unlink(missing_ok=True)
    train(stop)


def check_like_a_calm_job(run, start, folder):
    (folder / "stop").touch()
    digest = run.finish()
    program.paceline("verify", run.out.path)
    steps = run.out.result()["step"] // 2
    calm = start(for_so_many, {"steps": steps}, out="calm", workers=1, servers=0, **FIELDS)
    assert calm.finish() == digest


def wait_for_everyone(run, trainers):
    run.wait_for_trainers(range(trainers), since=time.time())


@pytest.mark.parametrize("servers", [0, pytest.param(2, marks=pytest.mark.soak)])
def test_survivors_lose_no_step_and_others_join_them(start, tmp_path, servers):
    run = start(until_stopped, workers=2, servers=servers, **FIELDS)
    wait_for_everyone(run, 2)
    run.signal("worker-0", signal.SIGKILL)
    run.wait_for_step(run.out.step() + 4)
    wait_for_everyone(run, 2)
    _, trainer = run["worker-1"].process.family()
    trainer.signal(signal.SIGSTOP)
    run.wait_for(lambda: not trainer.alive, "the frozen trainer to be replaced")
    wait_for_everyone(run, 2)

    check_like_a_calm_job(run, start, tmp_path)
    assert run.out.result()["rollbacks"] == 0


def test_a_stop_waits_for_the_end_of_the_scripts_step(start, tmp_path):
    run = start(until_stopped, workers=1, servers=0, **FIELDS)
    run.wait_for_step(5)
    step = run.interrupt()
    assert (step % 2, run.out.step()) == (0, step)

    run = start(until_stopped, workers=1, servers=0, **FIELDS)
    run.wait_for_step(step + 5)
    check_like_a_calm_job(run, start, tmp_path)
    assert run.out.result()["rollbacks"] == 0


def has_a_slow_chief():
    def save(job, step):
        with open(f"bodies-{os.getpid()}", "a") as bodies:
            print(step.number, file=bodies)
        if job.is_chief and Path("slow").exists() and calls.is_first("saved"):
            time.sleep(6)
            Path("stop").touch()

    train(save)


def test_a_slow_outer_body_is_waited_for(start, tmp_path):
    run = start(has_a_slow_chief, workers=2, servers=0, **FIELDS)
    wait_for_everyone(run, 2)
    (tmp_path / "slow").touch()
    run.finish()

    seen = [list(map(int, path.read_text().split())) for path in tmp_path.glob("bodies-*")]
    assert len(seen) == 2
    for numbers in seen:
        assert numbers == sorted(2 * [*range(numbers[0], run.out.result()["step"] // 2 + 1)])


def gives_up():
    train(lambda _, step: step.number == 3 and sys.exit(1))


def test_an_exit_is_not_taken_for_a_break(start):
    run = start(gives_up, workers=1, servers=0, backoffLimit=1, **FIELDS)
    assert "left by an exception or an exit" in failure(run)


def breaks_out_of_a_loop_that_is_held():
    model, optimizer = careless.adam()
    job = paceline.distribute(model, optimizer)
    steps = enumerate(job.steps(recipes.data(), 16))
    for number, step in steps:
        recipes.learn(job, model, step)
        optimizer.step()
        if number == 2:
            break
    model[0].bias.data.fill_(7)
    job.log(steps=job.step)
    globals()["held"] = steps


def test_a_break_that_closes_nothing_is_found_at_the_end(start, tmp_path):
    run = start(breaks_out_of_a_loop_that_is_held, workers=1, servers=0, **FIELDS)
    run.finish()
    assert (run.out.result()["step"], run.out.result()["metrics"]) == (3, {"steps": 3})
    assert load_file(run.out.model)["0.bias"].tolist() == [7] * 16


def lasts(epochs):
    train(lambda *_: None, epochs)


def test_a_finished_job_goes_on_for_more_epochs(start):
    fields = {"workers": 1, "servers": 0, **FIELDS}
    start(lasts, {"epochs": 1}, **fields).finish()
    longer = start(lasts, {"epochs": 2}, **fields).finish()
    assert longer == start(lasts, {"epochs": 2}, out="whole", **fields).finish()
