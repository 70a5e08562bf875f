"""However a job is stopped, it keeps its steps, or else says that it has not."""

import os
import pty
from signal import SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from e2e.harness import jobs
from e2e.harness.modes import kinds
from e2e.harness.program import BAD_INPUT, FAILED, INTERRUPTED
from e2e.harness.run import failure

RARELY = {"steps": jobs.ENDLESS, "checkpoint": {"everySeconds": 10**6}}
KINDS = kinds(**RARELY)


def assert_keeps_its_steps(run, asked):
    console = run.expect(INTERRUPTED)
    saved = run.out.checkpoints()[-1]
    assert asked <= saved == run.out.step(), "a step is lost, or was taken after the checkpoint"
    assert f"resumes from step {saved}." in console


@pytest.mark.parametrize("kind", KINDS)
def test_the_steps_stop_and_the_last_one_is_saved(launch, kind):
    run = launch(KINDS[kind])
    run.wait_for_step(10)
    run.launcher.signal(SIGINT)
    assert_keeps_its_steps(run, asked=10)


@pytest.mark.parametrize("kind", ["ps", "allreduce", "hybrid", "easgd"])
def test_a_service_manager_signals_every_process_at_once(launch, kind):
    run = launch(KINDS[kind])
    run.wait_for_step(10)
    for process in run.processes():
        process.signal(SIGSTOP)
    asked, frozen = run.out.step(), run.processes()
    for number in (SIGTERM, SIGCONT):
        for process in frozen:
            if process.alive:
                os.kill(process.pid, number)
    run.expect(INTERRUPTED)
    assert run.out.checkpoints()[-1] >= asked


@pytest.mark.parametrize("names", [["ps-1"], ["ps-0", "ps-1"], ["worker-0", "worker-1"]])
def test_the_last_holders_that_are_asked_to_exit_cost_no_step(launch, names):
    run = launch(KINDS["ps" if "ps-1" in names else "allreduce"])
    run.wait_for_trainers(range(2))
    run.wait_for_step(10)
    for role in [run.signal(name, SIGTERM) for name in names]:
        run.wait_for_replacement(role)
    run.wait_for_step(run.out.step() + 10)
    assert run.status()["rollbacks"] == 0


def test_no_step_is_committed_between_a_servers_leaving_and_its_replacement(by_hand):
    """The steps are quick, so the server is ready for the next one when it leaves."""
    job = by_hand(jobs.synthetic(compute_ms=0, **RARELY))
    job.start_all()
    job.wait_for_step(10)
    assert job.exit_status(job.signal("ps-1", SIGTERM)) == INTERRUPTED
    job.wait_for(lambda: job["ps-0"].status().get("waiting"), "the leader to notice a long wait")
    assert job.out.step() == job.out.checkpoints()[-1]
    job.start("ps-1")
    job.advance(10)
    assert job.status()["rollbacks"] == 0


def test_a_closed_terminal_stops_the_job_though_it_hangs_up_twice(launch):
    ours, theirs = pty.openpty()
    run = launch(KINDS["ps"], terminal=theirs)
    run.wait_for_step(10)
    run.signal("ps-1", SIGSTOP)
    for descriptor in (ours, theirs):
        os.close(descriptor)
    run.launcher.signal(SIGHUP)
    run.wait_for(lambda: run.status()["state"] == "Stopping", "the job to begin stopping")
    run.launcher.signal(SIGHUP)
    run.signal("ps-1", SIGCONT)
    assert run.wait() == INTERRUPTED
    assert run.out.checkpoints()[-1] == run.out.step() >= 10


def test_under_nohup_a_hangup_changes_nothing(launch, undisturbed):
    spec = jobs.synthetic(steps=300)
    run = launch(spec, wrapper=["nohup"])
    run.wait_for_trainers(range(2))
    for process in run.processes():
        process.signal(SIGHUP)
    run.note_fault()
    assert run.finish() == undisturbed(spec)
    assert "replacing" not in run.console()


def stop_held_up_by_a_server(launch):
    """A job that is stopping after step 10, and whose checkpoint awaits the frozen ps-1."""
    run = launch(KINDS["ps"])
    run.wait_for_step(10)
    run.signal("ps-1", SIGSTOP)
    run.launcher.signal(SIGINT)
    run.wait_for(lambda: run.status()["state"] == "Stopping", "the job to begin stopping")
    return run


def test_the_stop_outlives_a_coordinator_that_dies_meanwhile(launch):
    run = stop_held_up_by_a_server(launch)
    run.signal("coordinator-0", SIGKILL)
    run.signal("ps-1", SIGCONT)
    assert_keeps_its_steps(run, asked=10)


def test_a_checkpoint_that_is_lost_is_an_error(launch):
    run = stop_held_up_by_a_server(launch)
    run.signal("ps-1", SIGKILL)
    message = failure(run)
    assert f"stopped without a checkpoint of step {run.out.step()}" in message
    assert message.endswith("The last checkpoint is that of step 0")


def test_a_checkpoint_that_stands_still_is_an_error_for_a_server_too(by_hand):
    job = by_hand(KINDS["ps"] | {"heartbeatSeconds": 0.25})
    job.start_all()
    job.wait_for_step(10)
    job.signal("ps-1", SIGSTOP)
    server = job.signal("ps-0", SIGTERM)
    assert job.exit_status(server) == FAILED
    assert "no progress for 7.5 seconds, and ps-1 has stopped answering" in job.log(server)


def test_a_second_interrupt_says_what_it_gives_up(launch):
    run = launch(KINDS["ps"])
    run.wait_for_step(10)
    run.signal("ps-1", SIGSTOP)
    run.keep_interrupting()
    assert "interrupt again" in run.console()
    assert "Stopped without a checkpoint of step" in run.expect(INTERRUPTED)


@pytest.mark.parametrize("servers", [0, 2])
def test_a_job_that_fails_keeps_the_steps_before_the_error(launch_script, servers):
    def script(trainer):
        for task in trainer.train({"a": [0]}, steps=20):
            assert task.step < 8
            task.gradient = {"a": [1]}

    run = launch_script(script, servers=servers)
    assert "of step 8 failed 3 times" in failure(run)
    assert run.out.checkpoints()[-1] == 7


def test_the_last_holder_leaves_a_checkpoint_before_it_is_turned_away(launch_script):
    def script(trainer):
        import sys

        for task in trainer.train({"a": [0]}, steps=20):
            if task.step == 8:
                trainer._call("fail", b"the data is unusable")
                sys.exit(2)
            task.gradient = {"a": [1]}

    run = launch_script(script, servers=0, workers=1)
    assert "the data is unusable" in failure(run, BAD_INPUT)
    assert run.out.checkpoints()[-1] == 7
