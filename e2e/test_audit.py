"""`paceline verify` passes what really ran, whatever died, and `diff` finds where runs part.

core/audit has a test for each rule. These show that the rules are those of real jobs.
"""

import json
import math
import os
import re
import shutil
import sys
import time
from pathlib import Path
from signal import SIGKILL

import numpy as np
import pytest
from safetensors.numpy import load_file

from e2e.harness import jobs, scripted
from e2e.harness.output import Output
from e2e.harness.program import BAD_INPUT, FAILED, LIBRARY, ROOT, SUCCEEDED, paceline
from e2e.harness.run import Run, failure

MODES = {
    "sync": {},
    "async": {"mode": "async", "async": {"maxStaleness": 3}},
    "easgd": {"mode": "easgd", "easgd": {"period": 3}},
    "diloco": {"mode": "diloco", "diloco": {"period": 3}},
}


def verify(out, status=SUCCEEDED):
    return json.loads(paceline("verify", out.path, "--json", status=status).stdout)


def fault(out):
    (line,) = paceline("verify", out.path, status=FAILED).stdout.splitlines()
    assert line == "Fault: " + verify(out, FAILED)["fault"]
    return line


def diff(first, second, status=FAILED):
    return json.loads(paceline("diff", first.path, second.path, "--json", status=status).stdout)


def finished(spec, folder):
    with Run(spec, folder / "out") as run:
        run.finish()
        return run.out


@pytest.mark.parametrize("kind", ["hybrid", "allreduce", "async", "easgd", "diloco"])
def test_a_run_full_of_faults_passes_while_running_stopped_and_finished(launch, kind):
    def spec(compute_ms):
        fields = {"steps": 400, "compute_ms": compute_ms, "checkpoint": {"everySteps": 4}}
        if kind in MODES:
            return jobs.synthetic(**fields, **MODES[kind])
        return jobs.with_tables(kind, **fields)

    run = launch(spec(compute_ms=150 if kind in ("async", "easgd") else 40))  # 30 s, if left alone.
    run.wait_for_step(5)
    for victim in ["worker-0", "coordinator-0", *(["ps-1"] if kind != "allreduce" else [])]:
        old = run.signal(victim, SIGKILL)
        since = time.time()

        def has_recovered(old=old, since=since):
            assert verify(run.out)["state"] == "Unfinished"
            return run[old.name].process != old.process and run.out.trainers(since)

        run.wait_for(has_recovered, f"a step after the death of {victim}")
    run.interrupt()
    stopped = verify(run.out)
    assert (stopped["steps"], stopped["weightsDigest"]) == (run.out.step(), None)

    digest = launch(spec(compute_ms=0)).finish()
    audit, ledger = verify(run.out), run.out.ledger()
    assert (audit["state"], audit["weightsDigest"]) == ("Succeeded", digest)
    assert (audit["steps"], audit["checkpoints"]) == (len(ledger), run.out.checkpoints())
    assert audit["contributions"] == sum(len(line["contributions"]) for line in ledger)
    assert audit["samples"]["counted"] == sum(line["samples"] for line in ledger)


PROGRAM = """
import os, signal
import numpy as np
from paceline import arrays

job = arrays.distribute({"w": np.zeros(3, np.float32)}, arrays.SGD(lr=0.1))

def train(samples, batch_size, **options):
    for indices in job.batches(samples, batch_size, shuffle=True, **options):
        if job.step >= 8 and not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        job.push({"w": job.weights["w"] - indices.mean()})

train(25, 6, epochs=2)  # Each epoch ends with a batch of 1.
job.once(lambda: 1)
train(23, 5, epochs=3, drop_last=True)  # Each leaves out 3.
train(25, 6, steps=2)
train(25, 6, steps=4)  # It finishes that epoch, and leaves 19 of the next.
"""


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """The directory of the program's run in a mode. Each is run once."""
    outs = {}

    def staged(mode):
        if mode not in outs:
            folder = tmp_path_factory.mktemp(mode)
            (folder / "program.py").write_text(PROGRAM)
            variables = [f"PYTHONPATH={ROOT / 'python'}", f"PACELINE_LIBRARY={LIBRARY}"]
            command = ["env", "-C", str(folder), *variables, sys.executable, "program.py"]
            spec = scripted.spec(command, checkpoint={"everySteps": 5, "keep": 2}, **MODES[mode])
            if mode in ("async", "easgd"):
                del spec["microBatches"]
            outs[mode] = finished(spec, folder)
            assert (folder / "died").exists()
        return outs[mode]

    return staged


@pytest.fixture
def copy(staged, tmp_path):
    return lambda mode="sync": Output(shutil.copytree(staged(mode).path, tmp_path / "copy"))


@pytest.mark.parametrize("mode", MODES)
def test_a_programs_samples_are_counted_in_a_copy_of_its_directory(copy, mode):
    audit = verify(copy(mode))
    assert (audit["mode"], audit["wholeEpochs"], audit["unfinishedEpochs"]) == (mode, 6, 1)
    counted = 2 * 25 + 3 * 20 + 25 + 6
    others = {"skipped": 0, "dropped": 9, "unused": 19, "uncounted": 0}
    assert audit["samples"] == {"counted": counted} | others


def test_the_summary_is_the_manuals(staged):
    out = staged("sync")
    *lines, model = paceline("verify", out.path).stdout.splitlines()
    # When a trainer starts decides how many are checked for its sake.
    lines = [re.sub(r"(?<=Computed twice )\d+", "13", line) for line in lines]
    assert "\n".join(lines) in (ROOT / "docs/auditing.md").read_text()
    assert model.endswith(out.result()["weightsDigest"])


def test_a_failed_run_passes_with_its_skipped_steps(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=9, data_size=10):
            while task.step == 5 and Path("out/steps.jsonl").read_text().count("\n") < 4:
                time.sleep(0.01)
            assert task.step < 5
            task.gradient = {"w": [math.nan if task.step == 3 else 1]}

    run = launch_script(script, backoffLimit=0)
    failure(run)
    audit = verify(run.out)
    assert (audit["state"], audit["steps"], audit["skippedSteps"]) == ("Failed", 4, 1)
    assert audit["samples"]["skipped"] == 2  # The third batch is the short one.


def pieces(ledger, step):
    return ledger[step - 1]["contributions"]


FORGERIES = [
    ("sync", lambda x: pieces(x, 7).pop(), ":7: step 7: micro-batch 1 is missing"),
    ("sync", lambda x: pieces(x, 7).append(pieces(x, 7)[0]), ":7: step 7: micro-batch 0 is repeat"),
    ("sync", lambda x: pieces(x, 7)[1].update(weightsStep=5), ":7: step 7: micro-batch 1 is stale"),
    ("sync", lambda x: x.pop(6), ":7: step 7 is missing"),
    ("sync", lambda x: x.insert(7, x[6]), ":8: step 7 is repeated"),
    ("sync", lambda x: x.pop(), ":28: step 28 is missing"),
    ("sync", lambda x: x[4].update(samples=6), ":5: step 5: expected 1 samples, found 6"),
    ("diloco", lambda x: pieces(x, 2).pop(0), ":2: step 2: micro-batch 0 is missing"),
    ("diloco", lambda x: pieces(x, 3)[0].update(weightsStep=1), "step 3: micro-batch 0 is stale"),
    ("async", lambda x: pieces(x, 9)[0].update(weightsStep=4, staleness=4), "at most 3 steps old"),
    ("async", lambda x: pieces(x, 9)[0].update(batch=pieces(x, 2)[0]["batch"]), "is repeated"),
    ("easgd", lambda x: pieces(x, 9).clear(), ":9: step 9: micro-batch 0 is missing"),
    ("easgd", lambda x: pieces(x, 9)[0].update(batch=pieces(x, 2)[0]["batch"]), "is repeated"),
]


@pytest.mark.parametrize(("mode", "forge", "words"), FORGERIES)
def test_a_forged_ledger_fails(copy, mode, forge, words):
    out = copy(mode)
    ledger = out.ledger()
    forge(ledger)
    (out.path / "steps.jsonl").write_text("".join(json.dumps(line) + "\n" for line in ledger))
    assert words in fault(out)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def make_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "flipped": flip_a_bit,
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "garbage": lambda path: path.write_bytes(np.random.default_rng(0).bytes(5000)),
    "swollen": lambda path: os.truncate(path, 1 << 40),
    "pipe": make_a_pipe,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "name", ["job", "steps.jsonl", "result.json", "model.safetensors", "manifest", "arrays.bin"]
)
def test_a_damaged_file_is_named(copy, name, damage):
    out = copy()
    path = min(out.path.rglob(name))
    DAMAGE[damage](path)
    words = fault(out)
    path.unlink()
    assert str(path) in words


def test_what_is_no_run_is_bad_input(staged, copy, tmp_path):
    good, damaged = staged("sync").path, copy().path
    (damaged / "steps.jsonl").write_text("?\n")
    for path in (tmp_path, tmp_path / "nothing", good / "job"):
        assert str(path) in paceline("verify", path, status=BAD_INPUT).stderr
        assert str(path) in paceline("diff", good, path, status=BAD_INPUT).stderr
    assert f"{damaged}/steps.jsonl:1" in paceline("diff", damaged, good, status=BAD_INPUT).stderr
    assert paceline("verify", "a\nb\x1b[2J", status=BAD_INPUT).stderr.count(r"a\x0ab\x1b[2J") == 1


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Runs a short job with tables."""

    def plain(strategy, **fields):
        spec = jobs.with_tables(strategy, steps=8, compute_ms=0, **fields)
        return finished(spec, tmp_path_factory.mktemp("plain"))

    return plain


@pytest.fixture(scope="module")
def original(plain):
    return plain("ps")


def test_runs_on_other_processes_are_the_same(original, plain):
    found = diff(original, plain("allreduce", workers=3), SUCCEEDED)
    assert (found["firstDifference"], found["weights"]["differing"], found["spec"]) == (
        None,
        [],
        {},
    )


def test_diff_finds_what_numpy_finds_in_models_and_in_checkpoints(original, plain):
    other = plain("ps", optimizer={"adam": {"lr": 0.02}, "clipGradNorm": 50})
    found = diff(original, other)
    first, second = original.ledger()[1], other.ledger()[1]
    assert found["firstDifference"] == {"step": 2} | {
        field: [first[field], second[field]] for field in ("loss", "gradNorm")
    }
    assert found["spec"] == {"spec.optimizer.adam.lr": [0.01, 0.02]}

    a, b = load_file(original.model), load_file(other.model)
    expected = {
        name: (np.count_nonzero(a[name] != b[name]), np.abs(a[name].astype(float) - b[name]).max())
        for name in a
        if (a[name] != b[name]).any()
    }
    differing = found["weights"]["differing"]
    assert {each["name"]: (each["differing"], each["largest"]) for each in differing} == expected

    (other.path / "result.json").unlink()
    assert diff(original, other)["weights"] == found["weights"] | {"checkpoint": 8}


def test_diff_compares_runs_of_other_modes_and_lengths(staged):
    found = diff(staged("sync"), staged("diloco"))
    assert found["steps"] == [28, 11]
    assert found["spec"]["spec.mode"] == ["sync", "diloco"]
