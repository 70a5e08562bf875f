"""Steps go on while a checkpoint leaves the devices, and it has the state of its own step."""

import copy
import ctypes
import os
import signal
import threading
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places  # noqa: E402
from e2e.harness.program import INTERRUPTED  # noqa: E402
from e2e.harness.waiting import wait_for  # noqa: E402
from e2e.python import calls  # noqa: E402
from paceline._core import cuda  # noqa: E402
from paceline._core.gpu import Gpu  # noqa: E402

STEPS = 14
FIELDS = {"microBatches": 2, "checkpoint": {"everySteps": 4, "keep": STEPS}}


def hold_a_save_up(place, name):
    """The first trainer to save leaves its pid, and its copies stand still until it is told."""
    download_later = Gpu.download_later

    def release():
        wait_for(Path(f"release-{name}").exists, "the test")
        places.stand_in().paceline_stand_in_hold(None)

    def held(gpu, target, address):
        if calls.is_first(f"first-{name}"):
            calls.publish(f"saver-{name}", str(os.getpid()))
            if place != "cuda":
                places.stand_in().paceline_stand_in_hold(ctypes.c_void_p(address))
                threading.Thread(target=release, daemon=True).start()
        download_later(gpu, target, address)

    Gpu.download_later = held


def train(place, loops):
    """Two trainers wait in the step that the file `pause` names. One alone has little memory."""
    pause = int(Path("pause").read_text()) if Path("pause").exists() else None
    device = places.settle(place)
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(23, 23) for _ in range(5))).to(device)
    model[1].requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    # No optimizer has these, as with the base of a LoRA model.
    model.base = nn.Identity()
    for number, dtype in enumerate((torch.float32, torch.bfloat16, torch.int8)):
        values = torch.arange(3).to(dtype).to(device)
        model.base.register_parameter(f"constant{number}", nn.Parameter(values, False))
    data = torch.randn(8 * STEPS, 23)
    if pause:
        hold_a_save_up(place, pause)
        calls.meet(2, pause)
    else:
        cuda.spare_bytes = lambda _: 5000

    def body(x):
        if job.step == pause:
            wait_for(Path(f"go-{pause}").exists, "the test")
        model(x.to(device)).square().mean().backward()

    if loops == 1:
        job = paceline.distribute(model, optimizer)
        for x in job.batches(data, 8):
            body(x)
            optimizer.step()
        return
    average = copy.deepcopy(model[4])
    job = paceline.distribute(model, optimizer, keep={"average": average})
    for step in job.steps(data, 8):
        if step.number == 3:  # Of the frozen tensors, one changes where no version counts.
            model[1].bias.data.add_(0.5)
            model.base.constant2.data.add_(1)
        model[0].weight.data.lerp_(average.weight.data, 0.1)
        for x in step:
            body(x)
        optimizer.step()
        optimizer.zero_grad()
        average.weight.data.lerp_(model[4].weight.data, 0.5)


@pytest.mark.parametrize("loops", [pytest.param(1, marks=pytest.mark.soak), 2])
def test_steps_go_on_during_a_save_which_resumes_or_is_made_again(
    place, start, start_in, keep, tmp_path, loops
):
    (tmp_path / "calm").mkdir()
    calm = keep(start_in(tmp_path / "calm", train, {"loops": loops}, **FIELDS))
    digest = calm.finish()

    def start_with(pause):
        (tmp_path / "pause").write_text(str(pause))
        return start(train, {"loops": loops}, workers=2, **FIELDS)

    run = start_with(pause=8)
    run.wait_for_step(7)
    assert place.is_real or run.out.checkpoints() == [0]
    (tmp_path / "release-8").touch()
    run.wait_for(lambda: 4 in run.out.checkpoints(), "the checkpoint")
    run.kill_everything()
    shared, alone = (each.out.checkpoint(4) / "arrays.bin" for each in (run, calm))
    assert shared.read_bytes() == alone.read_bytes()

    run = start_with(pause=11)
    run.wait_for_step(10)
    os.kill(int((tmp_path / "saver-11").read_text()), signal.SIGKILL)
    (tmp_path / "go-11").touch()
    assert run.finish() == digest
    assert place.is_real or 8 not in run.out.checkpoints()
    assert run.out.checkpoints()[-1] == STEPS


@pytest.mark.soak
def test_a_stop_during_a_save_loses_no_step_and_resumes_with_its_state_shared_out(
    start, start_in, keep, tmp_path
):
    (tmp_path / "calm").mkdir()
    digest = keep(start_in(tmp_path / "calm", train, {"loops": 2}, **FIELDS)).finish()

    (tmp_path / "pause").write_text("7")
    run = start(train, {"loops": 2}, workers=2, **FIELDS)
    run.wait_for_step(6)
    run.launcher.signal(signal.SIGTERM)
    run.wait_for_stall("step 7 awaits")
    (tmp_path / "go-7").touch()
    run.wait_for_stall("checkpoint")
    (tmp_path / "release-7").touch()
    run.expect(INTERRUPTED)
    assert run.out.checkpoints()[-1] == run.out.step() < STEPS

    assert start(train, {"loops": 2}, workers=2, stateCopies=1, **FIELDS).finish() == digest


class Anchored(torch.optim.Optimizer):
    """Its state has a tensor that requires a gradient, and a part of a larger one."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self, closure=None):
        for parameter in self.param_groups[0]["params"]:
            if not (state := self.state[parameter]):
                state["anchor"] = parameter.detach().clone().requires_grad_()
                state["mean"] = torch.zeros_like(parameter)
                state["part"] = torch.stack([state["mean"]] * 2)[1]
            with torch.no_grad():
                state["part"].lerp_(state["mean"].lerp_(parameter.grad, 0.1), 0.5)
                parameter.sub_(state["part"], alpha=0.1).lerp_(state["anchor"], 0.01)


def train_anchored(place):
    """Unless the file `last` names a step, it goes on, and one of two trainers is replaced."""
    last = int(Path("last").read_text()) if Path("last").exists() else None
    device = places.settle(place)
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(23, 23) for _ in range(4))).to(device)
    optimizer = Anchored(model.parameters())
    is_replacement = Path("died").exists()
    calls.meet(1 if last else 2)
    job = paceline.distribute(model, optimizer)
    for step in job.steps(torch.randn(8, 23), 8, steps=10**6):
        for x in step:
            if not last and step.number > 2 and job.micro_batch == 1 and calls.is_first("died"):
                os.kill(os.getpid(), signal.SIGKILL)
            model(x.to(device)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if is_replacement and not Path("joined").exists():
            calls.publish("joined", str(step.number))
        if step.number == last:
            break


def test_a_replaced_trainer_shares_a_checkpoint_with_one_that_has_never_loaded(start, tmp_path):
    fields = {"microBatches": 2, "checkpoint": {"everySteps": 4}}
    run = start(train_anchored, workers=2, **fields)
    run.wait_for((tmp_path / "joined").exists, "the replacement")
    joined = int((tmp_path / "joined").read_text())
    run.wait_for(lambda: run.out.checkpoints()[-1] > joined, "a checkpoint of both")
    run.kill_everything()

    (tmp_path / "last").write_text(str(run.out.step() + 3))
    resumed = start(train_anchored, **fields).finish()
    (tmp_path / "out").rename(tmp_path / "resumed")
    assert start(train_anchored, **fields).finish() == resumed
