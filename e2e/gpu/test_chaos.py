"""Uneven shares, early all-reduces, running ahead and random faults, all at once."""

import random
import signal
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places, queueing  # noqa: E402
from e2e.harness.copies import wait_for_all_copies  # noqa: E402

FIELDS = {"microBatches": 7, "backoffLimit": 50, "check": {"fraction": 0.05}}


def make(place):
    device = places.settle(place)
    torch.manual_seed(0)
    layers = (nn.Linear(8, 768), nn.Linear(768, 768), nn.BatchNorm1d(768), nn.Dropout(0.1))
    model = nn.Sequential(*layers, nn.Linear(768, 768), nn.Linear(768, 4)).to(device)
    data = torch.utils.data.TensorDataset(torch.randn(420, 8), torch.randint(4, (420,)))
    return device, model, torch.optim.Adam(model.parameters()), data


def one_loop(place, last_step=0):
    device, model, optimizer, data = make(place)
    job = paceline.distribute(model, optimizer, clip_grad_norm=1)
    while not job.once(lambda: 0 < last_step <= job.step or Path("stop").exists()):
        for x, y in job.batches(data, 42, steps=25, shuffle=True):
            queueing.keep_busy(place, 0.01)
            logits = model(x.to(device, non_blocking=True))
            F.cross_entropy(logits, y.to(device, non_blocking=True), ignore_index=0).backward()
            optimizer.step()


def two_loops(place, last_step=0):
    device, model, optimizer, data = make(place)
    job = paceline.distribute(model, optimizer)
    for step in job.steps(data, 42, steps=10**6, shuffle=True):
        for x, y in step:
            F.cross_entropy(model(x.to(device)), y.to(device), ignore_index=0).backward()
            job.log(stops=Path("stop").exists())
        optimizer.step()
        optimizer.zero_grad()
        if step.number == last_step or step.logged["stops"]:
            break


@pytest.mark.soak
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("train", "steps_apart"), [(one_loop, 20), (two_loops, 8)])
def test_they_change_no_bit(start_in, keep, tmp_path, train, steps_apart):
    draw = random.Random(0)
    run = keep(start_in(tmp_path, train, workers=3, **FIELDS))
    run.wait_for_step(1)
    for _ in range(6):
        wait_for_all_copies(run)
        run.wait_for_step(run.out.step() + steps_apart + draw.randrange(8))
        victim = f"{draw.choice(['worker', 'trainer'])}-{draw.randrange(3)}"
        number = draw.choice([signal.SIGKILL, signal.SIGSTOP])
        struck = run.signal(victim, number)
        if (train, number) == (one_loop, signal.SIGSTOP):  # Only a replica is soon replaced.
            run.wait_for_step(run.out.step() + 3)
            run.signal(victim, signal.SIGCONT)
        else:
            run.wait_for_replacement(struck)
    (tmp_path / "stop").touch()
    digest, result = run.finish(), run.out.result()

    (tmp_path / "calm").mkdir()
    calm = keep(start_in(tmp_path / "calm", train, {"last_step": result["step"]}, **FIELDS))
    calm.patience = 300
    assert (digest, result["rollbacks"]) == (calm.finish(), 0)
