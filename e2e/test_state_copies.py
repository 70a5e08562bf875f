"""With two copies of each chunk's state, one death at a time loses no step and changes no bit."""

from signal import SIGKILL, SIGSTOP

import pytest

from e2e.harness import jobs, program
from e2e.harness.copies import kill_and_recover, wait_for_all_copies

SHAPES = [(300, 100), (33,), (13001,), (64, 64)]


def spec(strategy, **fields):
    tables = {"tables": jobs.TABLES} if strategy != "allreduce" else {}
    size = {"workers": 4, "servers": 3, "shapes": SHAPES, "model": tables, "compute_ms": 10}
    return jobs.synthetic(strategy=strategy, stateCopies=2, steps=800, **size) | fields


@pytest.mark.parametrize(
    ("strategy", "transport", "victims"),
    [
        ("allreduce", "auto", ["worker-0", "worker-2"]),
        ("allreduce", "tcp", ["worker-3", "worker-1"]),
        ("ps", "auto", ["ps-0", "ps-2"]),
        ("hybrid", "tcp", ["ps-1", "worker-0"]),
    ],
)
def test_a_death_costs_no_rollback(launch, undisturbed, strategy, transport, victims):
    job = spec(strategy, transport=transport, checkpoint={"everySteps": jobs.ENDLESS})
    run = launch(job)
    run.wait_for_step(5)
    for victim in victims:
        kill_and_recover(run, victim)

    assert run.finish() == undisturbed(job | {"stateCopies": 1})
    assert run.out.result()["rollbacks"] == 0


@pytest.mark.parametrize(("strategy", "role"), [("allreduce", "worker"), ("ps", "ps")])
def test_losing_every_copy_is_a_rollback_that_says_so(launch, undisturbed, strategy, role):
    job = spec(strategy, checkpoint={"everySteps": jobs.ENDLESS})
    run = launch(job)
    run.wait_for_step(5)
    wait_for_all_copies(run)
    victims = [f"{role}-{index}" for index in range(3)]
    for number in (SIGSTOP, SIGKILL):
        for victim in victims:
            run.signal(victim, number)

    assert run.finish() == undisturbed(job | {"stateCopies": 1})
    assert run.out.result()["rollbacks"] == 1
    [event] = run.out.events("rolled_back")
    assert "copy" in event["text"]


def test_copies_and_sizes_may_change_at_a_resume(launch, undisturbed):
    first = launch(spec("allreduce"))
    first.wait_for_step(20)
    first.interrupt()
    second = launch(spec("allreduce", stateCopies=1, workers={"replicas": 3}))

    assert second.finish() == undisturbed(spec("allreduce", stateCopies=1))


def test_a_mode_that_cannot_keep_copies_alike_refuses_them(launch):
    console = launch(spec("ps", mode="async", microBatches=1)).expect(program.BAD_INPUT)

    assert "spec.stateCopies" in console
