"""Habits of scripts that were written for one device."""

import contextlib
import copy
import json
import operator
import os
import pickle
import signal
import types
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.data import TensorDataset  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import program  # noqa: E402
from e2e.python import calls  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.programs import plain, recipes  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402

X = torch.linspace(-1, 1, 48).view(12, 4)


class Adapted(nn.Module):
    """A frozen bfloat16 base under a float32 head."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.base = nn.Linear(4, 4).bfloat16().requires_grad_(False)
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.base(x.bfloat16()).float())


def fine_tune(model, batches_of):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    for x in batches_of(optimizer, scheduler):
        torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    return scheduler


def fine_tunes_a_compiled_model():
    model = torch.compile(Adapted(), backend="aot_eager")

    def batches_of(optimizer, scheduler):
        return paceline.distribute(model, optimizer, scheduler=scheduler).batches(X, 4)

    Path("scheduler.pickle").write_bytes(pickle.dumps(fine_tune(model, batches_of)))


def test_a_compiled_model_with_a_frozen_base_and_a_pickled_scheduler(start, tmp_path):
    run = start(fine_tunes_a_compiled_model, workers=1)
    expected = fine_tune(model := Adapted(), lambda *_: X.split(4))
    run.finish()

    check_close(load_file(run.out.model), model.state_dict())
    scheduler = pickle.loads((tmp_path / "scheduler.pickle").read_bytes())
    assert type(scheduler) is type(expected)
    assert scheduler.state_dict() == expected.state_dict()


def keeps_the_best(distribute, dies=False):
    """It also observes a range, and saves its optimizer in a call and at the end."""
    model = nn.Sequential(torch.ao.quantization.MinMaxObserver(), recipes.network())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05, amsgrad=True)
    job = distribute(model, optimizer)
    for epoch in range(3):
        for batch in job.batches(recipes.data(), 16):
            recipes.learn(job, model, [batch])
            optimizer.step()
            optimizer.zero_grad()
        if epoch == 1:
            job.once(lambda: torch.save((model.state_dict(), optimizer.state_dict()), "best.pt"))
        if job.is_chief:
            if dies and epoch == 0 and calls.is_first("died"):
                os.kill(os.getpid(), signal.SIGKILL)
            torch.save(model.state_dict(), f"epoch-{epoch}.pt")
    if job.is_chief:
        torch.save(optimizer.state_dict(), "optimizer.pt")
        model.load_state_dict(torch.load("best.pt")[0])
    return model


def has_a_chief_that_dies():
    calls.meet(2)
    keeps_the_best(paceline.distribute, dies=True)


@pytest.mark.parametrize("servers", [0, 2])
def test_what_a_script_saves_and_ends_with(start, tmp_path, servers):
    run = start(has_a_chief_that_dies, servers=servers, microBatches=4)
    (reference := tmp_path / "plain").mkdir()
    with contextlib.chdir(reference):
        expected = keeps_the_best(plain.distribute)
    digest = run.finish()

    assert (tmp_path / "died").exists()
    check_close(load_file(run.out.model), expected.state_dict())
    for path in reference.iterdir():
        saved = torch.load(tmp_path / path.name)
        torch.testing.assert_close(
            tensors_in(saved), tensors_in(torch.load(path)), rtol=0, atol=1e-5
        )
    program.paceline("verify", run.out.path)
    exported = program.paceline("export", run.out.path, "-o", tmp_path / "again.safetensors")
    assert exported.stdout.strip() == digest


def tensors_in(value):
    leaves, _ = torch.utils._pytree.tree_flatten_with_path(value)
    return {str(path): leaf for path, leaf in leaves if isinstance(leaf, torch.Tensor)}


def draws(seed):
    torch.manual_seed(seed)
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters())
    drawn = []
    for x in paceline.distribute(model, optimizer).batches(X, 12, shuffle=True):
        drawn.append([x[:, 0].tolist(), torch.rand(()).item()])
        optimizer.step()
    Path(f"drawn-{seed}").write_text(json.dumps(drawn[0]))
    return drawn[0]


def test_the_scripts_seed_decides_the_order_and_the_noise(start, tmp_path):
    run = start(draws, {"seed": 2}, workers=1, servers=0, microBatches=1)
    run.finish()
    launched = json.loads((tmp_path / "drawn-2").read_text())
    with contextlib.chdir(tmp_path):
        first, second = draws(1), draws(2)
    assert launched == second
    assert [one == other for one, other in zip(first, second, strict=True)] == [False, False]


@pytest.mark.usefixtures("no_last_words")
def test_a_frozen_bfloat16_parameter_cannot_be_thawed_by_code_that_the_script_does_not_show():
    # As in Transformers' lazy package, `_modules` is not what it is in a model.
    library = types.SimpleNamespace(_modules={"a"}, thaw=operator.methodcaller("requires_grad_"))
    model = Adapted()

    def batches_of(optimizer, scheduler):
        job = paceline.distribute(model, optimizer, scheduler=scheduler)
        yield from job.batches(X, 4)
        library.thaw(model.base)
        yield from job.batches(X, 4)

    with refused("base.weight was frozen when the job began.*no master weights"):
        fine_tune(model, batches_of)


@pytest.mark.filterwarnings("ignore:Seems like `optimizer.step")  # As for any copy.
def test_a_copy_of_a_scheduler_moves_by_itself():
    model = Adapted()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    paceline.distribute(model, optimizer, scheduler=scheduler)

    twin = copy.deepcopy(scheduler)
    twin.optimizer.step()
    twin.step()
    assert (twin.get_last_lr(), scheduler.get_last_lr()) == ([0.5], [1])


@pytest.mark.parametrize("in_place", [False, True])
def test_a_hyperparameter_is_followed_however_it_is_changed(in_place):
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=torch.tensor(1.0) if in_place else 1.0)
    job = paceline.distribute(model, optimizer)
    for (x,) in job.batches(TensorDataset(torch.ones(3, 1)), 1):
        optimizer.param_groups[0]["lr"] *= 2
        model(x).mean().backward()
        optimizer.step()
    assert model.weight.item() == -(2 + 4 + 8)
