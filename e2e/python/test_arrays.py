"""The NumPy API."""

import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import paceline
from e2e.harness import scripted
from e2e.harness.manual import blocks
from e2e.harness.program import ROOT
from e2e.harness.run import failure
from paceline import arrays

X = np.random.default_rng(0).normal(size=(95, 3)).astype(np.float32)
Y = X @ np.float32([1, -2, 3])

OPTIONS = {
    "SGD": {"lr": 0.05, "momentum": 0.9, "nesterov": True},
    "Adam": {"lr": 0.05, "eps": 1e-4, "amsgrad": True},
    "AdamW": {"lr": 0.05, "eps": 1e-4},
    "Adagrad": {"eps": 1e-4, "lr_decay": 0.01},
    "RMSprop": {"eps": 1e-4, "centered": True},
}


def gradient(w, indices):
    return 2 * (X[indices] @ w - Y[indices]) @ X[indices] / len(indices)


def fits(name):
    optimizer = getattr(arrays, name)(**OPTIONS[name])
    weights = {"w": np.zeros(3, np.float32), "unused": np.ones((2, 2), np.float32)}
    job = arrays.distribute(weights, optimizer, clip_grad_norm=5)
    for indices in job.batches(len(X), 22, epochs=10):
        optimizer.weight_decay = 0.1 / job.step
        job.push({"w": gradient(job.weights["w"], indices), "unused": None})


@pytest.mark.parametrize("name", OPTIONS)
def test_each_optimizer_equals_pytorchs(start, torch, name):
    run = start(fits, {"name": name}, microBatches=3)
    w = torch.zeros(3)
    optimizer = getattr(torch.optim, name)([w], **OPTIONS[name])
    for step, indices in enumerate(np.split(np.arange(95), [22, 44, 66, 88]) * 10, 1):
        optimizer.param_groups[0]["weight_decay"] = 0.1 / step
        w.grad = torch.from_numpy(gradient(w.numpy(), indices))
        torch.nn.utils.clip_grad_norm_(w, 5)
        optimizer.step()
    run.finish()

    model = load_file(run.out.model)
    assert model["w"] == pytest.approx(w.numpy(), abs=1e-4)
    assert (model["unused"] == 1).all()


def keeps_state():
    buffers = {"mean": np.float64(0), "first": np.int8([0, 0]), "steps": np.int64(0)}
    job = arrays.distribute({"w": np.float32(0)}, arrays.SGD(lr=1), buffers=buffers)
    seen = {1: None, 2: 1, 3: 1, 4: 3, 5: None, 6: 5}  # Step 2 is skipped, and step 4 forgets.
    for indices in job.batches(5, 5, steps=6):
        assert job.carry.get("from") == (seen[job.step] and (seen[job.step], job.micro_batch))
        job.carry["from"] = job.step, job.micro_batch
        if job.step == 4:
            job.carry.clear()
        overflows = (job.step, job.micro_batch) == (2, 1)
        new = {"mean": indices.mean(), "first": indices[:2], "steps": job.buffers["steps"] + 1}
        job.push({"w": np.inf if overflows else -1}, new)


def test_buffers_and_carried_state_skip_a_skipped_step(start):
    run = start(keeps_state, backoffLimit=0)
    run.finish()

    model = {name: value.tolist() for name, value in load_file(run.out.model).items()}
    assert model == {"w": 5, "mean": pytest.approx(2), "first": [0, 1], "steps": 5}


def pushes_badly():
    job = arrays.distribute({"w": np.zeros(2, np.float32)}, arrays.SGD())
    for _ in job.batches(4, 4):
        for gradients in ({"v": [1, 1]}, {"w": 1}):
            with pytest.raises(paceline.UsageError, match="was given no"):
                job.push(gradients)
        with pytest.raises(ValueError, match="read-only"):
            job.weights["w"][0] = 1
        job.push({"w": [1, 1]})
        with pytest.raises(paceline.UsageError, match="twice"):
            job.push({"w": [1, 1]})


def test_a_bad_push_is_refused(start):
    start(pushes_badly, workers=1, backoffLimit=0).finish()


def test_it_needs_servers_and_its_own_optimizers():
    with pytest.raises(paceline.UsageError, match="paceline run"):
        arrays.distribute({}, arrays.SGD())
    with pytest.raises(paceline.UsageError, match="cannot run str: use SGD"):
        arrays.distribute({}, "adam")


@pytest.mark.parametrize("imports", ["import grpc, paceline", "import paceline, grpc"])
def test_the_manuals_code_runs_beside_grpc_and_without_pytorch(launch, imports):
    *_, block = blocks(ROOT / "docs/python.md", "python")
    before = f"{imports}\npaceline.arrays.Job\n"
    after = "grpc.server(None).stop(0)\nimport sys\nassert 'torch' not in sys.modules"
    run = launch(scripted.spec([sys.executable, "-c", before + block + after], backoffLimit=0))
    run.finish()

    assert run.out.result()["metrics"] == pytest.approx({"slope": 3}, abs=1e-3)


def trains_doubles():
    arrays.distribute({"w": 0.0}, arrays.SGD())


def test_weights_are_float32(start):
    assert "w is float64: make it float32" in failure(start(trains_doubles), status=2)
