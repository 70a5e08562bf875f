"""Trainers on devices share out their optimizer's state."""

import pytest

torch = pytest.importorskip("torch")

from e2e.gpu import places  # noqa: E402
from e2e.harness.copies import kill_and_recover  # noqa: E402
from e2e.python.programs import meddling  # noqa: E402

FIELDS = {"microBatches": 4, "checkpoint": {"everySteps": 7}}


def meddle(place, **arguments):
    meddling.as_a_job("stock", device=places.settle(place), **arguments)


def test_a_death_costs_no_rollback_and_changes_no_bit(start_in, keep, tmp_path):
    run = keep(start_in(tmp_path, meddle, workers=3, stateCopies=2, **FIELDS))
    run.wait_for_step(5)
    kill_and_recover(run, "worker-1")
    (tmp_path / "stop").touch()
    digest, result = run.finish(), run.out.result()

    (tmp_path / "calm").mkdir()
    calm = keep(start_in(tmp_path / "calm", meddle, {"last_step": result["step"]}, **FIELDS))
    assert (digest, result["rollbacks"]) == (calm.finish(), 0)
