"""Bad job files and data files exit with 2, naming the cause, before any training."""

import gzip
import shutil

import numpy as np
import pytest

from e2e import reference
from e2e.harness import jobs
from e2e.harness.program import BAD_INPUT, ROOT, paceline

CLEAN = """\
apiVersion: paceline.dev/v1alpha1
kind: TrainingJob
metadata:
  name: test
spec:
  steps: 5
  batchSize: 4
  model:
    synthetic:
      tensors: [{shape: [10]}]
  optimizer:
    adam: {lr: 0.001}
"""
ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 10)}]\n" for i in range(1, 12)
)

BAD_JOBS = {
    "a misspelt field": (CLEAN.replace("batchSize", "bachSize"), ":7: spec.bachSize", "batchSize?"),
    "a wrong type": (CLEAN.replace("steps: 5", "steps: many"), ":6: spec.steps", "many"),
    "a zero size": (CLEAN.replace("batchSize: 4", "batchSize: 0"), ":7: spec.batchSize"),
    "a negative size": (CLEAN.replace("[10]", "[-10]"), ":10: spec.model.synthetic", "-10"),
    "an alias bomb": (CLEAN + ALIAS_BOMB, "aliases expand"),
    "deep nesting": (CLEAN + "x: " + "[" * 100_000, "nested"),
    "a file over the limit": (CLEAN + "#" * (1 << 20), "limit of 1048576 bytes"),
    "broken YAML": (CLEAN.replace("0.001}", "0.001"), "invalid YAML"),
    "an empty file": ("", "job.yaml"),
    "two jobs": (CLEAN + "---\n" + CLEAN, ":14: TrainingJob/test is a second job", "on line 1"),
}


@pytest.mark.parametrize("case", BAD_JOBS)
def test_a_bad_job_file_is_refused(launch, tmp_path, case):
    text, *expected = BAD_JOBS[case]
    path = tmp_path / "job.yaml"
    path.write_text(text)

    run = launch(path)
    for said in (run.expect(BAD_INPUT), paceline("validate", "-f", path, status=BAD_INPUT).stderr):
        for words in expected:
            assert words in said
    assert not run.out.path.exists()


def test_every_problem_is_reported_at_once(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text(CLEAN.replace("steps: 5", "steps: -5").replace("lr: 0.001", "rl: 0.001"))

    said = paceline("validate", "-f", path, status=BAD_INPUT).stderr

    assert f"{path}:6: spec.steps" in said
    assert f"{path}:12: spec.optimizer.adam.rl" in said


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--workers", 0], "workers"),
        (["--ps", "two"], "two"),
        (["--set", "spec.sede=1"], "seed?"),
        (["--set", "spec.seed"], "spec.seed"),
        (["--wrokers", 2], "--wrokers"),
    ],
)
def test_a_bad_flag_is_refused(launch, arguments, words):
    assert words in launch(jobs.synthetic(), *arguments).expect(BAD_INPUT)


def test_a_missing_job_file_is_named(launch, tmp_path):
    assert "absent.yaml" in launch(tmp_path / "absent.yaml").expect(BAD_INPUT)


def test_the_examples_are_valid():
    examples = list(ROOT.glob("examples/*.yaml"))
    assert examples
    for example in examples:
        paceline("validate", "-f", example)


def test_an_editors_habits_do_not_change_the_job(launch, tmp_path):
    messy = "\ufeff---\n" + CLEAN.replace("0.001", "1e-3")
    (tmp_path / "messy.yaml").write_text(messy, newline="\r\n")
    (tmp_path / "clean.yaml").write_text(CLEAN)

    runs = [launch(tmp_path / f"{name}.yaml", out=name) for name in ("messy", "clean")]
    assert runs[0].finish() == runs[1].finish()


def test_a_job_beside_its_claim_runs_as_it_does_alone(launch, tmp_path):
    claim = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: runs}\n"
    for_a_cluster = "  storage: {claimName: runs}\n  workers: {memoryBudget: 1.5Gi}\n"
    (tmp_path / "both.yaml").write_text(f"{claim}---\n{CLEAN}{for_a_cluster}")
    (tmp_path / "clean.yaml").write_text(CLEAN)

    runs = [launch(tmp_path / f"{name}.yaml", out=name) for name in ("both", "clean")]
    assert runs[0].finish() == runs[1].finish()
    assert "1.5 GiB" in paceline("plan", "-f", tmp_path / "both.yaml").stdout


def idx(*shape):
    return reference.idx_bytes(np.zeros(shape, np.uint8))


# The file, what becomes of its content, and the cause.
BAD_DATA = {
    "missing": ("t10k-images-idx3-ubyte", None, "missing"),
    "truncated": ("train-images-idx3-ubyte", lambda old: old[:-1], "truncated"),
    "truncated gzip": ("train-labels-idx1-ubyte.gz", lambda old: old[:-12], "truncated"),
    "not IDX": ("train-images-idx3-ubyte", lambda _: b"<html>Not found</html>", "magic number"),
    "too few labels": ("train-labels-idx1-ubyte.gz", lambda _: gzip.compress(idx(9)), "9 labels"),
    "other images": ("t10k-images-idx3-ubyte", lambda _: idx(40, 9, 16), "9x16"),
}


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data_is_refused(launch, images, tmp_path, case):
    name, change, cause = BAD_DATA[case]
    path = shutil.copytree(images, tmp_path / "data") / name
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()

    run = launch(jobs.mlp(path.parent))

    console = run.expect(BAD_INPUT)
    assert any(str(path) in line and cause in line for line in console.splitlines())
    assert (run.out.step(), run.out.checkpoints()) == (0, [])


def test_a_job_refused_for_its_data_runs_once_that_is_mended(launch, undisturbed, images, tmp_path):
    launch(jobs.mlp(tmp_path / "absent")).expect(BAD_INPUT)
    assert launch(jobs.mlp(images)).finish() == undisturbed(jobs.mlp(images))
