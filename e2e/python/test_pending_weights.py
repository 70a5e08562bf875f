"""A body begins while the last weights are still being updated, and no script can tell."""

import os
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.harness.run import failure  # noqa: E402

STEPS = 9


def is_pending(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, access = line.split()[:2]
        begin, end = (int(each, 16) for each in span.split("-"))
        if begin <= address < end:
            return access.startswith("---")
    raise AssertionError("the address is not mapped")


def train(writes=False):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(4)))
    last = model[-1].weight
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    job = paceline.distribute(model, optimizer)
    for x in job.batches(torch.randn(8, 1024), 8, steps=STEPS):
        if is_pending(last.data_ptr() + last.nbytes - 1):
            Path("pending").touch()
            if writes:
                last.data[-1, -1] = 0
        # Each of these comes to the last weights first, past every module and hook.
        scale = 1.0
        if job.step % 4 == 0:
            scale += float(last.detach().numpy()[-1].sum())
        elif job.step % 4 == 1:
            scale += float(last.detach().flip(0).abs().max())
        elif job.step % 4 == 2:
            model[-1].state_dict()["weight"].numpy().tofile("saved")
            scale += float(np.fromfile("saved", np.float32)[-1])
        elif (child := os.fork()) == 0:
            os._exit(int(last.detach().numpy()[-1, -1] > 0))
        else:
            scale += os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        (scale * model(x)).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize(
    "layout",
    [{"servers": 0}, pytest.param({"servers": 1, "transport": "tcp"}, marks=pytest.mark.soak)],
    ids=["updated", "received"],
)
def test_a_script_that_reads_them_at_once_gets_the_final_ones(start, tmp_path, layout):
    # A server on the same host lends its weights only when they are whole.
    whole = start(train, out="whole", workers=1, servers=1).finish()
    assert not (tmp_path / "pending").exists()

    assert start(train, workers=1, **layout).finish() == whole
    assert (tmp_path / "pending").exists()


@pytest.mark.soak
def test_a_write_to_them_is_refused(start):
    run = start(train, {"writes": True}, workers=1, servers=0, backoffLimit=1)
    assert "3.weight" in failure(run, 2)
