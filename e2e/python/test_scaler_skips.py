"""A GradScaler may skip steps while it finds its scale, but it has to find one."""

import pytest

from e2e.harness.modes import mode
from e2e.harness.run import failure

KINDS = {
    "sync": {"servers": 0},
    "async": mode("gradient"),
    "diloco": mode("diloco", period=4),
}


def trains(steps, scale, nan_from=None):
    import torch

    import paceline

    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-12)
    scaler = torch.amp.GradScaler("cpu", init_scale=scale)
    job = paceline.distribute(model, optimizer, scaler=scaler)
    for x in job.batches(torch.ones(4, 1), 4, steps=steps):
        factor = float("nan") if nan_from and job.step >= nan_from else 2.0**20
        scaler.scale(model(x).mean() * factor).backward()
        scaler.step(optimizer)
        scaler.update()


@pytest.mark.parametrize("kind", KINDS)
def test_a_scaler_that_finds_its_scale_fails_no_job(torch, start, kind):
    """Gradients overflow until the scale is below 2^108."""
    arguments = {"steps": 28, "scale": 2.0**127}
    run = start(trains, arguments, workers=1, microBatches=1, maxSkippedSteps=3, **KINDS[kind])
    run.finish()

    assert run.out.result()["skippedSteps"] == (5 if kind == "diloco" else 20)
    assert "loss scale" in run.console()


@pytest.mark.parametrize(
    ("steps", "words"), [(12, "8 of the job's 12 steps"), (10**6, "maxSkippedSteps (50)")]
)
def test_a_scaler_that_never_does_fails_it(torch, start, steps, words):
    message = failure(start(trains, {"steps": steps, "scale": 65536, "nan_from": 5}, workers=1))

    assert words in message
    assert "step 5," in message
