"""Scripts with torch.compile, and the other usual ways to make a GPU fast."""

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from safetensors.torch import load_file  # noqa: E402
from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places  # noqa: E402
from e2e.python import calls  # noqa: E402

FIELDS = {"microBatches": 3, "backoffLimit": 0}


def train(place, trainers, accumulate):
    device = places.settle(place)
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten(), nn.Dropout(0.1)),
        *(nn.Linear(32 * 14 * 14, 1024), nn.GELU(), nn.Linear(1024, 10)),
    ).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(init_scale=2.0**20)  # So that the first steps overflow.
    compiled = torch.compile(model)
    data = torch.utils.data.TensorDataset(torch.randn(480, 3, 16, 16), torch.randint(10, (480,)))
    calls.meet(trainers)
    job = paceline.distribute(model, optimizer, keep={"scaler": scaler})
    for step in job.steps(data, 48, steps=30, accumulate=accumulate, pin_memory=True):
        for x, y in step:
            images = x.to(device, non_blocking=True, memory_format=torch.channels_last)
            with torch.autocast("cuda", torch.float16):
                loss = F.cross_entropy(compiled(images), y.to(device, non_blocking=True))
            scaler.scale(loss).backward()
            job.log(loss=loss)
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def normalize_in_compiled_code(place):
    device = places.settle(place) if place == "cuda" else torch.device("cpu")
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).to(device)
    optimizer = torch.optim.SGD(model.parameters())
    compiled = torch.compile(model, backend="aot_eager")
    job = paceline.distribute(model, optimizer)
    for x in job.batches(torch.randn(12, 2), 4):
        compiled(x.to(device)).square().mean().backward()
        optimizer.step()


def test_compiled_code_may_write_to_buffers(start):
    run = start(normalize_in_compiled_code, backoffLimit=0)
    run.finish()
    assert load_file(run.out.model)["1.num_batches_tracked"] == 3


def step_channels_last(place):
    device = places.settle(place) if place == "cuda" else torch.device("cpu")
    model = nn.Conv2d(3, 4, 2).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    job = paceline.distribute(model, optimizer)
    for step in job.steps(torch.randn(8, 3, 2, 2), 4):
        for x in step:
            model(x.to(device)).square().mean().backward()
            own = model.weight.grad.clone()
        assert model.weight.grad.stride() == model.weight.stride()
        torch.testing.assert_close(model.weight.grad, own)
        optimizer.step()
        optimizer.zero_grad()


def test_a_gradient_is_laid_out_as_its_parameter_is(start):
    start(step_channels_last, microBatches=1, backoffLimit=0).finish()


@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_same_bits(place, start_in, keep, tmp_path, accumulate):
    if not place.is_real:
        pytest.skip("PyTorch cannot compile for the stand-in device")
    digests = set()
    for ranks in (1, 3):
        (folder := tmp_path / str(ranks)).mkdir()
        arguments = {"trainers": ranks, "accumulate": accumulate}
        # Each job compiles for itself, as it would on another machine.
        env = {"TORCHINDUCTOR_CACHE_DIR": folder / "compiled"}
        run = keep(start_in(folder, train, arguments, workers=ranks, env=env, **FIELDS))
        run.patience = 200
        digests.add(run.finish())
        losses = [line["loss"] for line in run.out.ledger()]
        assert run.out.result()["skippedSteps"] > 0
        assert losses[-1] < losses[0]
    assert len(digests) == 1
