"""examples/gpu.py, with autocast. On the stand-in its tensors are the host's own."""

import gzip
import random
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

from e2e.gpu import places  # noqa: E402
from examples import gpu  # noqa: E402
from paceline._core import randomness  # noqa: E402
from paceline._core.loop import Batching, Loop  # noqa: E402

STEPS, BATCH_SIZE = 4, 4


def example_then_plain(place):
    """In one process, so that both have the same threads and kernels."""
    device = places.settle(place) if place == "cuda" else torch.device("cpu")
    options = {"data": ".", "steps": STEPS, "batch-size": BATCH_SIZE, "device": device}
    sys.argv[1:] = [f"--{name}={value}" for name, value in options.items()]
    torch.manual_seed(0)
    gpu.main()

    torch.manual_seed(0)
    dataset, model = gpu.load(Path(), "train"), gpu.make_model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    order = Loop(Batching(len(dataset), BATCH_SIZE, True, False), 0, 1, step=0, steps=STEPS)
    for preview in (order.micro_batch(step, 0) for step in range(1, STEPS + 1)):
        randomness.seed_all(preview.seed)
        optimizer.zero_grad()
        gpu.loss_of(model, dataset[preview.samples], device).backward()
        optimizer.step()
        scheduler.step()
    torch.save(model.cpu().state_dict(), "plain.pt")


def write_images(folder, count=12):
    draw = random.Random(1)
    for part in ("train", "t10k"):
        for name, content in (
            ("images-idx3", bytes(16) + draw.randbytes(count * 28 * 28)),
            ("labels-idx1", bytes(8) + bytes(draw.choices(range(10), k=count))),
        ):
            (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))


def test_one_micro_batch_gives_the_very_bits_of_plain_pytorch(start, tmp_path):
    write_images(tmp_path)
    run = start(example_then_plain, seed=0, microBatches=1)
    run.finish()

    expected = dict(torch.load(tmp_path / "plain.pt"))
    torch.testing.assert_close(load_file(run.out.model), expected, rtol=0, atol=0)
