"""What tables, own optimizers and offers do only in a job."""

import copy
import io
import itertools
import os
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402
from torch import nn, optim  # noqa: E402

import paceline  # noqa: E402
from e2e.harness.manual import blocks  # noqa: E402
from e2e.harness.program import BAD_INPUT, ROOT  # noqa: E402
from e2e.harness.run import failure  # noqa: E402
from e2e.python import calls  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402
from paceline._core import launch  # noqa: E402


def spy_on(name):
    """In a program: the arguments of each such call of the library."""
    seen, real = [], getattr(launch.trainer, name)
    setattr(launch.trainer, name, lambda *arguments: (seen.append(arguments), real(*arguments)))
    return seen


def uses_tables():
    model = nn.ModuleList(nn.Embedding(70_000, 2, sparse=True) for _ in range(2))
    first = model[0].weight.detach().clone()
    with refused("servers cannot run NAdam.*`strategy: allreduce`"):
        paceline.distribute(model, optim.NAdam([nn.Parameter(torch.ones(1))]))
    optimizer = optim.SGD(model.parameters(), lr=1)
    job, prefetched = paceline.distribute(model, optimizer), spy_on("prefetch")

    # Row 0 is in one micro-batch of two, and row 1 in both.
    samples = torch.tensor([[0, 5], [1, 6], [1, 7], [1, 8]])
    for ids in job.batches(samples, 4, steps=2):
        if job.step == 2:
            ((lists,),) = prefetched
            assert [(table, some.tolist()) for table, some in lists] == list(
                enumerate(ids.T.tolist())
            )
        job.prefetch({model[0]: torch.tensor([-1, 3, 10**9])})
        prefetched.clear()
        (model[0](ids[:, 0]) + model[1](ids[:, 1])).sum(1).mean().backward()
        optimizer.step()

    with torch._C.DisableTorchFunctionSubclass():
        assert model[0].weight.untyped_storage().nbytes() == 4
    first[:2] -= 2 * torch.tensor([[0.25], [0.75]])
    torch.save(model.float().cpu(), file := io.BytesIO())
    file.seek(0)
    for read in (model, copy.deepcopy(model), torch.load(file, weights_only=False)):
        torch.testing.assert_close(read[0].weight.detach(), first)
    torch.testing.assert_close(job.once(model[0].state_dict)["weight"], first)

    with refused("DataLoader's worker"):
        list(
            torch.utils.data.DataLoader(
                samples[0], num_workers=1, collate_fn=lambda _: model[0](samples)
            )
        )
    with refused("changed 0.weight itself.*deepcopy"), torch.no_grad():
        model[0].weight.zero_()
    model[1].weight.data[3] = 0
    with refused("changed 1.weight itself"):
        model[1](samples)
    for ids in job.batches(samples, 4):
        model[1](ids + 69_995)


def test_rows_are_averaged_prefetched_read_whole_and_never_written(start):
    run = start(uses_tables, workers=1)

    assert "the id 70001 is out of range for 1.weight" in failure(run, BAD_INPUT)


def searches():
    model = nn.Linear(2, 1)
    optimizer = optim.LBFGS(model.parameters())
    job = paceline.distribute(model, optimizer)
    for x in job.batches(torch.ones(4, 2), 2):
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step(lambda: loss)  # noqa: B023


def test_an_optimizer_may_call_its_closure_only_once(start):
    run = start(searches, workers=1, servers=0)

    assert "max_iter=1" in failure(run, BAD_INPUT)


class Stock:
    """A layer for each optimizer of torch.optim that Paceline's kernels lack."""

    NAMES = ("ASGD", "Adadelta", "Adafactor", "Adamax", "Muon", "NAdam", "RAdam", "Rprop")

    def __init__(self):
        torch.manual_seed(4)
        self.x = torch.randn(20, 4)
        names = [name for name in self.NAMES if hasattr(optim, name)]
        self.model = nn.ModuleDict({name: nn.Linear(4, 4, bias=False) for name in names})
        self.optimizers = [getattr(optim, name)(self.model[name].parameters()) for name in names]

    def body(self, x):
        self.model.zero_grad()
        sum((layer(x) - x).square().mean() for layer in self.model.values()).backward()
        for optimizer in self.optimizers:
            optimizer.step()


def dies_half_way():
    stock = Stock()
    job = paceline.distribute(stock.model, stock.optimizers)
    for x in job.batches(stock.x):
        if job.step == 12 and calls.is_first("died"):
            os._exit(1)
        stock.body(x)


def test_each_stock_optimizer_has_its_exact_state_back_after_its_trainers_death(start):
    fields = {"microBatches": 1, "checkpoint": {"everySteps": 5}}
    run, stock = start(dies_half_way, workers=1, servers=0, **fields), Stock()
    for x in stock.x.split(1):
        stock.body(x)
    run.finish()

    expected = dict(stock.model.state_dict())
    torch.testing.assert_close(load_file(run.out.model), expected, rtol=0, atol=0)


class Wide:
    """It has 8 MB of gradients, and some steps change them after the backward pass."""

    STEPS = 24

    def __init__(self, device="cpu"):
        torch.manual_seed(1)
        self.x = torch.randn(8 * self.STEPS, 512).to(device)
        self.model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(8))).to(device)
        self.model[3].requires_grad_(False)
        self.optimizer = optim.SGD(self.model.parameters(), lr=0.5)

    def body(self, step, x):
        self.model[3].requires_grad_(step > 2)
        self.optimizer.zero_grad()
        loss = (self.model(x) - x).square().mean()
        loss.backward()
        if step == 4:
            self.model[7].weight.grad.data.mul_(30)
        if step == 8:
            self.model(x).mean().backward()
        if step == 12:
            self.model[6].weight.grad = None
        if step >= 16:
            self.model[5].weight.grad = -self.model[5].weight.grad
        self.optimizer.step()


def offers():
    wide = Wide()
    calls.meet(2)
    job = paceline.distribute(wide.model, wide.optimizer)
    offered, outcomes = spy_on("offer"), spy_on("complete")
    for x in job.batches(wide.x, 8):
        # A trainer that had both micro-batches of a step would sum them, and offer neither.
        calls.meet(2, f"step{job.step}")
        offered.clear()
        wide.body(job.step, x)
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(offered)))
        Path(f"offered-{job.step}-{len(offered)}").touch()
    Path(f"retracted-{any(outcome.retract for (outcome,) in outcomes)}").touch()


@pytest.mark.parametrize(
    "servers", [0, pytest.param(2, marks=pytest.mark.soak)], ids=["allreduce", "ps"]
)
def test_gradients_that_travel_early_may_still_be_changed(start, tmp_path, servers):
    run, wide = start(offers, servers=servers, transport="tcp"), Wide()
    for step, x in enumerate(wide.x.split(8), 1):
        wide.body(step, x)
    run.finish()

    check_close(load_file(run.out.model), wide.model.state_dict())
    for name in ("offered-3-4", "offered-15-4", f"offered-{Wide.STEPS}-0", "retracted-True"):
        assert (tmp_path / name).exists(), name


def test_the_manuals_code_runs(launch, tmp_path, monkeypatch):
    training, serving = blocks(ROOT / "docs/tables.md", "python")
    (script := tmp_path / "train.py").write_text(training)
    run = launch(None, "--workers", 1, "--ps", 2, "--", sys.executable, script, out="shop")
    run.finish()
    assert run.out.ledger()[-1]["loss"] < run.out.ledger()[0]["loss"] / 2

    monkeypatch.chdir(tmp_path)
    check = "assert found.tolist() == [True, False] and 'torch' not in sys.modules"
    done = calls.alone([sys.executable, "-c", f"import sys\n{serving}{check}"])
    assert done.returncode == 0, done.stderr
