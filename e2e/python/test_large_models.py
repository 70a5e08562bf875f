"""What real models need: 16-bit parameters, frozen weights, and gradients that are held once."""

import contextlib
import os
import time
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file, save_file  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.data import TensorDataset  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import program  # noqa: E402
from e2e.harness.run import failure  # noqa: E402
from e2e.python import calls  # noqa: E402
from paceline._core import launch  # noqa: E402

STEPS = 12
OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=1e-3, momentum=0.9),
    "own": lambda parameters: torch.optim.ASGD(parameters, lr=1e-2),
}


def make(width, dtype="float32", layers=2):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))
    return model.to(getattr(torch, dtype)), torch.randn(8, width).to(getattr(torch, dtype))


def loss_of(model, inputs):
    return (model(inputs).float() - 1).square().mean()


def run_loop(job, form, model, optimizer, inputs, *, before=None, after=None, steps=STEPS):
    """`before` and `after` run around the backward pass of each micro-batch."""

    def learn(batch):
        if before:
            before(job.step)
        loss_of(model, batch).backward()
        if after:
            after()

    if form == "batches":
        for (batch,) in job.batches(TensorDataset(inputs), len(inputs), steps=steps):
            learn(batch)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
        return
    for step in job.steps(TensorDataset(inputs), len(inputs), steps=steps):
        for (batch,) in step:
            learn(batch)
        optimizer.step()
        optimizer.zero_grad()


def in_16_bits(form, dtype, kind):
    model, inputs = make(16, dtype)
    optimizer = OPTIMIZERS[kind](model.parameters())
    run_loop(paceline.distribute(model, optimizer), form, model, optimizer, inputs)
    save_file(model.state_dict(), "seen.safetensors")


def with_plain_masters(dtype, kind):
    model, inputs = make(16, dtype)
    masters = [parameter.detach().float() for parameter in model.parameters()]
    optimizer = OPTIMIZERS[kind](masters)
    for _ in range(STEPS):
        gradients = torch.autograd.grad(loss_of(model, inputs), list(model.parameters()))
        for master, gradient in zip(masters, gradients, strict=True):
            master.grad = gradient.float()
        optimizer.step()
        for parameter, master in zip(model.parameters(), masters, strict=True):
            parameter.data.copy_(master)
    return model.state_dict()


def assert_within_one_place(found, expected):
    """A master that differs in its last bit may be rounded the other way."""
    places = [(found[k].view(torch.int16) - v.view(torch.int16)).abs() for k, v in expected.items()]
    places = torch.cat([each.flatten() for each in places])
    assert places.max() <= 1
    assert places.float().mean() < 0.02


@pytest.mark.parametrize(
    ("form", "dtype", "kind", "servers"),
    [
        ("batches", "bfloat16", "sgd", 1),
        ("batches", "float16", "own", 0),
        ("steps", "bfloat16", "own", 0),
        ("steps", "float16", "sgd", 1),
    ],
)
def test_16_bit_parameters_follow_plain_master_weights(start, form, dtype, kind, servers):
    arguments = {"form": form, "dtype": dtype, "kind": kind}
    run = start(in_16_bits, arguments, workers=1, servers=servers, microBatches=1)
    run.finish()

    assert_within_one_place(load_file(run.out.model), with_plain_masters(dtype, kind))


@pytest.mark.parametrize("form", ["batches", "steps"])
@pytest.mark.usefixtures("no_last_words")
def test_a_script_that_runs_alone_has_master_weights_too(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    in_16_bits(form, "bfloat16", "sgd")

    assert_within_one_place(load_file("seen.safetensors"), with_plain_masters("bfloat16", "sgd"))


def from_the_checkpoint_before(run, start, function, arguments, fields):
    """Has a finished job take its last steps again, and returns its digest."""
    for name in ("result.json", "model.safetensors"):
        (run.out.path / name).unlink()
    before = run.out.checkpoints()[-2]  # One is left out if the last is still being written.
    assert before > 0
    (run.out.checkpoint(STEPS) / "arrays.bin").write_bytes(b"")
    again = start(function, arguments, out=run.out.path.name, **fields)
    digest = again.finish()
    assert f"going back to step {before}" in again.console()
    return digest


def test_master_weights_survive_a_resume(start):
    arguments = {"form": "steps", "dtype": "bfloat16", "kind": "sgd"}
    fields = {"workers": 1, "servers": 0, "checkpoint": {"everySteps": 5}}
    run = start(in_16_bits, arguments, **fields)
    digest = run.finish()

    assert from_the_checkpoint_before(run, start, in_16_bits, arguments, fields) == digest


def writes_a_16_bit_parameter():
    model, inputs = make(16, "bfloat16")
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    job = paceline.distribute(model, optimizer)

    def zero():
        model[1].bias.data.zero_()

    run_loop(job, "batches", model, optimizer, inputs, after=zero)


def test_one_loop_may_not_write_to_a_16_bit_parameter(start):
    run = start(writes_a_16_bit_parameter, workers=1)

    assert "changed 1.bias itself" in failure(run, program.BAD_INPUT)


def partly_frozen(form, thaw_at, steps=STEPS):
    model, inputs = make(512)
    model[0].weight.requires_grad_(False)
    model[1].weight.requires_grad_(False)
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    job = paceline.distribute(model, optimizer)

    def thaw(step):
        model[1].weight.requires_grad_(step >= thaw_at)

    run_loop(job, form, model, optimizer, inputs, before=thaw, steps=steps)


def plainly_thawed(thaw_at):
    model, inputs = make(512)
    model[0].weight.requires_grad_(False)
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    for step in range(1, STEPS + 1):
        model[1].weight.requires_grad_(step >= thaw_at)
        loss_of(model, inputs).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.state_dict()


@pytest.mark.parametrize("form", ["batches", "steps"])
def test_frozen_weights_are_stored_once_until_they_thaw(start, form):
    fields = {"workers": 1, "servers": 0, "checkpoint": {"everySteps": 4, "keep": 9}}
    layer_bytes = 4 * 512 * 512
    first = start(partly_frozen, {"form": form, "thaw_at": 7, "steps": 4}, **fields)
    first.finish()
    assert (first.out.checkpoint(4) / "arrays.bin").stat().st_size < layer_bytes / 8

    arguments = {"form": form, "thaw_at": 7}
    longer = start(partly_frozen, arguments, out="longer", **fields)
    digest = longer.finish()
    assert 2 <= (longer.out.checkpoint(STEPS) / "arrays.bin").stat().st_size / layer_bytes < 2.2
    torch.testing.assert_close(load_file(longer.out.model), plainly_thawed(7))

    assert from_the_checkpoint_before(longer, start, partly_frozen, arguments, fields) == digest


def set_trained(layer, is_trained):
    for parameter in layer.parameters():
        parameter.requires_grad = is_trained


def thaws_in_16_bits(form):
    model, inputs = make(256, "bfloat16")
    set_trained(model[0], False)
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    job = paceline.distribute(model, optimizer)
    run_loop(job, form, model, optimizer, inputs, steps=4)
    set_trained(model[0], True)
    run_loop(job, form, model, optimizer, inputs, steps=STEPS - 4)
    return model.state_dict()


def thawed_with_plain_masters():
    model, inputs = make(256, "bfloat16")
    masters = [parameter.detach().float() for parameter in model.parameters()]
    optimizer = OPTIMIZERS["sgd"](masters)
    for step in range(STEPS):
        gradients = torch.autograd.grad(loss_of(model, inputs), list(model.parameters()))
        for place, (master, gradient) in enumerate(zip(masters, gradients, strict=True)):
            master.grad = gradient.float() if step >= 4 or place >= 2 else None
        optimizer.step()
        for parameter, master in zip(model.parameters(), masters, strict=True):
            parameter.data.copy_(master)
    return model.state_dict()


@pytest.mark.parametrize(("form", "servers"), [("batches", 1), ("steps", 0)])
@pytest.mark.usefixtures("no_last_words")
def test_16_bit_parameters_thaw(start, form, servers):
    run = start(thaws_in_16_bits, {"form": form}, workers=1, servers=servers, microBatches=1)
    run.finish()

    assert_within_one_place(load_file(run.out.model), thawed_with_plain_masters())
    assert_within_one_place(thaws_in_16_bits(form), thawed_with_plain_masters())


def keeps_a_16_bit_base_frozen(form):
    model, inputs = make(256, "bfloat16")
    model[0].requires_grad_(True).requires_grad_(False)
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    run_loop(paceline.distribute(model, optimizer), form, model, optimizer, inputs)


def test_a_script_that_never_thaws_has_no_master_weights_for_what_is_frozen(start):
    run = start(keeps_a_16_bit_base_frozen, {"form": "steps"}, workers=1, servers=0, checkpoint={})
    run.finish()

    initial = run.out.checkpoint(0) / "arrays.bin"
    assert initial.stat().st_size / (256 * 256) == pytest.approx(2 + 4, rel=0.1)


def with_a_frozen_base(is_alike):
    model, inputs = make(1024)
    model[0].requires_grad_(False)
    model[1].weight.requires_grad_(False)
    if launch.trainer.job.trainer == 1:
        while not Path("begun").exists():
            time.sleep(0.01)
        if not is_alike:
            nn.init.zeros_(model[0].weight)
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    job = paceline.distribute(model, optimizer)
    for step in job.steps(TensorDataset(inputs), len(inputs), steps=10**6):
        for (batch,) in step:
            loss_of(model, batch).backward()
        assert model[0].weight.any()
        optimizer.step()
        optimizer.zero_grad()
        Path("begun").touch()
        time.sleep(0.2)


@pytest.mark.parametrize("is_alike", [True, False])
def test_frozen_weights_cross_a_link_only_to_a_trainer_that_made_others(start, is_alike):
    fields = {"workers": 2, "servers": 0, "microBatches": 2, "transport": "tcp"}
    run = start(with_a_frozen_base, {"is_alike": is_alike}, **fields)
    run.wait_for_trainers(range(2), since=time.time())

    def received(worker):
        name, direction = "paceline_link_bytes_total", {"direction": "received"}
        return sum(worker.metric(name, transport=t, **direction) for t in ("tcp", "grpc"))

    assert (received(run["worker-1"]) > 4 * 1024 * 1024) == (not is_alike)


def handles_large_gradients(form, habit, is_plain=False):
    """The model is large enough for its gradients to land in the job's buffer."""
    model, inputs = make(1024, layers=9)
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    kept = []

    def after():
        gradient = model[3].weight.grad
        if habit == "scales":
            gradient.data.mul_(100)
        elif habit == "adds":
            loss_of(model, inputs[:2]).backward()
        elif habit == "keeps":
            assert all(torch.equal(alias, copy) for alias, copy in kept)
            kept.append((gradient.view(-1), gradient.flatten().clone()))

    if not is_plain:
        job = paceline.distribute(model, optimizer)
        run_loop(job, form, model, optimizer, inputs, after=after, steps=3)
        calls.publish("kept", str(len(kept)))
        return None
    for _ in range(3):
        loss_of(model, inputs).backward()
        after()
        optimizer.step()
        optimizer.zero_grad()
    return model.state_dict()


@pytest.mark.parametrize(
    ("form", "habit"), [("batches", "scales"), ("steps", "adds"), ("steps", "keeps")]
)
def test_a_script_cannot_tell_that_its_gradients_have_landed(start, tmp_path, form, habit):
    arguments = {"form": form, "habit": habit}
    run = start(handles_large_gradients, arguments, workers=1, servers=0, microBatches=1)
    run.finish()

    expected = handles_large_gradients(form, habit, is_plain=True)
    torch.testing.assert_close(load_file(run.out.model), expected, rtol=0, atol=1e-8)
    assert (tmp_path / "kept").read_text() == ("6" if habit == "keeps" else "0")  # With checks.


def meddles(is_plain=False):
    """Each step does something else to gradients that land, and that are offered."""
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(9)))
    inputs, optimizer = torch.randn(8, 1024), torch.optim.SGD(model.parameters(), 0.1)
    job = None if is_plain else paceline.distribute(model, optimizer)
    for number, x in enumerate(job.batches(inputs, 8, steps=3) if job else [inputs] * 3, 1):
        step = job.step if job else number
        optimizer.zero_grad()
        if step == 1:  # These cannot land, and are discarded.
            (100 * loss_of(model, x)).backward(create_graph=True)
            optimizer.zero_grad()
        forks = step == 2 and job
        if forks:
            reader, writer = os.pipe()
            if (child := os.fork()) == 0:
                torch.set_num_threads(1)
                os.read(reader, 1)
                (100 * loss_of(model, x)).backward()
                os._exit(0)
        loss_of(model, x).backward()
        if forks:
            os.write(writer, b".")
            assert os.waitpid(child, 0)[1] == 0
        held = model[3].weight.grad if step == 3 else torch.zeros(())
        copy = held.clone()
        if step == 3:
            model[3].weight.grad = 100 * held
        optimizer.step()
        assert torch.equal(held, copy)
    return model.state_dict()


@pytest.mark.filterwarnings("ignore")
def test_only_the_gradient_that_is_stepped_on_reaches_the_job(start):
    fields = {"microBatches": 1, "transport": "tcp", "check": {"fraction": 0}, "backoffLimit": 0}
    run = start(meddles, workers=1, servers=1, **fields)
    run.finish()
    torch.testing.assert_close(load_file(run.out.model), meddles(is_plain=True), rtol=0, atol=1e-7)


def run_out_of_memory(_):
    raise MemoryError


def accumulates(habit):
    model, inputs = make(512)
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    job = paceline.distribute(model, optimizer)
    for step in job.steps(TensorDataset(inputs), len(inputs), steps=2, accumulate=3):
        for number, (batch,) in enumerate(step):
            if habit == "weighs first":
                job.weight(2 * len(batch))
            if habit == "retries":
                with contextlib.suppress(MemoryError):
                    hidden = model[0](batch)
                    hidden.register_hook(run_out_of_memory)
                    loss_of(model[1:], hidden).backward()
                optimizer.zero_grad()
            for _ in range(2):
                (loss_of(model, batch) / 2).backward()
            if habit == "weighs last" or (habit == "weighs one last" and number == 1):
                job.weight(2 * len(batch))
            if habit == "scales":
                model[0].weight.grad.mul_(2)
        optimizer.step()
        optimizer.zero_grad()
    return model.state_dict()


@pytest.mark.parametrize("habit", ["", "weighs first", "weighs last"])
@pytest.mark.usefixtures("no_last_words")
def test_pieces_that_are_added_during_backward_give_the_whole_batchs_gradient(habit):
    model, inputs = make(512)
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    for _ in range(2):
        loss_of(model, inputs).backward()
        optimizer.step()
        optimizer.zero_grad()

    torch.testing.assert_close(accumulates(habit), model.state_dict(), rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("habit", "words"),
    [
        ("weighs one last", "before backward"),
        ("scales", "0.weight joins the sum"),
        ("retries", "1.weight joins the sum"),
    ],
)
@pytest.mark.usefixtures("no_last_words")
def test_a_piece_that_has_been_added_cannot_be_changed(habit, words):
    with pytest.raises(paceline.UsageError, match=words):
        accumulates(habit)
