"""Results equal those of plain PyTorch in one process."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from e2e import reference
from e2e.harness import jobs
from e2e.harness.program import ROOT, paceline

CLASSES = {
    "sgd": "SGD",
    "adam": "Adam",
    "adamw": "AdamW",
    "adagrad": "Adagrad",
    "rmsprop": "RMSprop",
}


def sequential(torch, widths, model):
    layers = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers[:-1])
    network.load_state_dict({name: torch.tensor(w) for name, w in load_file(model).items()})
    return network


def test_the_demo_learns_and_pytorch_gets_the_same_accuracy(torch, launch):
    run = launch(ROOT / "examples/fashion-mnist.yaml")
    run.patience = 240
    run.finish()

    network = sequential(torch, [784, 256, 128, 10], run.out.model)
    data = reference.read_images(Path("/usr/share/datasets/fashion-mnist"), "t10k")
    pixels, labels = map(torch.tensor, data)
    with torch.no_grad():
        logits = network(pixels)
    correct = (logits.argmax(1) == labels).sum().item()
    best, second = logits.topk(2).values.T
    ties = (best - second < 1e-5).sum().item()  # Another order of summing may break these.

    result = run.out.result()
    assert result["step"] == 5 * math.ceil(60000 / 256)
    assert result["metrics"]["testAccuracy"] >= 0.86
    assert abs(round(result["metrics"]["testAccuracy"] * len(labels)) - correct) <= ties
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert result["metrics"]["testLoss"] == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize(
    ("micro_batches", "algorithm", "options"),
    [(4, "sgd", {"lr": 0.05, "momentum": 0.9}), (7, "adam", {"lr": 0.001, "eps": 1e-4})],
)
def test_the_mlp_follows_a_plain_loop_over_whole_batches(
    torch, launch, images, tmp_path, micro_batches, algorithm, options
):
    """An epoch is three batches of 32 and one of 13, which has fewer and unequal pieces."""
    run = launch(
        jobs.mlp(images, workers=3, microBatches=micro_batches, optimizer={algorithm: options})
    )
    run.finish()
    paceline("export", run.out.path, "--step", 0, "-o", tmp_path / "initial")

    network = sequential(torch, [144, 96, 64, 5], tmp_path / "initial")
    optimizer = getattr(torch.optim, CLASSES[algorithm])(network.parameters(), **options)
    pixels, labels = map(torch.tensor, reference.read_images(images, "train"))
    losses = []
    for epoch in range(3):
        for batch in torch.tensor(reference.epoch_order(len(labels), 1, epoch)).split(32):
            loss = torch.nn.functional.cross_entropy(network(pixels[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())

    assert [line["loss"] for line in run.out.ledger()] == pytest.approx(losses, abs=1e-5)
    for name, weights in load_file(run.out.model).items():
        np.testing.assert_allclose(weights, network.state_dict()[name], rtol=0, atol=1e-6)


OPTIMIZERS = [
    ("sgd", {}),
    ("sgd", {"lr": 0.01, "weight_decay": 0.1}),
    ("sgd", {"lr": 0.01, "momentum": 0.9}),
    ("sgd", {"lr": 0.01, "momentum": 0.9, "dampening": 0.3}),
    ("sgd", {"lr": 0.01, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("sgd", {"maximize": True}),
    ("adam", {}),
    ("adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("adam", {"betas": (0.9, 0.9), "amsgrad": True}),
    ("adam", {"maximize": True}),
    ("adamw", {}),
    ("adamw", {"lr": 0.01, "betas": (0.9, 0.9), "weight_decay": 0.1, "amsgrad": True}),
    ("adagrad", {}),
    ("adagrad", {"lr_decay": 0.05, "weight_decay": 0.1, "eps": 1e-3}),
    ("adagrad", {"initial_accumulator_value": 0.5}),
    ("rmsprop", {}),
    ("rmsprop", {"alpha": 0.9, "eps": 1e-3, "weight_decay": 0.1}),
    ("rmsprop", {"centered": True}),
    ("rmsprop", {"lr": 0.001, "momentum": 0.9}),
    ("rmsprop", {"lr": 0.001, "momentum": 0.9, "centered": True}),
]


def test_each_optimizer_follows_pytorch_given_the_same_gradients(torch, launch_script, tmp_path):
    """One job has them all, as parameter groups."""

    def script(trainer, groups):
        initial, *gradients = json.loads(Path("numbers").read_text())
        names = [str(i) for i in range(len(groups))]
        for task in trainer.train(dict.fromkeys(names, initial), steps=100, groups=groups):
            task.gradient = dict.fromkeys(names, gradients[task.step - 1])

    numbers = torch.tensor(np.random.default_rng(0).uniform(-1, 1, (101, 301)).astype(np.float32))
    (tmp_path / "numbers").write_text(json.dumps(numbers.tolist()))
    expected, groups = [], []
    for algorithm, options in OPTIMIZERS:
        weights = numbers[0].clone()
        optimizer = getattr(torch.optim, CLASSES[algorithm])([weights], **options)
        for gradient in numbers[1:]:
            weights.grad = gradient.clone()
            optimizer.step()
        expected.append(weights)
        beta1, beta2 = optimizer.defaults.get("betas", (0, 0))
        groups.append(optimizer.defaults | {"algorithm": algorithm, "beta1": beta1, "beta2": beta2})

    run = launch_script(script, {"groups": groups}, workers=1, microBatches=1)
    run.finish()

    model = load_file(run.out.model)
    errors = [np.abs(model[str(i)] - weights.numpy()).max() for i, weights in enumerate(expected)]
    assert [(o, e) for o, e in zip(OPTIMIZERS, errors, strict=True) if not e <= 1e-6] == []


def warm_up_then(decay, steps):
    def scheduler(schedulers, optimizer):
        warm_up = schedulers.LinearLR(optimizer, start_factor=1 / steps, total_iters=steps - 1)
        return schedulers.SequentialLR(optimizer, [warm_up, decay(schedulers, optimizer)], [steps])

    return scheduler


# A job's `optimizer`; then the same for torch.optim, and its scheduler.
SPECS = {
    "adam's defaults": ({"adam": {}}, {}, None),
    "adamw's defaults": ({"adamw": {}}, {}, None),
    "adagrad's defaults": ({"adagrad": {}}, {}, None),
    "rmsprop's defaults": ({"rmsprop": {}}, {}, None),
    "nesterov, clipped by norm": (
        {"sgd": {"lr": 0.05, "momentum": 0.8, "nesterov": True}, "clipGradNorm": 10},
        {"lr": 0.05, "momentum": 0.8, "nesterov": True},
        None,
    ),
    "sgd, clipped both ways": (
        {
            "sgd": {"momentum": 0.9, "dampening": 0.2, "weightDecay": 0.1},
            "clipGradNorm": 60,
            "clipGradValue": 0.3,
        },
        {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1},
        None,
    ),
    "adam, step decay": (
        {
            "adam": {"lr": 0.01, "beta1": 0.8, "beta2": 0.9, "weightDecay": 0.1, "amsgrad": True},
            "schedule": {"step": {"everySteps": 30, "gamma": 0.5}},
        },
        {"lr": 0.01, "betas": (0.8, 0.9), "weight_decay": 0.1, "amsgrad": True},
        lambda schedulers, optimizer: schedulers.StepLR(optimizer, 30, 0.5),
    ),
    "adamw, warm-up and cosine": (
        {
            "adamw": {"lr": 0.01, "eps": 1e-3, "weightDecay": 0.2},
            "schedule": {"warmupSteps": 10, "cosine": {"minLr": 0.001}},
        },
        {"lr": 0.01, "eps": 1e-3, "weight_decay": 0.2},
        warm_up_then(lambda schedulers, o: schedulers.CosineAnnealingLR(o, 90, 0.001), 10),
    ),
    "adagrad, linear scaling": (
        {
            "adagrad": {"lrDecay": 0.01, "weightDecay": 0.1, "initialAccumulatorValue": 0.5},
            "lrScaling": "linear",
            "baseBatchSize": 2,
        },
        {"lr": 0.05, "lr_decay": 0.01, "weight_decay": 0.1, "initial_accumulator_value": 0.5},
        None,
    ),
    "rmsprop, sqrt scaling": (
        {
            "rmsprop": {"alpha": 0.9, "eps": 1e-2, "momentum": 0.5, "centered": True},
            "lrScaling": "sqrt",
            "baseBatchSize": 40,
        },
        {"lr": 0.005, "alpha": 0.9, "eps": 1e-2, "momentum": 0.5, "centered": True},
        None,
    ),
}


@pytest.mark.parametrize("case", SPECS)
def test_a_jobs_optimizer_means_what_it_does_in_pytorch(torch, launch, case):
    """The gradients here follow each side's own weights, so rounding is fed back."""
    spec, options, make_scheduler = SPECS[case]
    run = launch(jobs.synthetic(steps=100, microBatches=1, workers=1, compute_ms=0, optimizer=spec))

    def noise(*path):
        places = enumerate(np.arange(math.prod(shape)) for shape in jobs.SHAPES)
        return [torch.tensor(reference.noise(positions, 1, *path, t)) for t, positions in places]

    tensors, rates = noise(0), []
    optimizer = getattr(torch.optim, CLASSES[next(iter(spec))])(tensors, **options)
    scheduler = make_scheduler and make_scheduler(torch.optim.lr_scheduler, optimizer)
    for step in range(1, 101):
        for weights, target in zip(tensors, noise(1, step, 0), strict=True):
            weights.grad = weights - target
        torch.nn.utils.clip_grad_norm_(tensors, spec.get("clipGradNorm", math.inf))
        torch.nn.utils.clip_grad_value_(tensors, spec.get("clipGradValue", math.inf))
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if scheduler:
            scheduler.step()

    run.finish()
    assert [line["lr"] for line in run.out.ledger()] == pytest.approx(rates, rel=1e-9)
    model = load_file(run.out.model)
    for t, weights in enumerate(tensors):
        np.testing.assert_allclose(model[f"t{t}"].ravel(), weights, rtol=0, atol=1e-5)
