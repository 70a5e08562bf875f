"""Whatever dies or freezes, the job ends with the undisturbed bytes and a whole ledger."""

import time
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from e2e.harness import jobs
from e2e.harness.program import FAILED, INTERRUPTED

# The first server also leads the steps.
ROLES = ["coordinator-0", "ps-0", "ps-1", "worker-0", "trainer-1"]


@pytest.fixture
def running(launch):
    """Starts the default synthetic job, and returns once it is past a checkpoint."""

    def running(**changes):
        run = launch(jobs.synthetic(**changes))
        run.wait_for_step(25)
        return run

    return running


@pytest.fixture
def digest(undisturbed):
    return undisturbed(jobs.synthetic())


@pytest.mark.parametrize(
    ("victim", "number"),
    [
        *(pytest.param(role, SIGKILL, marks=pytest.mark.sanitize) for role in ROLES),
        *((role, SIGTERM) for role in ROLES),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_dead_role_is_replaced(digest, running, victim, number):
    run = running()
    run.wait_for_replacement(run.signal(victim, number))
    run.wait_for_trainers([0, 1], since=time.time())

    status = run.status()
    assert status["generation"] == (2 if victim.startswith("ps") else 1), "only a ps rolls back"
    assert status["incarnation"] == (2 if victim.startswith("coordinator") else 1)
    assert run.finish() == digest


@pytest.mark.parametrize("transport", ["tcp", "grpc"])
def test_deaths_are_survived_on_the_other_transports(digest, running, transport):
    run = running(transport=transport)
    for victim in ("worker-1", "ps-1"):
        run.wait_for_replacement(run.signal(victim, SIGKILL))
        run.wait_for_trainers([0, 1], since=time.time())
    assert run.finish() == digest


@pytest.mark.parametrize("victim", ["coordinator-0", "worker-0", "trainer-1"])
def test_steps_go_on_past_a_frozen_role(digest, running, victim):
    run = running()
    run.signal(victim, SIGSTOP)
    run.advance(25)
    run.signal(victim, SIGCONT)

    run.wait_for_trainers([0, 1], since=time.time())
    assert run.status()["generation"] == 1
    assert run.finish() == digest


@pytest.mark.parametrize("victim", ["ps-0", "ps-1", "worker-0", "trainer-0"])
def test_a_stalled_job_names_whom_it_awaits(digest, running, victim):
    run = running(workers=1, compute_ms=2)
    run.signal(victim, SIGSTOP)
    before = len(run.console())

    run.wait_for_stall(victim)
    run.wait_for(lambda: victim in run.console()[before:], "the console to name it too")
    run.signal(victim, SIGCONT)

    run.wait_for(lambda: run.status()["waiting"] == "", "the stall to be over")
    assert run.finish() == digest


def test_a_server_that_stays_frozen_is_replaced(digest, running):
    run = running()
    frozen = run.signal("ps-1", SIGSTOP)

    assert run.finish() == digest
    assert not frozen.process.alive


@pytest.mark.parametrize(
    "victims",
    [
        ("coordinator-0", "ps-0"),
        ("coordinator-0", "ps-1"),
        ("worker-0", "worker-1"),
        ("coordinator-0", "ps-0", "ps-1", "worker-0", "worker-1"),
    ],
    ids="+".join,
)
def test_roles_may_die_together(digest, running, victims):
    run = running()
    run.launcher.signal(SIGSTOP)  # So that none is replaced before the last is dead.
    for victim in victims:
        run.signal(victim, SIGKILL)
    run.launcher.signal(SIGCONT)

    assert run.finish() == digest


@pytest.mark.parametrize("victim", ["coordinator-0", "ps-0", "ps-1", "worker-0"])
def test_a_role_may_die_during_a_recovery(digest, running, victim):
    run = running()
    frozen = run.signal("ps-0", SIGSTOP)  # The new generation cannot open without it.
    run.wait_for_replacement(run.signal("ps-1", SIGKILL))
    run.wait_for(lambda: run.status()["generation"] == 2, "the rollback")
    assert run.status()["state"] == "Recovering"

    run.signal(victim, SIGKILL)
    if frozen.process.alive:
        frozen.process.signal(SIGCONT)

    assert run.finish() == digest


def test_a_role_that_keeps_dying_without_progress_fails_the_job(running):
    run = running(backoffLimit=2)
    run.signal("ps-0", SIGSTOP)
    # The first restart may be excused by steps that the launcher has only just heard of.
    for _ in range(4):
        server = run.signal("ps-1", SIGKILL)
        run.wait_for(lambda old=server: gave_up(run) or replaced(run, old), "a verdict")
        if gave_up(run):
            break

    assert "backoffLimit" in run.expect(FAILED)
    assert run.out.result()["state"] == "Failed"
    assert "ps-1" in run.out.result()["message"]


def gave_up(run):
    return "backoffLimit" in run.console()


def replaced(run, old):
    return run.roles().get(old.name, old) != old


@pytest.mark.parametrize(("number", "status"), [(SIGKILL, -SIGKILL), (SIGTERM, INTERRUPTED)])
def test_a_lone_survivor_computes_every_micro_batch(digest, by_hand, number, status):
    job = by_hand(jobs.synthetic(workers=3, compute_ms=3))
    job.start_all()
    job.wait_for_trainers([0, 1, 2])
    for victim in ("worker-0", "worker-2"):
        assert job.exit_status(job.signal(victim, number)) == status
    job.advance(2)
    alone = time.time()

    assert job.exit_status(job["coordinator-0"]) == 0
    assert job.out.check_success() == digest
    assert job.out.trainers(since=alone) == {1}
