"""A job that has not trained does not succeed, and what it skips or loses is told and counted."""

import json
import math
import signal
import time
from pathlib import Path

import pytest

from e2e.harness import jobs
from e2e.harness.modes import mode
from e2e.harness.program import paceline
from e2e.harness.run import failure, final_weights

ALL_REDUCE = {"servers": 0}
KINDS = {
    "allreduce": ALL_REDUCE,
    "ps": {},
    "gradient": mode("gradient") | {"workers": 1},
    "delta": mode("delta") | {"workers": 1},
    "easgd": mode("easgd", period=4) | {"workers": 1},
    "diloco": mode("diloco", period=4),
    "one round": mode("diloco", period=50),
}


def diverges(trainer, steps, bad, wait_at=None):
    """`bad` has the first and the last step of each run of NaN."""
    for task in trainer.train({"w": [0]}, steps=steps):
        while task.step == wait_at and not Path("go").exists():
            time.sleep(0.01)
        is_bad = any(first <= task.batch <= last for first, last in bad)
        trainer.log("loss", math.nan if is_bad else 1)
        task.gradient = {"w": [math.nan if is_bad else -1]}


@pytest.mark.parametrize("first", [1, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_a_job_that_ends_with_most_steps_skipped_fails(launch_script, kind, first):
    run = launch_script(diverges, {"steps": 32, "bad": [(first, 32)]}, **KINDS[kind])

    message = failure(run)
    assert f"{33 - first} of the job's 32 " in message
    assert f"step {first}," in message
    assert run.out.result()["skippedSteps"] == sum(line["skipped"] for line in run.out.ledger())


@pytest.mark.parametrize("kind", KINDS)
def test_an_endless_job_fails_at_the_default_streak(launch_script, kind):
    run = launch_script(diverges, {"steps": 10**6, "bad": [(2, 2), (7, 10**6)]}, **KINDS[kind])

    message = failure(run)
    assert "maxSkippedSteps (50)" in message
    assert "step 7," in message


def test_a_streak_short_of_the_limit_is_allowed_and_told(launch_script):
    run = launch_script(diverges, {"steps": 20, "bad": [(3, 5), (7, 9)]}, maxSkippedSteps=4)

    assert final_weights(run)["w"] == 14
    assert (run.out.result()["skippedSteps"], run.out.result()["rollbacks"]) == (6, 0)
    told = [event["text"] for event in run.out.events("skipped")]
    assert " 3" in told[0]
    assert " 9: the gradient is not finite" in told[-1]
    assert all(text in run.console() for text in told)


def test_many_skipped_steps_take_few_lines(launch_script):
    run = launch_script(diverges, {"steps": 2000, "bad": [(2, 900)]}, maxSkippedSteps=1000)
    run.finish()

    assert run.out.result()["skippedSteps"] == 899
    assert 1 <= run.console().count("the gradient is not finite") < 10


@pytest.mark.parametrize("fields", [ALL_REDUCE, {}], ids=["allreduce", "ps"])
@pytest.mark.parametrize(
    "bad", [[(5, 9)], [(2, 4), (6, 8), (10, 12), (14, 16)]], ids=["a streak", "most steps"]
)
def test_a_rerun_of_such_a_job_fails_again(launch_script, fields, bad):
    fields = fields | {"maxSkippedSteps": 4, "checkpoint": {"everySteps": 1}}
    first = failure(launch_script(diverges, {"steps": 20, "bad": bad}, **fields))

    assert failure(launch_script(diverges, {"steps": 20, "bad": bad}, **fields)) == first


def stopped_in_a_streak(launch_script):
    """Steps 5 to 7 are in its checkpoint, and the limit allows no more."""
    arguments = {"steps": 30, "bad": [(5, 8)], "wait_at": 8}
    run = launch_script(diverges, arguments, maxSkippedSteps=4)
    run.wait_for_step(7)
    assert run.interrupt() == 7
    (run.out.path.parent / "go").touch()
    return arguments


def test_a_streak_counts_on_after_a_resume_until_the_limit_is_raised(launch_script):
    arguments = stopped_in_a_streak(launch_script)

    assert "step 5," in failure(launch_script(diverges, arguments, maxSkippedSteps=4))

    run = launch_script(diverges, arguments, maxSkippedSteps=5)
    assert final_weights(run)["w"] == 26
    assert run.out.result()["skippedSteps"] == 4


def test_a_mended_script_is_not_held_to_the_streak_before_it(launch_script):
    arguments = stopped_in_a_streak(launch_script) | {"bad": []}

    run = launch_script(diverges, arguments, maxSkippedSteps=2)

    assert final_weights(run)["w"] == 27
    assert (run.out.result()["skippedSteps"], run.out.result()["rollbacks"]) == (3, 0)


def test_the_counts_outlast_a_coordinator_and_a_rollback(launch_script, tmp_path):
    run = launch_script(diverges, {"steps": 30, "bad": [(2, 3), (9, 9)], "wait_at": 12})
    run.wait_for_step(11)
    run.signal("ps-1", signal.SIGKILL)
    run.wait_for(lambda: "rolled back from step 11 to step 0" in run.console(), "the news")
    run.wait_for_step(11)
    run.wait_for_replacement(run.signal("coordinator-0", signal.SIGKILL))
    (tmp_path / "go").touch()
    run.finish()

    assert (run.out.result()["skippedSteps"], run.out.result()["rollbacks"]) == (3, 1)
    audit = json.loads(paceline("verify", run.out.path, "--json").stdout)
    assert (audit["skippedSteps"], audit["rollbacks"]) == (3, 1)


@pytest.mark.parametrize("fields", [ALL_REDUCE, {}], ids=["allreduce", "ps"])
def test_a_resume_that_loses_steps_is_a_rollback(launch_script, tmp_path, fields):
    arguments = {"steps": 20, "bad": [], "wait_at": 6}
    run = launch_script(diverges, arguments, **fields)
    run.wait_for_step(5)
    run.kill_everything()
    (tmp_path / "go").touch()

    run = launch_script(diverges, arguments, **fields)
    run.finish()

    assert "rolled back from step 5 to step 0" in run.console()
    assert run.out.result()["rollbacks"] == 1


def test_a_loss_that_is_never_finite_fails_the_job_though_no_step_is_skipped(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=8):
            trainer.log("loss", math.nan if task.step > 2 else 1)
            task.gradient = {"w": [1]}

    run = launch_script(script)

    assert "step 3, where the loss is not finite" in failure(run)
    assert run.out.result()["skippedSteps"] == 0


def test_a_job_whose_steps_had_no_weight_fails(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=4):
            task.weight = 0

    assert "no micro-batch had any weight" in failure(launch_script(script))


@pytest.mark.parametrize("fields", [ALL_REDUCE, {}], ids=["allreduce", "ps"])
def test_weights_that_overflow_in_the_last_update_are_no_model(launch_script, fields):
    def script(trainer):
        for task in trainer.train({"fine": [0], "w": [0]}, steps=3, lr=1e30):
            task.gradient = {"w": [1e10 if task.step == 3 else 0]}

    for _ in ("the job", "its rerun"):
        assert "the weights of w are not finite" in failure(launch_script(script, **fields))


def test_weights_that_were_infinite_from_the_start_may_stay_so(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [-math.inf, 0]}, steps=3):
            task.gradient = {"w": [0, -1]}

    assert final_weights(launch_script(script))["w"].tolist() == [-math.inf, 3]


def test_a_built_in_model_that_diverges_fails(launch):
    spec = jobs.synthetic(steps=40, compute_ms=0, optimizer={"sgd": {"lr": 1e30}})

    assert "the gradient is not finite" in failure(launch(spec))
