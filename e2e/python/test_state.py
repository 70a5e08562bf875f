"""Buffers, carried state and chance: as in plain PyTorch, and the same bytes whatever happens."""

import random
import signal

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

from e2e.harness import scripted  # noqa: E402
from e2e.harness.process import Process  # noqa: E402
from e2e.harness.program import INTERRUPTED  # noqa: E402
from e2e.harness.run import Run  # noqa: E402
from e2e.harness.waiting import wait_for  # noqa: E402
from e2e.python import calls  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.programs import stateful  # noqa: E402

JOB = {"seed": 3, "microBatches": stateful.MICRO_BATCHES, "checkpoint": {"everySteps": 7}}


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    """The job on one worker, left alone. Its micro-batches are recorded beside its output."""
    folder = tmp_path_factory.mktemp("calm")
    command = calls.command(stateful.train, folder, record=True)
    with Run(scripted.spec(command, workers=1, servers=1, **JOB), folder / "out") as run:
        run.expect(0)
        run.finish()
    return run.out


def check_same(run, calm):
    assert run.finish() == calm.check_success()
    assert run.out.result()["metrics"] == calm.result()["metrics"]


def paused(run, point):
    """Returns the trainer that came there first."""
    return Process.of(int(run.wait_for((run.out.path.parent / f"paused-{point}").read_text, point)))


def release(run, point):
    (run.out.path.parent / f"go-{point}").touch()


def test_it_equals_plain_pytorch_over_the_same_micro_batches(calm):
    setup, losses = stateful.plain(calm.path.parent)

    check_close(load_file(calm.model), setup.model.state_dict())
    assert calm.result()["step"] == stateful.STEPS
    assert calm.result()["metrics"]["losses"] == pytest.approx(sum(losses), abs=1e-4)


def test_the_exported_model_evaluates_like_the_live_one(calm):
    setup = stateful.Setup()
    setup.dataset, _ = torch.load(calm.path.parent / "start.pt", weights_only=False)
    setup.model.load_state_dict(load_file(calm.model), strict=True)

    assert setup.evaluate() == pytest.approx(calm.result()["metrics"]["last"], abs=1e-6)


def test_each_epoch_has_every_sample_in_another_order_with_other_noise(calm):
    (first, x), (second, other_x) = (stateful.samples_of(calm.path.parent, e) for e in (0, 4))

    assert sorted(first.tolist()) == sorted(second.tolist()) == list(range(stateful.SAMPLES))
    assert not torch.equal(first, second)
    assert (x[first.argsort()] != other_x[second.argsort()]).all()


def test_alone_it_is_a_job_of_one_micro_batch(start, monkeypatch, tmp_path):
    run = start(stateful.train, workers=1, microBatches=1, seed=0)
    monkeypatch.chdir(tmp_path)
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    model, losses = stateful.train()
    run.finish()

    check_close(model.state_dict(), load_file(run.out.model))
    assert sum(losses) == pytest.approx(run.out.result()["metrics"]["losses"], abs=1e-4)


@pytest.mark.parametrize(("workers", "servers", "transport"), [(3, 2, "tcp"), (2, 3, "grpc")])
def test_placement_changes_no_byte(start, calm, tmp_path, workers, servers, transport):
    arguments = {"num_workers": 1, "trainers": workers}
    run = start(
        stateful.train, arguments, workers=workers, servers=servers, transport=transport, **JOB
    )

    check_same(run, calm)
    assert run.out.trainers() == set(range(workers))
    assert len(list(tmp_path.glob("chief-*"))) == 1


def test_the_death_of_each_role_changes_no_byte(start, calm):
    faults = {
        "step-5": "trainer-0",
        "step-14": "worker-1",
        "step-26": "ps-1",
        "step-33": "coordinator-0",
    }
    run = start(stateful.train, {"num_workers": 2, "trainers": 2, "pauses": list(faults)}, **JOB)
    for point, name in faults.items():
        paused(run, point)
        run.wait_for_replacement(run.signal(name, signal.SIGKILL))
        release(run, point)

    check_same(run, calm)


def test_a_lone_trainer_may_die_in_a_loop_in_a_call_and_at_the_end(start, calm, tmp_path):
    points = ["step-17", "once-30", "end"]
    run = start(stateful.train, {"num_workers": 2, "pauses": points}, workers=1, **JOB)
    for point in points:
        trainer, *loaders = paused(run, point).family()
        assert len(loaders) == (3 if point == "step-17" else 0)  # One stands by.
        run.processes()
        trainer.signal(signal.SIGKILL)
        for loader in loaders:
            loader.wait()
        release(run, point)

    check_same(run, calm)
    assert len(list(tmp_path.glob("chief-*"))) == 1


def test_another_trainer_takes_over_a_call_and_the_end(start, calm, tmp_path):
    points = ["once-20", "end"]
    run = start(stateful.train, {"trainers": 2, "pauses": points}, **JOB)
    for point in points:
        paused(run, point).signal(signal.SIGKILL)
        release(run, point)

    check_same(run, calm)
    assert len(list(tmp_path.glob("chief-*"))) == 1


def test_it_resumes_after_ctrl_c(start, calm):
    arguments = {"num_workers": 1, "pauses": ["step-36"]}
    run = start(stateful.train, arguments, workers=1, **JOB)
    paused(run, "step-36")
    processes = run.processes()
    run.launcher.signal(signal.SIGINT)
    run.expect(INTERRUPTED)
    wait_for(lambda: not any(process.alive for process in processes), "every process to end")
    assert run.out.checkpoints()[-1] == 35
    release(run, "step-36")

    check_same(start(stateful.train, arguments, workers=1, servers=3, **JOB), calm)
