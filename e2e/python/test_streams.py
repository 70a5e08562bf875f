"""Jobs over streams use each sample once an epoch, in one order, whatever happens to them."""

import random
import signal

import pytest

torch = pytest.importorskip("torch")

from e2e.harness import program  # noqa: E402
from e2e.harness.run import failure  # noqa: E402
from e2e.python.programs import streamed  # noqa: E402

FIELDS = {"servers": 0, "microBatches": 4, "checkpoint": {"everySteps": 10}}
SHUFFLED = {"shuffle": True, "shuffle_buffer": 256}


def write_shards(folder, most):
    draw = random.Random(0)
    return streamed.write_shards(folder, [draw.randrange(most // 2, most) for _ in range(64)])


def calm_run(start, folder, arguments, samples):
    """Returns its digest and its order."""
    run = start(streamed.train, arguments, out="calm", workers=1, **FIELDS)
    run.patience = 300  # The longest has thousands of steps.
    digest, epochs = run.finish(), streamed.used(folder)
    assert [sorted(each) for each in epochs] == [list(range(samples))] * len(epochs)
    (folder / "used.json").unlink()
    (folder / "opened").unlink(missing_ok=True)
    return digest, epochs


@pytest.mark.parametrize(
    "kind", ["shards", pytest.param("hugging face", marks=pytest.mark.integration)]
)
def test_shards_are_read_about_once_and_a_damaged_one_is_named(start, tmp_path, kind):
    arguments = {"kind": kind, "loops": [{"epochs": 1}], **SHUFFLED}
    digest, order = calm_run(start, tmp_path, arguments, write_shards(tmp_path, 60))

    shared = start(streamed.train, arguments | {"trainers": 4}, out="shared", workers=3, **FIELDS)
    assert (shared.finish(), streamed.used(tmp_path)) == (digest, order)
    assert streamed.share_read(tmp_path) < 1.2
    assert shared.out.result()["mismatches"] == 0
    program.paceline("verify", shared.out.path)

    last = f'{{"id": {order[0][-1]}}}'
    path = next(each for each in streamed.files(tmp_path) if last in each.read_text())
    whole = path.read_text()
    path.write_text(whole[:-5])
    broken = start(streamed.train, arguments, workers=1, backoffLimit=0, **FIELDS)
    assert f"shard data/{path.name} cannot be read" in failure(broken, program.FAILED)

    path.write_text(whole)
    (tmp_path / "opened").unlink()
    assert start(streamed.train, arguments, workers=1, **FIELDS).finish() == digest
    assert streamed.share_read(tmp_path) < 0.5


@pytest.mark.parametrize(
    ("arguments", "samples"),
    [
        ({"kind": "shards", "num_workers": 1, **SHUFFLED}, None),
        ({"kind": "plain", "loops": [{"steps": 7}, {"steps": 13}, {"epochs": 2}]}, 150),
    ],
    ids=["shards", "plain"],
)
def test_the_same_bits_when_one_trainer_dies_and_then_all(start, tmp_path, arguments, samples):
    expected = calm_run(start, tmp_path, arguments, samples or write_shards(tmp_path, 30))
    faults = {"trainers": 3, "kill": [(5, 1), (27, 2)]}
    run = start(streamed.train, arguments | faults, workers=2, **FIELDS)
    assert (run.finish(), streamed.used(tmp_path)) == expected
    assert (tmp_path / "died-27-0").exists()


@pytest.mark.parametrize(
    ("kind", "words"),
    [("unseeded", "in the data of samples"), ("unseeded shards", "is read a second time")],
)
def test_a_stream_that_differs_on_a_second_reading_is_caught(start, kind, words):
    # With stateCopies, the first step waits for both workers.
    run = start(streamed.train, {"kind": kind, "trainers": 2}, workers=2, stateCopies=1, **FIELDS)
    assert words in failure(run, program.BAD_INPUT)
    assert run.out.step() == 0


@pytest.mark.soak
def test_a_job_does_not_resume_without_one_of_its_shards(start, tmp_path):
    write_shards(tmp_path, 60)
    arguments = {"kind": "shards", "pause": 0.01, **SHUFFLED}
    run = start(streamed.train, arguments, workers=1, **FIELDS)
    run.wait_for_step(20)
    assert run.status()["steps"] == 0
    run.interrupt()

    (tmp_path / "data/part-017.jsonl").unlink()
    run = start(streamed.train, arguments, workers=1, **FIELDS)
    assert "is part-017.jsonl, but this trainer" in failure(run, program.BAD_INPUT)


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_the_same_bits_through_scaling_twenty_kills_and_a_resume(start, tmp_path):
    arguments = {"kind": "shards", **SHUFFLED}
    expected = calm_run(start, tmp_path, arguments, write_shards(tmp_path, 600))

    draw, fields = random.Random(1), FIELDS | {"backoffLimit": 100}
    arguments |= {"pause": 0.03}
    run = start(streamed.train, arguments, workers=2, **fields)
    for workers, kills in ((2, 6), (5, 10), (1, 4)):
        run.wait_for_step(1)
        program.paceline("scale", run.out.path, "--workers", workers)
        run.wait_for(lambda n=workers: run.status()["groupWorkers"] == n, f"{workers} workers")
        for _ in range(kills):
            run.wait_for_step(run.out.step() + 40)
            victim = draw.choice([*(f"worker-{n}" for n in range(workers)), "coordinator-0"])
            run.wait_for_replacement(run.signal(victim, signal.SIGKILL))
    run.wait_for_step(run.out.step() + 40)
    run.interrupt()
    run = start(streamed.train, arguments, workers=3, **fields)
    run.patience = 300
    assert (run.finish(), streamed.used(tmp_path)) == expected
