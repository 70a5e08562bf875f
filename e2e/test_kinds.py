"""One short job of each kind, which is all that `make check` runs with real processes."""

import pytest

from e2e.harness.modes import kinds
from e2e.harness.program import paceline

STEPS = 30
KINDS = kinds(steps=STEPS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_takes_every_step_once(launch, undisturbed, kind):
    spec = KINDS[kind]
    run = launch(spec)

    digest = run.finish()

    assert [line["step"] for line in run.out.ledger()] == list(range(1, STEPS + 1))
    paceline("verify", run.out.path)
    if spec.get("mode") not in ("async", "easgd"):
        assert digest == undisturbed(spec)
