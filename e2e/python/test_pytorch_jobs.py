"""What a PyTorch program meets only when it has servers."""

import itertools
import os
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn.utils import clip_grad_norm_, clip_grad_value_  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import scripted  # noqa: E402
from e2e.harness.manual import blocks  # noqa: E402
from e2e.harness.program import BAD_INPUT, ROOT  # noqa: E402
from e2e.harness.run import failure  # noqa: E402
from e2e.harness.waiting import wait_for  # noqa: E402
from e2e.python import calls  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402

X = torch.linspace(-1, 1, 32).view(16, 2)


def small():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def misbehaves(how):
    model, optimizer = small()
    job = paceline.distribute(model, optimizer)
    for _ in range(2):
        for x in job.batches(X, 8):
            model(x).square().mean().backward()
            optimizer.step()
            if how == "clamps":
                model[1].weight.data.clamp_(max=0.5)
            if how == "replaces":
                model[0].bias.data = torch.zeros(3)
            if how == "reshapes":
                model[1].running_var = torch.ones(1, 3)
        if how == "evaluates":
            model(X)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("clamps", "changed 1.weight itself"),
        ("replaces", "changed 0.bias itself"),
        ("reshapes", "1.running_var changed its shape"),
        ("evaluates", "1.running_mean changed between two loops"),
    ],
)
def test_a_program_may_not_change_the_model_itself(start, how, words):
    assert words in failure(start(misbehaves, {"how": how}, workers=1), BAD_INPUT)


def tries_things():
    model, optimizer = small()
    job = paceline.distribute(model, optimizer)
    with pytest.raises(paceline.UsageError, match="one job"):
        paceline.distribute(*small())
    for x in job.batches(X, 8):
        model(x).square().mean().backward()
        for clip in (clip_grad_norm_, clip_grad_value_):
            with pytest.raises(paceline.UsageError, match=f"{clip.__name__[:-1]}=1"):
                clip(model.parameters(), 1)
        optimizer.step()

    with pytest.raises(paceline.UsageError, match="load it only before the first loop"):
        optimizer.state[model[0].bias]["momentum_buffer"] = torch.ones(3)
    with torch.no_grad():
        model[0].bias.fill_(7)  # With no steps to come, the model is the program's again.
    job.log(threads=torch.get_num_threads(), bias=model[0].bias[0])


def test_refusals_in_the_body_and_the_model_after_the_last_loop(start):
    run = start(tries_things, workers=1)
    run.finish()

    assert run.out.result()["metrics"] == {"threads": 1, "bias": 7}
    assert load_file(run.out.model)["0.bias"].tolist() == [7, 7, 7]


def tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2))
    model[2].weight = model[0].weight
    model.register_buffer("table", torch.randn(3).half())
    model.register_buffer("unsaved", torch.tensor(5.0), persistent=False)
    return model


def goes_on(steps):
    model = tied()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    job = paceline.distribute(model, optimizer)
    torch.save(job.once(model.state_dict), "first.pt")
    assert model.unsaved == 5
    for x in job.batches(X, 8, steps=steps):
        model(x).square().mean().backward()
        optimizer.step()


def test_a_job_starts_from_an_exported_model(start, tmp_path):
    first = start(goes_on, {"steps": 3}, workers=1)
    first.finish()
    exported = load_file(first.out.model)
    tied().load_state_dict(exported, strict=True)

    start(goes_on, {"steps": 1}, workers=1, initFrom=str(first.out.model), out="next").finish()

    torch.testing.assert_close(dict(torch.load(tmp_path / "first.pt")), exported, rtol=0, atol=0)


class Scaled:
    """Its scale overflows at first, and again whenever it has grown."""

    def __init__(self):
        torch.manual_seed(2)
        self.x = torch.randn(400, 4)
        self.x[165] = float("inf")  # In one micro-batch of one step.
        self.model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)
        self.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20, growth_interval=3)

    def backward(self, x):
        with torch.autocast("cpu", torch.float16):
            loss = (self.model(x).float() - x[:, :1]).square().mean()
        self.scaler.scale(loss).backward()

    def step(self):
        self.scaler.unscale_(self.optimizer)
        clip_grad_norm_(self.model.parameters(), 1.0)
        self.scaler.step(self.optimizer)
        self.scaler.update()


def scales(trainers):
    scaled = Scaled()
    calls.meet(trainers)
    job = paceline.distribute(
        scaled.model, scaled.optimizer, scaler=scaled.scaler, clip_grad_norm=1.0
    )
    for x in job.batches(scaled.x, 8):
        if job.step == 30 and trainers > 1 and calls.is_first("died"):
            os._exit(1)
        job.log(loss=scaled.scaler.get_scale())
        scaled.backward(x)
        scaled.step()
    return scaled.model


def plain_scales(micro_batches):
    scaled, used = Scaled(), []
    for batch in scaled.x.split(8):
        used.append(scaled.scaler.get_scale())
        scaled.optimizer.zero_grad()
        for x in batch.chunk(micro_batches):
            scaled.backward(x)
        for parameter in scaled.model.parameters():
            parameter.grad /= micro_batches
        scaled.step()
    return scaled.model.state_dict(), used


def test_a_scaler_follows_overflows_in_any_micro_batch(start):
    run = start(scales, {"trainers": 2})
    expected, used = plain_scales(micro_batches=2)
    assert {after / before for before, after in itertools.pairwise(used)} == {0.5, 1, 2}
    run.finish()

    assert [line["loss"] for line in run.out.ledger()] == used
    check_close(load_file(run.out.model), expected)


def test_a_scaler_alone(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    check_close(scales(trainers=1).state_dict(), plain_scales(micro_batches=1)[0])


class Traced(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        if index == 39:
            raise ValueError("a corrupt sample")
        if in_worker := torch.utils.data.get_worker_info() is not None:
            Path(f"loaded-{index}").touch()
        return index, in_worker


def loads_ahead():
    model, optimizer = small()
    job = paceline.distribute(model, optimizer)
    for indices, in_worker in job.batches(Traced(), 4, num_workers=2):
        if 6 <= job.step < 10:
            assert in_worker.all()
            wait_for(Path(f"loaded-{indices[0] + 4}").exists, "the next step's sample")
        optimizer.step()


def test_loaders_work_a_step_ahead_and_their_error_comes_at_its_step(start):
    run = start(loads_ahead, workers=1, backoffLimit=0)

    message = failure(run)
    assert "in __getitem__" in message
    assert message.endswith("ValueError: a corrupt sample")
    assert run.out.step() == 9


def test_the_manuals_code_runs(launch, tmp_path):
    first, second = blocks(ROOT / "docs/one-loop.md", "python")
    script = tmp_path / "train.py"
    script.write_text(first + second)
    run = launch(None, "--workers", 2, "--set", "spec.microBatches=4", "--", sys.executable, script)
    run.finish()
    result = run.out.result()

    assert result["metrics"]["validationLoss"] < 0.1
    logs = "".join(log.read_text() for log in run.out.path.glob("logs/trainer-*"))
    assert logs.count(f"Stopped after {result['step']} steps") == 1


def test_the_manuals_code_runs_alone(capsys):
    first, second = blocks(ROOT / "docs/one-loop.md", "python")
    exec(first + second, {})
    assert "Stopped after" in capsys.readouterr().out


def test_a_script_that_ends_after_a_break_says_so_alone():
    first, _ = blocks(ROOT / "docs/one-loop.md", "python")
    assert "left before its end" in calls.alone([sys.executable, "-c", first + "    break"]).stderr


def test_the_order_of_imports_changes_no_random_number(launch):
    script = """
import paceline, torch
drawn = torch.rand(3)
assert torch.equal(drawn, torch.rand(3, generator=torch.Generator().manual_seed(11)))
raise paceline.UsageError("so far, so good")
"""
    run = launch(scripted.spec([sys.executable, "-c", script], workers=1, seed=11))
    assert failure(run, BAD_INPUT).endswith("UsageError: so far, so good")
