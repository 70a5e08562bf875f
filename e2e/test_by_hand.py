"""Roles that are started one by one, as on several hosts."""

from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from e2e.harness import jobs
from e2e.harness.program import BAD_INPUT, FAILED, paceline


@pytest.fixture
def digest(undisturbed):
    return undisturbed(jobs.synthetic())


@pytest.mark.parametrize(
    "order",
    [
        ("worker-0", "ps-1", "ps-0", "coordinator-0"),
        ("ps-0", "coordinator-0", "worker-0", "ps-1"),
        ("coordinator-0", "ps-1", "ps-0", "worker-0"),
    ],
    ids=",".join,
)
def test_any_start_order_works_and_the_wait_is_explained(digest, by_hand, order):
    job = by_hand(jobs.synthetic(workers=1, compute_ms=0))
    *early, last = order
    for name in early:
        job.start(name)
        job.status(name)

    if last == "coordinator-0":
        job.wait_for_stall(job.coordinator, "worker-0")
    else:
        job.wait_for_stall({"ps-1": "ps-1 is not connected", "worker-0": "no worker"}[last])
    assert job["ps-0"].request("GET", "/healthz").status == 200
    assert job["ps-0"].request("GET", "/readyz").status == 503
    job.start(last)

    assert job.finish() == digest


def test_steps_go_on_while_the_coordinator_is_dead(digest, by_hand):
    job = by_hand(jobs.synthetic())
    job.start_all()
    job.wait_for_step(10)
    job.signal("coordinator-0", SIGKILL)
    job.advance(45)
    job.start("coordinator-0")

    job.wait_for(lambda: job.status()["state"] == "Running", "the new coordinator to take over")
    assert (job.status()["incarnation"], job.status()["generation"]) == (2, 1)
    assert job.finish() == digest


def test_a_second_fault_without_a_coordinator_pauses_with_that_reason(digest, by_hand):
    job = by_hand(jobs.synthetic())
    job.start_all()
    job.wait_for_step(25)
    job.signal("coordinator-0", SIGKILL)
    job.signal("ps-1", SIGKILL)

    assert "coordinator" in job.wait_for_stall("ps-1", "worker-0")
    job.start("ps-1")
    job.start("coordinator-0")
    assert job.finish() == digest


@pytest.mark.parametrize(
    ("name", "transport"),
    [("ps-0", "auto"), ("ps-1", "tcp"), ("worker-0", "auto"), ("worker-1", "grpc")],
)
def test_a_replaced_role_that_wakes_is_fenced(digest, by_hand, name, transport):
    job = by_hand(jobs.synthetic(transport=transport))
    job.start_all()
    job.wait_for_step(25)
    old = job.signal(name, SIGSTOP)
    job.start(name)
    job.wait_for(lambda: job.status(name)["ready"], "the replacement to take part")
    job.advance(10)

    old.process.signal(SIGCONT)
    job.note_fault()

    assert job.exit_status(old) == FAILED
    assert "taken this one's place" in job.log(old)
    assert job.finish() == digest


def test_a_second_coordinator_cannot_take_a_frozen_ones_directory(digest, by_hand, tmp_path):
    job = by_hand(jobs.synthetic())
    job.start_all()
    job.wait_for_step(10)
    job.signal("coordinator-0", SIGSTOP)

    flags = ["-f", tmp_path / "job.yaml", "--out", job.out.path, "--token-file", job.token_file]
    assert str(job.out.path) in paceline("coordinator", *flags, status=BAD_INPUT).stderr
    job["coordinator-0"].process.signal(SIGCONT)
    assert job.finish() == digest


def test_a_role_with_another_token_never_joins(digest, by_hand, tmp_path):
    job = by_hand(jobs.synthetic(compute_ms=1))
    (tmp_path / "other-token").write_text("another job's token")
    for name in ("coordinator-0", "ps-0", "ps-1"):
        job.start(name)
    stranger = job.start("worker-1", token_file=tmp_path / "other-token")
    job.wait_for(lambda: "token" in job.log(stranger), "the stranger to be turned away")
    job.start("worker-0")

    assert job.exit_status(job["coordinator-0"]) == 0
    assert job.out.check_success() == digest
    assert job.out.trainers() == {0}


def test_a_server_for_which_the_job_has_no_place_is_told_so(by_hand):
    job = by_hand(jobs.synthetic(servers=2))
    job.start("coordinator-0")
    server = job.start("ps-2")

    assert job.exit_status(server) == BAD_INPUT
    assert "--index must be below 2" in job.log(server)
