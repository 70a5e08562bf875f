"""Weights set out for the device while the rest are still on their way to the worker."""

from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places  # noqa: E402
from e2e.python.test_pending_weights import is_pending  # noqa: E402
from paceline._core.gpu import Gpu  # noqa: E402


def train(place):
    device = places.settle(place)
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(4))).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    job = paceline.distribute(model, optimizer)
    upload = Gpu.upload

    def noting_upload(gpu, address, source):
        if is_pending(source.ctypes.data + source.size - 1):
            Path("pending").touch()
        upload(gpu, address, source)

    Gpu.upload = noting_upload
    for x in job.batches(torch.randn(8, 1024), 8, steps=12):
        model(x.to(device)).square().mean().backward()
        optimizer.step()


def test_the_upload_begins_before_the_last_are_in_and_changes_no_bit(start_in, keep, tmp_path):
    def run(name, **fields):
        (folder := tmp_path / name).mkdir()
        digest = keep(start_in(folder, train, servers=1, microBatches=2, **fields)).finish()
        return digest, (folder / "pending").exists()

    # A server on the same host lends its weights only when they are whole.
    digest, was_pending = run("whole")
    assert not was_pending
    assert run("arriving", transport="tcp") == (digest, True)
