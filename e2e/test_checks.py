"""A job finds a machine that miscomputes, and ends with the weights of a run without it."""

import json
import math
import os
import re
import signal
import struct
import time
from pathlib import Path

import pytest

from e2e.harness import jobs, program, scripted
from e2e.harness.run import Run, failure

STEPS = 620
ONSET = 500
FIELDS = {
    "workers": 4,
    "servers": 0,
    "microBatches": 4,
    "checkpoint": {"everySteps": 40, "keep": 1},
}
MARK = struct.pack("f", 0.123456)


def descends(trainer, steps, onset=math.inf, flaw="", culprit=1):
    """The momentum of `mark` stays as the first step has made it, so it can be found in memory."""
    import struct

    def flipped(value):
        return struct.unpack(
            "f", struct.pack("I", int.from_bytes(struct.pack("f", value), "little") ^ 1)
        )[0]

    initial = {"w": [1.0, -2.0, 3.0, 0.5], "mark": [0.0] * 32}
    groups = [{"algorithm": "adam", "lr": 0.01, "beta1": 0.9, "beta2": 0.99, "eps": 1e-8}]
    groups += [{"lr": 1e-4, "momentum": 1.0}]
    for task in trainer.train(initial, steps=steps, groups=groups, batch_size=8, data_size=999):
        time.sleep(0.002)
        gradient = [w - math.sin(task.samples[0] + i) for i, w in enumerate(task.weights["w"])]
        if trainer.index == culprit and task.step >= onset:
            if flaw == "flips":
                gradient = list(map(flipped, gradient))
            elif flaw in ("inf", "1e9") and not Path("spiked").exists():
                Path("spiked").touch()
                gradient[0] = float(flaw)
        while flaw == "waits" and task.step == onset and not Path("go").exists():
            time.sleep(0.01)
        task.gradient = {"w": gradient, "mark": [0.123456 if task.step == 1 else 0.0] * 32}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """The digest of a run with one worker, no fault and no check."""
    folder = tmp_path_factory.mktemp("sound")
    command = scripted.command(descends, folder, steps=STEPS)
    spec = scripted.spec(command, **FIELDS | {"workers": 1}, check={"fraction": 0})
    with Run(spec, folder / "out") as run:
        digest = run.finish()
        assert run.out.result()["checkedMicroBatches"] == 0
        return digest


def quarantined(run):
    return [each["worker"] for each in run.out.result()["quarantines"]]


@pytest.mark.parametrize("servers", [0, 2])
def test_a_worker_that_begins_to_flip_a_bit_is_named_and_undone(launch_script, sound, servers):
    arguments = {"steps": STEPS, "onset": ONSET, "flaw": "flips"}
    run = launch_script(descends, arguments, **FIELDS | {"servers": servers})
    assert run.finish() == sound

    (mismatch,) = run.out.events("mismatch")
    assert "differs in the gradient of w" in mismatch["text"]
    assert [event["process"] for event in run.out.events("quarantined")] == ["worker-1"]
    assert quarantined(run) == [1]
    assert "worker-1" in run.console()
    assert run.out.result()["repeatable"]
    assert run.out.checkpoints() == [STEPS]

    checks = json.loads(program.paceline("verify", run.out.path, "--json").stdout)["checks"]
    assert checks["microBatches"] == run.out.result()["checkedMicroBatches"] > 0
    assert (checks["mismatches"], checks["lastWholeStep"]) == (1, STEPS)
    assert "worker-1 is quarantined" in program.paceline("verify", run.out.path).stdout


def flip_in_memory(process, pattern):
    """Flips a bit wherever the process has that pattern, and returns how often."""
    flips = 0
    maps = Path(f"/proc/{process.pid}/maps").read_text()
    with Path(f"/proc/{process.pid}/mem").open("r+b", buffering=0) as memory:
        for bounds in re.findall(r"^(\w+)-(\w+) rw-", maps, re.MULTILINE):
            begin, end = (int(each, 16) for each in bounds)
            found = os.pread(memory.fileno(), end - begin, begin).find(pattern)
            if found >= 0:
                flips += os.pwrite(memory.fileno(), bytes([pattern[0] ^ 1]), begin + found)
    return flips


def test_a_bit_flipped_in_a_holders_optimizer_state_is_named_and_undone(
    launch_script, sound, tmp_path
):
    run = launch_script(descends, {"steps": STEPS, "onset": ONSET, "flaw": "waits"}, **FIELDS)
    run.wait_for(lambda: run.status("worker-2")["step"] == ONSET - 1, "the pause")
    assert flip_in_memory(run["worker-2"].process, MARK * 32) > 0
    (tmp_path / "go").touch()

    assert run.finish() == sound
    assert "holders differ" in run.out.events("mismatch")[0]["text"]
    assert quarantined(run) == [2]


@pytest.mark.parametrize("flaw", ["inf", "1e9"])
def test_a_spike_that_does_not_come_again_is_neither_committed_nor_skipped(
    launch_script, sound, flaw
):
    run = launch_script(descends, {"steps": STEPS, "onset": 150, "flaw": flaw}, **FIELDS)
    assert run.finish() == sound
    assert run.out.result()["skippedSteps"] == 0
    assert "the excess is from worker-1" in run.out.events("mismatch")[0]["text"]


def test_a_worker_that_is_wrong_from_its_start_is_quarantined_and_shows_in_the_metrics(
    launch_script,
):
    run = launch_script(descends, {"steps": jobs.ENDLESS, "onset": 0, "flaw": "flips"}, **FIELDS)
    coordinator = run["coordinator-0"]
    run.wait_for(lambda: coordinator.metric("paceline_quarantined_workers") == 1, "a quarantine")
    assert coordinator.metric("paceline_mismatches_total") >= 1
    run.wait_for_stall("quarantined", "worker-1")

    # It outlasts both the worker and the coordinator.
    run.wait_for_replacement(run.signal("worker-1", signal.SIGKILL))
    run.wait_for_replacement(run.signal("coordinator-0", signal.SIGKILL))
    run.wait_for_stall("quarantined", "worker-1")
    since = time.time()
    run.wait_for_trainers([0, 2, 3], since)
    assert 1 not in run.out.trainers(since)
    coordinator = run["coordinator-0"]
    run.wait_for(lambda: coordinator.metric("paceline_checked_micro_batches_total") > 0, "a check")


def slips_for_a_while(trainer, steps):
    """One process goes wrong at step 100, and so a fresh one in its place is right."""
    is_first = not Path(f"started-{trainer.index}").exists()
    Path(f"started-{trainer.index}").touch()
    for task in trainer.train({"w": [1.0]}, steps=steps, lr=0.01, batch_size=8, data_size=99):
        while task.step == 2 and len(list(Path().glob("started-*"))) < 2:
            time.sleep(0.01)
        time.sleep(0.01)
        slip = 1e-3 if is_first and trainer.index == 1 and task.step >= 100 else 0
        task.gradient = {"w": [task.weights["w"][0] - math.sin(task.samples[0]) + slip]}


def test_between_two_workers_a_fresh_trainer_decides(launch_script, launch, tmp_path):
    run = launch_script(slips_for_a_while, {"steps": 130}, servers=0, check={"fraction": 0.1})
    digest = run.finish()
    assert (run.out.result()["mismatches"], quarantined(run)) == (1, [])

    again = scripted.spec(scripted.command(slips_for_a_while, tmp_path, steps=130), servers=0)
    assert launch(again, out="again").finish() == digest


def counts(trainer):
    for count, task in enumerate(trainer.train({"w": [1.0]}, steps=50, lr=0.01)):
        task.gradient = {"w": [count]}


@pytest.mark.parametrize("mode", ["sync", "diloco"])
def test_one_trainer_is_checked_against_itself(launch_script, mode):
    run = launch_script(counts, workers=1, servers=1, mode=mode)
    assert "depends on what a trainer has computed before" in failure(run, program.BAD_INPUT)
    assert run.out.step() == 0
    assert quarantined(run) == []


def test_the_fraction_is_what_is_checked(launch):
    run = launch(jobs.synthetic(steps=400, compute_ms=0, check={"fraction": 0.1}))
    run.finish()
    whole = [line["step"] for line in run.out.ledger() if line.get("check", {}).get("whole")]
    assert {1, 2, 3, 400} <= set(whole)
    assert {(step - 1) // 10 for step in whole} == set(range(40))
    assert len(whole) <= 44 + 2  # A trainer's first step may be whole too.


@pytest.mark.parametrize("fraction", [-0.1, 1.5, "half"])
def test_a_fraction_that_is_none_is_refused(launch, fraction):
    console = launch(jobs.synthetic(check={"fraction": fraction})).expect(program.BAD_INPUT)
    assert "check.fraction" in console


@pytest.mark.soak
@pytest.mark.parametrize("strategy", ["ps", "allreduce", "hybrid"])
def test_sound_workers_raise_no_alarm(launch, strategy):
    fields = {"servers": 0} if strategy == "allreduce" else {}
    spec = jobs.with_tables(
        strategy,
        workers=3,
        steps=5000,
        microBatches=8,
        batchSize=16,
        compute_ms=0,
        check={"fraction": 1},
        **fields,
    )
    run = launch(spec | {"checkpoint": {"everySteps": 500}})
    run.patience = 600
    for step, victim in enumerate(["worker-0", "coordinator-0", "worker-2"], start=1):
        run.wait_for_step(1000 * step)
        run.signal(victim, signal.SIGKILL)
    run.finish()
    result = run.out.result()
    assert (result["checkedMicroBatches"], result["mismatches"]) == (40_000, 0)
