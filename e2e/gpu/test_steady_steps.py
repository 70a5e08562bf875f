"""What a step asks of the device once the job is under way."""

import itertools
import json
import operator
import os
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places, pretend, queueing  # noqa: E402
from e2e.python import calls  # noqa: E402

FIRST, LAST = 20, 30


def train(place, loops):
    device = places.settle(place)
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    job = paceline.distribute(model, optimizer)
    library, counts = places.stand_in(), {}

    def body(x):
        counts[job.step] = {
            "allocations": library.paceline_stand_in_allocations(),
            "waits": library.paceline_stand_in_waits(),
            "reads": pretend.reads,
        }
        model(x.to(device)).square().mean().backward()

    data = torch.randn(4 * LAST, 8)
    if loops == 1:
        for x in job.batches(data, 4):
            body(x)
            optimizer.step()
    else:
        for step in job.steps(data, 4):
            for x in step:
                body(x)
            optimizer.step()
            optimizer.zero_grad()
    each_step = {k: (v - counts[FIRST][k]) / (LAST - FIRST) for k, v in counts[LAST].items()}
    Path("counts").write_text(json.dumps(each_step | {"at first": counts[FIRST]["allocations"]}))


@pytest.mark.parametrize(("loops", "waits", "reads"), [(1, 2, 1), (2, 2, 0)])
def test_a_steady_step_allocates_nothing_and_seldom_waits(
    place, start, tmp_path, loops, waits, reads
):
    """`waits` are for the device library's events, and `reads` for PyTorch's values.

    One wait is for the gradient. The other is for an upload, of which a resident model has none.
    """
    if place.is_real or not pretend.IS_POSSIBLE:
        pytest.skip("only the stand-in counts")
    start(train, {"loops": loops}, microBatches=1, check={"fraction": 0}).finish()

    counts = json.loads((tmp_path / "counts").read_text())
    assert counts.pop("at first") > 0
    assert counts == {"allocations": 0, "waits": waits, "reads": reads}


def keep_the_queue_full(place, loops, trainers):
    """The kernels get longer until each trainer has had a run of them with no gap, since how far
    the host keeps ahead depends on what else the machine is doing."""
    device = places.settle(place)
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 3)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    data = torch.utils.data.TensorDataset(torch.randn(16, 8).to(device), torch.randint(3, (16,)))
    calls.meet(trainers)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    job = paceline.distribute(model, optimizer, scheduler=scheduler, clip_grad_norm=0.1)
    library = places.stand_in()

    def body(x, y, seconds):
        """Returns the counts as of its forward pass."""
        queueing.keep_busy(place, seconds)
        counts = queueing.idle_seconds(), library.paceline_stand_in_allocations()
        loss = F.cross_entropy(model(x), y.to(device, non_blocking=True))
        loss.backward()
        queueing.keep_busy(place, seconds)
        job.log(loss=loss, rate=optimizer.param_groups[0]["lr"])
        return counts

    for attempt, seconds in enumerate((0, 0.03, 0.03, 0.03, 0.1, 0.1, 0.1, 0.3, 0.3)):
        steps, runs = 14 if seconds == 0 else 8, []
        if loops == 1:
            seen = []
            for x, y in job.batches(data, 16, steps=steps):
                seen.append((body(x, y, seconds), job.step))
                optimizer.step()
            for _, bodies in itertools.groupby(seen, key=operator.itemgetter(0)):
                runs.append(len({step for _, step in bodies}) > 4)
        else:
            for step in job.steps(data, 16, steps=steps):
                seen = [body(x, y, seconds) for x, y in step]
                runs.append(len(seen) > 1 and len(set(seen)) == 1)
                optimizer.step()
                optimizer.zero_grad()
        if any(runs):
            Path(f"steady-{os.getpid()}").touch()
        calls.meet(trainers, f"end-of-{attempt}")
        if job.once(lambda: len(list(Path().glob("steady-*"))) == trainers):
            return
    raise AssertionError("the queue ran empty in nearly every step")


@pytest.mark.parametrize(("loops", "workers", "micro_batches"), [(1, 1, 1), (1, 2, 4), (2, 1, 4)])
def test_the_queue_stays_full_across_steps_with_one_loop_and_within_them_with_two(
    place, start, loops, workers, micro_batches
):
    if place.is_real or not pretend.IS_POSSIBLE:
        pytest.skip("only the stand-in counts")
    fields = {"microBatches": micro_batches, "check": {"fraction": 0}, "backoffLimit": 0}
    arguments = {"loops": loops, "trainers": workers}
    start(keep_the_queue_full, arguments, workers=workers, **fields).finish()
