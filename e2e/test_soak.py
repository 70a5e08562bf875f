"""What takes too long, or too much memory, for every change."""

import contextlib
import random
import shutil
import time
from signal import SIGKILL

import numpy as np
import pytest
from safetensors import safe_open

from bench import modes
from e2e import reference
from e2e.harness import jobs
from e2e.harness.program import paceline

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]


@pytest.mark.parametrize(("seed", "transport"), [(1, "auto"), (2, "auto"), (3, "tcp"), (4, "grpc")])
def test_fifty_random_kills(launch, undisturbed, tmp_path, seed, transport):
    """They come in bursts, so that some land in the recovery from others."""
    layout = {"workers": 3, "trainers": 2, "servers": 3, "microBatches": 7, "transport": transport}
    run = launch(
        jobs.synthetic(steps=jobs.ENDLESS, compute_ms=2, checkpoint={"everySteps": 7}, **layout)
    )
    chance, kills = random.Random(seed), 0
    while kills < 50:
        run.wait_for_step(run.out.step() + 30)
        for _ in range(chance.randint(1, 3)):
            time.sleep(chance.uniform(0, 0.1))
            roles = run.wait_for(run.roles, "a living role")
            with contextlib.suppress(ProcessLookupError):  # A trainer may go by itself.
                roles[chance.choice(sorted(roles))].process.signal(SIGKILL)
                kills += 1
    run.wait_for_step(run.out.step() + 30)
    run.wait_for_trainers(range(6), since=time.time())
    step = run.interrupt()

    assert run.out.step() >= step
    run.out.check_ledger(run.out.step())
    exported = paceline("export", run.out.path, "-o", tmp_path / "model")
    assert undisturbed(jobs.synthetic(steps=step, **layout)) in exported.stdout


def test_a_tensor_of_over_2_gib_moves_checkpoints_and_resumes(launch):
    """With one server it is one frame. Each transport carries it for some of the steps."""
    floats, steps = 2**29 + 5003, 9
    options = {"workers": 1, "servers": 1, "microBatches": 1, "optimizer": {"sgd": {"lr": 0.25}}}
    options |= {"shapes": [(floats,)], "steps": steps, "checkpoint": {"keep": 1}}

    saved = 0
    for transport in ("tcp", "grpc"):
        run = launch(jobs.synthetic(transport=transport, compute_ms=20_000, **options))
        run.patience = 600
        run.wait_for(lambda run=run: run.status()["state"] == "Running", "the job to start")
        run.wait_for_step(saved + 1)
        paceline("checkpoint", run.out.path, timeout=600)
        run.kill_everything()
        assert saved < run.out.checkpoints()[-1] < steps
        saved = run.out.checkpoints()[-1]
    history = run.out.ledger()[:saved]
    run = launch(jobs.synthetic(compute_ms=0, **options))
    run.patience = 600
    run.finish()
    assert run.out.ledger()[:saved] == history

    with safe_open(run.out.model, "numpy") as model:
        trained = model.get_tensor("t0")
    assert trained.shape == (floats,)
    positions = np.concatenate([np.arange(0, floats, 1009), np.arange(2**29 - 5000, floats)])
    expected = reference.noise(positions, 1, 0, 0)
    for step in range(1, steps + 1):
        expected -= 0.25 * (expected - reference.noise(positions, 1, 1, step, 0, 0))
    np.testing.assert_allclose(trained[positions], expected, rtol=0, atol=1e-6)
    shutil.rmtree(run.out.path)


def test_each_mode_learns_fashion_mnist_nearly_as_well_as_sync(launch):
    accuracies = {}
    for name in modes.SETTINGS:
        spec = modes.fashion_mnist(name)
        assert spec["epochs"] <= 2 * modes.fashion_mnist("sync")["epochs"]
        run = launch(spec, out=name)
        run.patience = 600
        run.finish()
        assert run.out.trainers() == set(range(modes.WORKERS))
        accuracies[name] = run.out.result()["metrics"]["testAccuracy"]
    print(accuracies)
    assert min(accuracies.values()) >= accuracies["sync"] - 0.015, accuracies
