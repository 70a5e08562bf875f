"""The all-reduce runs during the backward pass, which changes no bit and survives a death."""

import os
import signal
import time
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places  # noqa: E402
from e2e.python import calls  # noqa: E402

WIDTH, LAYERS, MOST_STEPS = 1024, 7, 300


def is_mostly_summed(mean):
    """A rank gives up if the step was not dealt as forecast, which is no fault."""
    deadline = time.monotonic() + 1.5
    while mean[::4096].isnan().float().mean().item() > 0.2:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def train(place, trainers=1, script=None, pieces=1):
    """Once both ranks have seen the overlap: a step that changes its gradient, then a death.

    `script` has the number of that first step, for a run that is to take the same steps alone.
    """
    device = places.settle(place)
    torch.manual_seed(0)
    layers = (nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
    model = nn.Sequential(nn.Linear(8, WIDTH), *layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    # Ignored labels give each micro-batch another weight.
    labels = torch.randint(3, (12 * MOST_STEPS,))
    data = torch.utils.data.TensorDataset(torch.randn(len(labels), 8), labels)
    calls.meet(trainers)
    seen = {"step": script or 0}
    job = paceline.distribute(model, optimizer, keep={"seen": seen})

    for step in job.steps(data, 12, steps=MOST_STEPS, accumulate=pieces):
        since = step.number - seen["step"] if seen["step"] else 0
        for number, (x, y) in enumerate(step, 1):
            is_last = number % pieces == 0
            hidden = model[0](x.to(device))
            if is_last:
                job.log(overlaps=0)
            if is_last and job._program._in_hand.offer and not seen["step"]:
                mean = job._program._replica._mean.fill_(torch.nan)
                hidden.register_hook(lambda _, it=mean: job.log(overlaps=is_mostly_summed(it)))
            dies = since == 2 and trainers > 1 and job.micro_batch == 1 and is_last
            if dies and calls.is_first("died"):
                hidden.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
            F.cross_entropy(model[1:](hidden), y.to(device), ignore_index=0).backward()
            if since == 1 and job.micro_batch == 0:
                # A large gradient of a piece cannot be changed.
                (model[-1].bias if pieces > 1 else model[-1].weight).grad.data.mul_(0.5)
            places.synchronize(place)
        optimizer.step()
        optimizer.zero_grad()
        if not seen["step"] and step.logged.get("overlaps", 0) > 0.99:
            seen["step"] = step.number
            Path("seen").write_text(str(step.number))
        if since == 3:
            break


@pytest.mark.parametrize("pieces", [1, pytest.param(2, marks=pytest.mark.soak)])
def test_four_fifths_of_the_mean_arrive_before_the_backward_pass_ends(
    start_in, keep, tmp_path, pieces
):
    fields = {"microBatches": 2, "check": {"fraction": 0}}
    run = keep(start_in(tmp_path, train, {"trainers": 2, "pieces": pieces}, workers=2, **fields))
    digest = run.finish()
    assert (tmp_path / "died").exists()
    assert run.out.result()["rollbacks"] == 0

    (tmp_path / "calm").mkdir()
    script = int((tmp_path / "seen").read_text())
    calm = start_in(tmp_path / "calm", train, {"script": script, "pieces": pieces}, **fields)
    assert keep(calm).finish() == digest


def wait_behind_a_frozen_peer(place, victim):
    device = places.settle(place)
    model = nn.Linear(4, 4).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    calls.meet(2)
    job = paceline.distribute(model, optimizer)
    for x in job.batches(torch.randn(8, 4), 4, steps=40):
        if job.step == 21 and job.micro_batch == victim and calls.is_first("hung"):
            calls.publish("frozen", str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)
        if job.step == 30:  # Or the job's end could wait for a frozen chief.
            os.kill(int(Path("frozen").read_text()), signal.SIGCONT)
        model(x.to(device)).square().mean().backward()
        optimizer.step()
        if job.step == 21:
            time.sleep(0.5)  # For the reduction's first exchange to be on the device.
        places.synchronize(place)


@pytest.mark.parametrize("victim", [0, pytest.param(1, marks=pytest.mark.soak)])
def test_a_trainer_that_waits_for_its_device_gives_up_on_a_peer_that_never_comes(start, victim):
    """One of the two is the group's first, whose trainer has to make NCCL's address."""
    fields = {"workers": 2, "microBatches": 2, "check": {"fraction": 0}}
    run = start(wait_behind_a_frozen_peer, {"victim": victim}, **fields)
    run.finish()
    assert run.out.result()["rollbacks"] == 0
    logs = "".join(log.read_text() for log in run.logs())
    assert "has held this trainer up" in logs
    assert logs.count("workers all-reduce from step 21 on") <= 3
