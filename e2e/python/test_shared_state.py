"""Workers share out the optimizer's state of a script with two loops, which cannot tell."""

import random
import time
from signal import SIGKILL, SIGTERM

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import program, scripted  # noqa: E402
from e2e.harness.copies import kill_and_recover, wait_for_all_copies  # noqa: E402
from e2e.harness.run import failure  # noqa: E402
from e2e.python import calls  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.programs import meddling, plain  # noqa: E402
from paceline._core import launch  # noqa: E402

FIELDS = {"servers": 0, "microBatches": 4, "checkpoint": {"everySteps": 7}}
KINDS = list(meddling.OPTIMIZERS)
STEPS = 2 * meddling.Meddler.HABITS + 2


def meddle(**arguments):
    meddling.as_a_job(**arguments)


def calm_digest(start, kind, steps):
    return start(
        meddle, {"kind": kind, "last_step": steps}, out="calm", workers=1, **FIELDS
    ).finish()


@pytest.mark.parametrize("kind", KINDS)
def test_a_script_may_do_all_that_it_does_alone(start, kind):
    arguments = {"kind": kind, "last_step": STEPS}
    run = start(meddle, arguments, workers=2, stateCopies=1, **FIELDS)
    run.finish()

    expected = meddling.plainly(kind, STEPS)
    torch.testing.assert_close(load_file(run.out.model), expected, rtol=0, atol=1e-5)


def test_a_death_costs_no_rollback_and_changes_no_bit(start, tmp_path):
    run = start(meddle, {"kind": "stock"}, workers=3, stateCopies=2, **FIELDS)
    run.wait_for_step(5)
    kill_and_recover(run, "worker-0")
    (tmp_path / "stop").touch()

    assert run.finish() == calm_digest(start, "stock", run.out.result()["step"])
    assert run.out.result()["rollbacks"] == 0


@pytest.mark.parametrize("kind", ["stock", pytest.param("own", marks=pytest.mark.soak)])
def test_a_worker_with_the_only_copy_hands_it_over_before_it_leaves(start, tmp_path, kind):
    run = start(meddle, {"kind": kind}, workers=2, stateCopies=1, **FIELDS)
    run.wait_for_step(5)
    run.wait_for_replacement(run.signal("worker-0", SIGTERM))
    (tmp_path / "stop").touch()

    assert run.finish() == calm_digest(start, kind, run.out.result()["step"])
    assert run.out.result()["rollbacks"] == 0


def test_an_own_optimizer_resumes_with_and_without_copies(start, tmp_path):
    for fields in ({"workers": 2, "stateCopies": 1}, {"workers": 1}):
        run = start(meddle, {"kind": "own"}, **fields, **FIELDS)
        run.wait_for_step(run.out.step() + meddling.Meddler.HABITS)
        run.interrupt()
    (tmp_path / "stop").touch()
    run = start(meddle, {"kind": "own"}, workers=1, stateCopies=2, **FIELDS)

    assert run.finish() == calm_digest(start, "own", run.out.result()["step"])


@pytest.mark.soak
@pytest.mark.parametrize("transport", ["auto", "tcp"])
@pytest.mark.parametrize("kind", KINDS)
def test_many_deaths_change_no_bit(start, tmp_path, kind, transport):
    fields = {"workers": 4, "stateCopies": 2, "transport": transport, "backoffLimit": 100}
    run = start(meddle, {"kind": kind}, **fields, **FIELDS)
    run.wait_for_step(5)
    chance = random.Random(0)
    for _ in range(10):
        name = f"worker-{chance.randrange(4)}"
        if chance.random() < 0.5:
            kill_and_recover(run, name)
            continue
        wait_for_all_copies(run)
        run[name].process.family()[1].signal(SIGKILL)
        run.wait_for(lambda: run.status()["groupWorkers"] < 4, "its worker to leave the group")
    (tmp_path / "stop").touch()

    assert run.finish() == calm_digest(start, kind, run.out.result()["step"])
    assert run.out.result()["rollbacks"] == 0


@pytest.mark.soak
@pytest.mark.parametrize("kind", KINDS)
def test_a_workers_trainers_share_its_part_and_outlive_each_other(start, launch, tmp_path, kind):
    command = calls.command(meddle, tmp_path, kind=kind)
    spec = scripted.spec(command, workers=2, stateCopies=1, **FIELDS)
    spec["workers"]["trainers"] = 2
    run = launch(spec)
    run.wait_for_trainers(range(4), since=time.time())
    run["worker-0"].process.family()[1].signal(SIGKILL)
    run.wait_for_step(run.out.step() + meddling.Meddler.HABITS)
    run.wait_for_trainers(range(4), since=time.time())
    (tmp_path / "stop").touch()

    assert run.finish() == calm_digest(start, kind, run.out.result()["step"])
    assert run.out.result()["rollbacks"] == 0


def with_a_frozen_layer():
    model, optimizer, data = meddling.make("stock")
    model[0].requires_grad_(False)
    for step in paceline.distribute(model, optimizer).steps(data, len(data), steps=3):
        for inputs, _ in step:
            model(inputs).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def test_the_last_checkpoint_needs_no_trainer(start):
    run = start(with_a_frozen_layer, workers=1, servers=0, stateCopies=2, checkpoint={})
    run.finish()

    assert run.out.checkpoints()[-1] == 3


class Counting(torch.optim.SGD):
    def step(self):
        calls.publish(
            f"stepped-{launch.trainer.job.trainer}", str(len(self.param_groups[0]["params"]))
        )
        self.noise()
        super().step()


def counts(is_noisy):
    model, _, data = meddling.make("stock")
    optimizer = Counting(model.parameters(), lr=0.1)
    optimizer.noise = (lambda: torch.randn(1)) if is_noisy else lambda: None
    for step in paceline.distribute(model, optimizer).steps(data, len(data), steps=3):
        for inputs, _ in step:
            model(inputs).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def test_each_tensor_of_an_own_optimizer_is_stepped_only_by_its_holders(start, tmp_path):
    start(counts, {"is_noisy": False}, workers=2, stateCopies=1, **FIELDS).finish()

    stepped = [int((tmp_path / f"stepped-{trainer}").read_text()) for trainer in range(2)]
    assert min(stepped) > 0
    assert sum(stepped) == len(list(meddling.make("stock")[0].parameters()))


class Signs(torch.optim.Optimizer):
    """Its step needs a closure, as some do."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self, closure):
        assert closure() > 0
        parameters = self.param_groups[0]["params"]
        calls.publish(f"stepped-{launch.trainer.job.trainer}", str(len(parameters)))
        for parameter in parameters:
            momentum = self.state[parameter].setdefault("momentum", torch.zeros_like(parameter))
            parameter.data.sub_(momentum.lerp_(parameter.grad.sign(), 0.1), alpha=0.01)


def in_one_loop(steps):
    model, _, data = meddling.make("stock")
    optimizer = Signs(model.parameters())
    job = paceline.distribute(model, optimizer, clip_grad_norm=0.1)
    for _ in range(steps // 10):
        for inputs, _ in job.batches(data, len(data), steps=10):
            optimizer.zero_grad()
            loss = model(inputs).square().mean()
            loss.backward()
            optimizer.step(lambda loss=loss: loss)


def test_one_loop_shares_an_own_optimizer_out_and_keeps_its_bits(start, tmp_path):
    whole = start(in_one_loop, {"steps": 10}, out="whole", workers=1, **FIELDS).finish()
    shared = start(in_one_loop, {"steps": 10}, workers=2, stateCopies=1, **FIELDS).finish()

    stepped = [int((tmp_path / f"stepped-{trainer}").read_text()) for trainer in range(2)]
    assert min(stepped) > 0
    assert sum(stepped) == len(list(meddling.make("stock")[0].parameters()))
    assert shared == whole


@pytest.mark.soak
@pytest.mark.parametrize(("first", "then"), [({}, {"stateCopies": 2}), ({"stateCopies": 2}, {})])
def test_one_loop_resumes_with_and_without_copies(start, first, then):
    run = start(in_one_loop, {"steps": 300}, workers=1, **first, **FIELDS)
    run.wait_for_step(15)
    run.interrupt()
    digest = start(in_one_loop, {"steps": 300}, workers=2, **then, **FIELDS).finish()

    assert digest == start(in_one_loop, {"steps": 300}, out="calm", workers=1, **FIELDS).finish()


def test_an_own_optimizer_that_draws_random_numbers_cannot_be_shared_out(start):
    run = start(counts, {"is_noisy": True}, workers=1, stateCopies=2, **FIELDS)

    assert "Counting draws random numbers" in failure(run, program.BAD_INPUT)


def fuses_channels_last(distribute=paceline.distribute):
    """From the hook on, PyTorch's own fused step runs on what the workers had."""
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 0.1, fused=True)
    images = torch.randn(24, 3, 2, 2)
    for step in distribute(model, optimizer).steps(images, 4):
        for x in step:
            model(x).square().mean().backward()
        if step.number == 3:
            optimizer.register_step_post_hook(lambda *_: None)
        optimizer.step()
        optimizer.zero_grad()
    return model


def test_borrowed_state_is_laid_out_as_its_parameter_is(start):
    run = start(fuses_channels_last, workers=1, servers=0, microBatches=1)
    run.finish()
    check_close(load_file(run.out.model), fuses_channels_last(plain.distribute).state_dict())
