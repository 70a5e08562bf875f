"""Trainers that raise, hang, exit, fork or do not fit."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from e2e.harness import scripted
from e2e.harness.program import BAD_INPUT, FAILED
from e2e.harness.run import failure


def raises(trainer, times):
    for task in trainer.train({"w": [0]}, steps=5):
        if (task.step, task.micro_batch) == (3, 1) and len(list(Path().glob("raised-*"))) < times:
            Path(f"raised-{os.getpid()}").touch()
            raise ValueError("a corrupt sample")
        task.gradient = {"w": [-1]}


def test_a_micro_batch_may_raise_twice(launch_script, tmp_path):
    run = launch_script(raises, {"times": 2}, workers=1)
    run.finish()

    assert load_file(run.out.model)["w"] == 5
    assert len(list(tmp_path.glob("raised-*"))) == 2


@pytest.mark.parametrize("workers", [1, 3])
def test_a_micro_batch_that_raises_three_times_fails_the_job(launch_script, workers):
    run = launch_script(raises, {"times": 100}, workers=workers)

    message = failure(run)
    assert "micro-batch 1 of step 3 failed 3 times" in message
    assert "Traceback" in message
    assert "ValueError: a corrupt sample" in message
    run.out.check_ledger(2)


def test_a_trainer_that_stays_awake_between_quick_steps_sleeps_when_they_stop(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=10**9):
            task.gradient = {"w": [1]}

    run = launch_script(script, workers=1, servers=1, microBatches=1)
    run.wait_for_step(2000)
    trainer = run["trainer-0"].process
    run.signal("worker-0", signal.SIGSTOP)

    run.wait_for(lambda: trainer.asleep, "the trainer to sleep")


def test_restarts_without_progress_use_up_the_backoff_limit(launch_script, tmp_path):
    def script(trainer):
        Path(f"started-{os.getpid()}").touch()
        for _ in trainer.train({"w": [0]}, steps=5):
            os.kill(os.getpid(), signal.SIGKILL)

    assert "backoffLimit" in failure(launch_script(script, workers=1, backoffLimit=2))
    assert len(list(tmp_path.glob("started-*"))) == 3


def test_restarts_with_progress_are_free(launch_script, tmp_path):
    def script(trainer):
        Path(f"started-{os.getpid()}").touch()
        for done, task in enumerate(trainer.train({"w": [0]}, steps=10)):
            if done == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            task.gradient = {"w": [-1]}

    run = launch_script(script, workers=1, microBatches=1, backoffLimit=1)
    run.finish()

    assert load_file(run.out.model)["w"] == 10
    # Each has time for one step, and its check.
    assert len(list(tmp_path.glob("started-*"))) == 10


def test_a_stuck_trainer_is_restarted_after_the_step_timeout(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=5):
            if task.step == 3 and not Path("stuck").exists():
                Path("stuck").touch()
                signal.pause()
            task.gradient = {"w": [-1]}

    run = launch_script(script, workers=1, stepTimeoutSeconds=1)
    run.finish()

    assert load_file(run.out.model)["w"] == 5
    assert "stepTimeoutSeconds" in (run.out.path / "logs/worker-0.log").read_text()


def test_an_exit_with_0_before_the_end_is_not_success(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=5):
            if task.step == 3:
                sys.exit(0)

    assert "exited before the job was done" in failure(launch_script(script, backoffLimit=1))


def test_a_dead_chief_is_replaced(launch_script, tmp_path):
    def script(trainer):
        for _ in trainer.train({"w": [0]}, steps=3):
            pass
        if trainer.is_chief and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if trainer.is_chief:
            Path(f"chief-{os.getpid()}").write_text(str(trainer.index))

    run = launch_script(script)
    run.finish()

    (chief,) = tmp_path.glob("chief-*")
    assert (tmp_path / "died").exists()
    assert run.out.result()["metrics"] == {"chief": int(chief.read_text())}


def test_success_needs_a_chief_that_exits_with_0(launch_script):
    def script(trainer):
        for _ in trainer.train({"w": [0]}, steps=3):
            pass
        sys.exit(7 if trainer.is_chief else 0)

    run = launch_script(script, backoffLimit=1)
    run.expect(FAILED)

    assert run.out.result()["state"] == "Failed"
    assert "7" in run.out.result()["message"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"initial": {"w": [0, 0]}}, "the shape of w is [2] against [1]"),
        ({"lr": 0.5}, "lr is 0.5 against 1"),
        ({"data_size": 9}, "data_size is 9 against 4"),
    ],
)
def test_a_trainer_that_differs_from_the_job_is_refused(launch_script, tmp_path, change, words):
    def script(trainer, change):
        declared = {"initial": {"w": [0]}, "steps": 10**6}
        for _ in trainer.train(**declared | (change if Path("edited").exists() else {})):
            time.sleep(0.005)

    run = launch_script(script, {"change": change})
    run.wait_for_step(1)
    step = run.interrupt()
    (tmp_path / "edited").touch()

    assert words in launch_script(script, {"change": change}).expect(BAD_INPUT)
    assert run.out.checkpoints()[-1] == step


def test_a_command_that_does_not_exist_is_bad_input(launch, tmp_path):
    missing = str(tmp_path / "no-such-program")
    assert missing in launch(scripted.spec([missing])).expect(BAD_INPUT)


def test_a_command_may_follow_the_launchers_flags(launch, tmp_path):
    def script(trainer):
        print("hello from", trainer.index, flush=True)
        for task in trainer.train({"w": [0]}, steps=3):
            task.gradient = {"w": [-1]}

    run = launch(None, "--workers", 1, "--", *scripted.command(script, tmp_path))
    run.finish()

    assert load_file(run.out.model)["w"] == 3
    assert "hello from 0" in (run.out.path / "logs/trainer-0.log").read_text()


@pytest.mark.parametrize("victim", ["trainer-0", "worker-0", "launcher"])
def test_forked_children_end_with_their_trainer(launch_script, victim):
    """Like a DataLoader's, the child holds the trainer's socket open."""

    def script(trainer):
        if os.fork() == 0:
            time.sleep(120)
            os._exit(0)
        for _ in trainer.train({"w": [0]}, steps=10**6):
            time.sleep(0.005)

    run = launch_script(script, workers=1)
    run.wait_for_step(1)
    _, child = run["trainer-0"].process.family()
    assert child in run.processes()

    if victim == "launcher":
        run.launcher.signal(signal.SIGKILL)
    else:
        run.signal(victim, signal.SIGKILL)
        run.advance(5)
    child.wait(timeout=10)
