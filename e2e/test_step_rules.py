"""What a synchronous step means, in cases that other systems have got wrong."""

import json
import math
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from e2e.harness.program import FAILED
from e2e.harness.run import final_weights


def test_momentum_sees_one_mean_gradient_a_step(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=2, groups=[{"lr": 0.1, "momentum": 0.9}]):
            trainer.log("loss", task.weights["w"][0])
            task.gradient = {"w": [[1, 3][task.micro_batch]]}

    run = launch_script(script)

    assert final_weights(run)["w"] == pytest.approx([-0.58])
    assert [line["loss"] for line in run.out.ledger()] == pytest.approx([0, -0.2])


def test_a_fast_trainer_neither_counts_twice_nor_runs_ahead(launch_script):
    """The weight counts steps, and each micro-batch has a tensor that only it moves."""

    def script(trainer):
        for task in trainer.train({"steps": [0], "seen": [0] * 4}, steps=100):
            time.sleep(0.001 + 0.01 * trainer.index)
            trainer.log("loss", task.weights["steps"][0])
            task.gradient = {
                "steps": [-1],
                "seen": [-4 * (i == task.micro_batch) for i in range(4)],
            }

    run = launch_script(script, workers=3, microBatches=4)

    assert final_weights(run)["seen"].tolist() == [100] * 4
    assert [line["loss"] for line in run.out.ledger()] == list(range(100))


@pytest.mark.parametrize("data_size", [1, 23, 24])
def test_each_sample_is_used_once_an_epoch(launch_script, data_size):
    def script(trainer, size, steps):
        options = {"data_size": size, "batch_size": 8, "shuffle": True}
        for task in trainer.train({"w": [0]}, steps=steps, **options):
            Path(f"samples-{task.step}-{task.micro_batch}-{os.getpid()}").write_text(
                repr(task.samples)
            )

    per_epoch = math.ceil(data_size / 8)
    run = launch_script(script, {"size": data_size, "steps": 2 * per_epoch}, microBatches=3)
    run.finish()

    epochs = [[], []]
    for line in run.out.ledger():
        for piece in line["contributions"]:
            copies = run.out.path.parent.glob(f"samples-{line['step']}-{piece['microBatch']}-*")
            (samples,) = {copy.read_text() for copy in copies} - {""}
            epochs[(line["step"] - 1) // per_epoch] += json.loads(samples)
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(data_size))
    assert epochs[0] != epochs[1] or data_size == 1


def test_unequal_weights_give_the_mean_of_one_large_batch(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=1):
            tokens = [[2], [10, 20, 30, 40, 50], [], [7, 9]][task.micro_batch]
            mean = sum(tokens) / len(tokens) if tokens else math.nan
            trainer.log("loss", mean)
            task.gradient, task.weight = {"w": [mean]}, len(tokens)

    run = launch_script(script, microBatches=4)

    assert final_weights(run)["w"] == pytest.approx([-168 / 8])
    assert run.out.ledger()[0]["loss"] == pytest.approx(168 / 8)


def test_an_absent_gradient_is_not_a_zero_one(torch, launch_script):
    names = ["never", "zero", "odd steps", "one piece"]

    def script(trainer, names):
        adamw = {"algorithm": "adamw", "lr": 0.1, "weight_decay": 0.1}
        adamw |= {"beta1": 0.9, "beta2": 0.999, "eps": 0.5}
        for task in trainer.train({name: [1] for name in names}, steps=6, groups=[adamw]):
            task.gradient["zero"] = [0]
            if task.step % 2:
                task.gradient["odd steps"] = [task.step]
            if task.micro_batch == 1:
                task.gradient["one piece"] = [task.step]

    run = launch_script(script, {"names": names})

    tensors = {name: torch.ones(1) for name in names}
    optimizer = torch.optim.AdamW(tensors.values(), lr=0.1, weight_decay=0.1, eps=0.5)
    for step in range(1, 7):
        tensors["zero"].grad = torch.zeros(1)
        tensors["odd steps"].grad = torch.tensor([float(step)]) if step % 2 else None
        tensors["one piece"].grad = torch.tensor([step / 2])
        optimizer.step()
    weights = final_weights(run)
    assert weights["never"] == 1
    for name, expected in tensors.items():
        assert weights[name].item() == pytest.approx(expected.item(), abs=1e-6), name


@pytest.mark.parametrize(("value", "place"), [("inf", 0), ("nan", -1)])
def test_an_overflow_on_one_shard_skips_the_step_on_all(launch_script, value, place):
    def script(trainer, value, place):
        groups = [{"lr": 0.1, "momentum": 0.9}]
        for task in trainer.train({"w": [0] * 3 * 4096}, steps=3, groups=groups):
            task.gradient = {"w": [2.0] * 3 * 4096}
            if (task.step, task.micro_batch) == (2, 1):
                task.gradient["w"][place] = float(value)

    run = launch_script(script, {"value": value, "place": place}, servers=3)

    np.testing.assert_allclose(final_weights(run)["w"], -0.58, rtol=1e-6)
    assert [line["skipped"] for line in run.out.ledger()] == [False, True, False]


def test_a_restarted_trainer_has_the_steps_rate(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=6):
            if task.step == 4 and not Path("died").exists():
                Path("died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            task.groups[0]["lr"] = 0.5**task.step
            task.gradient = {"w": [-1]}

    run = launch_script(script, workers=1)

    assert final_weights(run)["w"] == 1 - 0.5**6
    assert [line["lr"] for line in run.out.ledger()] == [0.5**step for step in range(1, 7)]
    assert (run.out.path.parent / "died").exists()


def test_trainers_that_disagree_on_the_rate_fail_the_job(launch_script):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=10**6):
            time.sleep(0.005)
            task.groups[0]["lr"] = [0.25, 0.75][trainer.index]
            task.gradient = {"w": [1]}

    run = launch_script(script)
    console = run.expect(FAILED)

    result = run.out.result()
    assert result["state"] == "Failed"
    for words in ("disagree", "lr", "0.25", "0.75"):
        assert words in result["message"]
    assert result["message"] in console


@pytest.mark.parametrize("servers", [0, 2])
def test_the_ledger_of_a_failed_job_has_every_step_before_the_failure(launch_script, servers):
    # Steps this quick share a message to the coordinator, and the failure follows them at once.
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=10**6):
            task.groups[0]["lr"] = 0.5 if (task.step, task.micro_batch) == (200, 1) else 0.25
            task.gradient = {"w": [1]}

    run = launch_script(script, servers=servers)
    run.expect(FAILED)

    assert "disagree at step 200" in run.out.result()["message"]
    assert run.out.result()["step"] == 199
    run.out.check_ledger(199)
