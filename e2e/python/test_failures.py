"""Programs that raise, leave, disagree or want too much. None of that needs PyTorch."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from e2e.harness.process import Process
from e2e.harness.program import BAD_INPUT, FAILED
from e2e.harness.run import failure
from e2e.harness.waiting import wait_for
from e2e.python.calls import is_first, meet, publish
from paceline import arrays


def counter(size=1, optimizer=None):
    return arrays.distribute({"w": np.zeros(size, np.float32)}, optimizer or arrays.SGD(lr=1))


def count(job, steps=3, samples=4):
    for _ in job.batches(samples, 4, steps=steps):
        job.push({"w": -np.ones_like(job.weights["w"])})


def raises(where):
    def fail(here):
        if here == where:
            print("to stdout")
            print("to stderr", file=sys.stderr)
            raise ValueError(f"trouble {where} \u2713")

    fail("at the start")
    job = counter()
    for _ in job.batches(4, 4):
        fail("in the body")
        job.push({})
    job.once(lambda: fail("in a call"))
    fail("at the end")


@pytest.mark.parametrize("where", ["at the start", "in the body", "in a call", "at the end"])
def test_a_traceback_reaches_the_result_and_prints_the_log(start, where):
    run = start(raises, {"where": where}, workers=1, backoffLimit=2)

    message = failure(run)
    assert "Traceback" in message and "in fail" in message
    assert message.endswith(f"ValueError: trouble {where} \u2713")
    log = (run.out.path / "logs/trainer-0.log").read_text()
    assert "to stdout\nto stderr\nTraceback" in log


def leaves(how):
    if how == "before distribute":
        return
    job = counter()
    if how == "after a call":
        job.once(int)
    if how in ("before a loop", "after a call"):
        return
    for _ in job.batches(4, 4, steps=3):
        job.push({})
        if job.step == 3:
            if how == "by exit":
                sys.exit(0)
            if how == "abruptly":
                os._exit(0)
            break
    if how == "and goes on":
        count(job)


@pytest.mark.parametrize(
    ("how", "status", "words"),
    [
        ("before distribute", FAILED, "exited before the job was done"),
        ("before a loop", FAILED, "exited before the job was done"),
        ("after a call", FAILED, "exited before the job was done"),
        ("abruptly", FAILED, "exited before the job was done"),
        ("by exit", FAILED, "give the loop steps="),
        ("by break", FAILED, "give the loop steps="),
        ("and goes on", BAD_INPUT, "give the loop steps="),
    ],
)
def test_leaving_early_is_no_success(start, how, status, words):
    assert words in failure(start(leaves, {"how": how}, workers=1, backoffLimit=1), status)


def one_leaves(chief, late):
    """One trainer exits between two loops, before or after the other has begun the second."""
    job = counter()
    meet(2)
    count(job)
    meet(2, "between")
    if job.is_chief == chief and is_first("leaves"):
        if late:
            wait_for(Path("began").exists, "the second loop")
        publish("left", str(os.getpid()))
        return
    if not late:
        Process.of(int(wait_for(Path("left").read_text, "the other trainer to leave"))).wait()
    for _ in job.batches(4, 4, steps=3):
        Path("began").touch()
        job.push({"w": [-1]})


# The chief cannot leave late: once a script has asked who that is, the next loop waits for it.
@pytest.mark.parametrize(
    ("chief", "late"),
    [(False, False), (False, True), (True, False)],
    ids=["other-early", "other-late", "chief-early"],
)
def test_one_trainer_that_leaves_between_loops_does_not_cut_the_job_short(start, chief, late):
    run = start(one_leaves, {"chief": chief, "late": late})
    run.finish()

    assert run.out.result()["step"] == load_file(run.out.model)["w"] == 6


def differs(what):
    odd = is_first("odd")
    optimizer = arrays.SGD(lr=0.25 if odd and what == "first rate" else 0.5)
    job = counter(2 if odd and what == "model" else 1, optimizer)
    meet(2)
    if odd and what == "stages":
        job.once(int)
    steps = 10**6 + (odd and what == "steps")
    for _ in job.batches(5 if odd and what == "data" else 4, 4, steps=steps):
        if odd and what == "later rate" and job.step > 3:
            optimizer.lr = 0.25
        job.push({})


@pytest.mark.parametrize(
    ("what", "words"),
    [
        ("model", ["[1]", "[2]"]),
        ("data", ["4 samples", "5 samples"]),
        ("steps", ["1000000 steps", "1000001 steps"]),
        ("stages", ["a loop", "once"]),
        ("first rate", ["0.25", "0.5"]),
        ("later rate", ["0.25", "0.5"]),
    ],
)
def test_trainers_that_differ_fail_the_job_with_both_values(start, what, words):
    run = start(differs, {"what": what})

    assert run.wait() in (FAILED, BAD_INPUT)
    message = run.out.result()["message"]
    assert all(word in message for word in words), message


def oversteps(how):
    optimizer = arrays.SGD(lr=1)
    job = counter(optimizer=optimizer)
    for _ in job.batches(4, 4, steps=2):
        if how == "carry":
            job.carry["much"] = bytes(16 << 20)
        if how == "rate":
            optimizer.lr /= 2  # As a scheduler would that the job was not given.
        if how != "no push":
            job.push({})
    if how == "result":
        job.once(lambda: bytes(1 << 20))
    if how == "results":
        for _ in range(17):
            job.once(lambda: bytes(10**6))


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("carry", "16777216"),
        ("result", "1048576"),
        ("results", "16777216"),
        ("rate", "0.25"),
        ("no push", "job.weight(0)"),
    ],
)
def test_what_is_too_much_or_too_little(start, how, words):
    run = start(oversteps, {"how": how}, workers=1)

    assert run.wait() in (FAILED, BAD_INPUT)
    assert words in run.out.result()["message"]


def counts():
    count(counter())


@pytest.mark.parametrize("field", ["steps", "epochs", "batchSize"])
def test_only_the_program_sets_the_jobs_length(start, field):
    assert field in start(counts, **{field: 4}).expect(BAD_INPUT)
