"""A trainer queues its next micro-batch, and the update before it, ahead of the job's word."""

import collections
import json
import math
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places, pretend, queueing  # noqa: E402
from e2e.harness.program import BAD_INPUT  # noqa: E402
from e2e.harness.run import failure  # noqa: E402
from e2e.python import calls  # noqa: E402
from paceline._core import cuda  # noqa: E402

pytestmark = pytest.mark.skipif(not pretend.IS_POSSIBLE, reason="needs the pretend device")

BATCH, STEPS, FIRST_FAULT = 12, 60, 22
BAD_STEPS, JUMPS = range(20, STEPS, 17), range(27, STEPS, 17)
LATE_WEIGHTS, WIDE_MEANS = range(33, STEPS, 17), range(30, STEPS, 17)


def count_forecasts(job):
    """Has this process note what became of each micro-batch that it began ahead."""
    ahead, counts = job._program._ahead, collections.Counter()
    compare = ahead._compare_with_job

    def counted():
        crosses = ahead._has_unconfirmed_update
        compare()
        is_undone = ahead._has_unconfirmed_update
        counts["undone" if is_undone else "void" if ahead._is_void else "right"] += crosses
        calls.publish(f"forecasts-{os.getpid()}", json.dumps(counts))

    ahead._compare_with_job = counted


def forecasts(folder):
    counts = (json.loads(path.read_text()) for path in folder.glob("forecasts-*"))
    return sum(map(collections.Counter, counts), collections.Counter())


def fall_while_a_peer_is_ahead(step, number):
    """That peer has then updated its weights by a mean that is never going to be whole."""
    deadline = time.monotonic() + 0.5
    while not Path(f"ahead-{step + 1}").exists():
        if time.monotonic() > deadline:
            return
        time.sleep(0.005)
    if calls.is_first("fell"):
        os.kill(os.getpid(), number)


def train(place, trainers=1, fault=0, has_room=True, goes_by="job"):
    device = places.settle(place)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 3)).to(device)
    model.register_buffer("wide", torch.zeros(8, dtype=torch.float64).to(device))
    model[2].bfloat16()
    # With Nesterov's momentum, a step overwrites its gradients.
    optimizers = [
        torch.optim.AdamW(model[:2].parameters(), 0.01),
        torch.optim.SGD(model[2].parameters(), 0.1, momentum=0.9, nesterov=True, foreach=True),
    ]
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizers[0], 0.97)
    count = BATCH * STEPS
    inputs = torch.randn(count, 8)
    inputs[[BATCH * (step - 1) for step in BAD_STEPS]] = torch.nan
    scales = torch.ones(count)
    scales[[BATCH * (step - 1) for step in JUMPS]] = 1e4
    steps = torch.arange(count) // BATCH + 1
    data = torch.utils.data.TensorDataset(inputs, torch.randint(3, (count,)), scales, steps)
    if not has_room:
        cuda.spare_bytes = lambda _: 0
    calls.meet(trainers)
    job = paceline.distribute(model, optimizers, scheduler=scheduler, clip_grad_norm=3)

    first_group, second_group = (optimizer.param_groups[0] for optimizer in optimizers)
    step_by = {
        "job": lambda: job.step,
        "scheduler": lambda: scheduler.last_epoch + 1,
        "rate": lambda: round(math.log(first_group["lr"] / 0.01, 0.97)) + 1,
    }[goes_by]
    latest = 0
    for x, y, scale, step in job.batches(data, BATCH):
        if not latest:
            count_forecasts(job)
        if job._program._task.foreseen and not job._program._task.same_weights:
            Path(f"ahead-{int(step[0])}").touch()
            assert step[0] - 1 not in BAD_STEPS or model[0].weight.isfinite().all()
        if step[0] in WIDE_MEANS:  # The device cannot foresee what the step makes of these.
            model.wide += x.double().mean(0).to(device)
        queueing.keep_busy(place, 0.01 if has_room else 0)
        hidden = model[1](model[0](x.to(device, non_blocking=True)))
        logits = model[2](hidden.bfloat16()).float()
        loss = F.cross_entropy(logits, y.to(device, non_blocking=True), ignore_index=0)
        loss = loss * (float(scale.max()) + model.wide.sum().float())
        if (now := step_by()) > latest:  # Like `if job.step > 100: thaw()`, it is not taken back.
            latest, second_group["weight_decay"] = now, now / 1000
        (loss * (1 + latest / 100)).backward()
        queueing.keep_busy(place, 0.02 if has_room else 0)
        job.log(loss=loss, step=job.step)
        for optimizer in optimizers:
            optimizer.step()
        if step[0] in LATE_WEIGHTS and job.micro_batch == 2:
            job.weight(7)  # The all-reduce has begun with another.
        if fault and job.micro_batch == 2 and job.step >= FIRST_FAULT and not Path("fell").exists():
            fall_while_a_peer_is_ahead(job.step, fault)


FIELDS = {"microBatches": 3, "checkpoint": {"everySteps": 25}}


def results(run):
    digest = run.finish()
    assert run.out.result()["rollbacks"] == 0
    return digest, [(line["step"], line.get("loss")) for line in run.out.ledger()]


@pytest.fixture(scope="module")
def waiting(start_in, tmp_path_factory):
    """The results of a job whose device has no room for a backup."""
    folder = tmp_path_factory.mktemp("waiting")
    with start_in(folder, train, {"has_room": False}, **FIELDS) as run:
        expected = results(run)
        assert run.out.result()["skippedSteps"] == len(BAD_STEPS)
    assert not list(folder.glob("ahead-*"))
    return expected


@pytest.mark.parametrize(
    ("workers", "goes_by", "fault"),
    [
        (3, "job", signal.SIGKILL),
        (3, "scheduler", signal.SIGKILL),
        pytest.param(3, "job", signal.SIGSTOP, marks=pytest.mark.soak),
        pytest.param(1, "job", 0, marks=pytest.mark.soak),
    ],
)
def test_skips_checks_checkpoints_and_faults_change_no_bit(
    start, waiting, tmp_path, workers, goes_by, fault
):
    arguments = {"trainers": workers, "goes_by": goes_by, "fault": int(fault)}
    assert results(start(train, arguments, workers=workers, **FIELDS)) == waiting
    assert (tmp_path / "fell").exists() == bool(fault)
    counts = forecasts(tmp_path)
    assert counts["right"] > 0 and counts["undone"] > 0, counts


def test_a_script_that_goes_by_its_rate_is_never_in_a_step_before_its_job(start, waiting, tmp_path):
    assert results(start(train, {"goes_by": "rate"}, **FIELDS)) == waiting
    assert not list(tmp_path.glob("ahead-*"))


def reuse_what_is_collected(place):
    device = places.settle(place)
    model = nn.Linear(1, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0)
    job = paceline.distribute(model, optimizer)
    ids, tensors, total, ran_ahead = [], [torch.zeros(()).to(device)], np.zeros(()), False
    for step in job.steps(torch.arange(80.0), 8):
        for x in step:
            ids[:], total[...] = x.tolist(), x.sum()
            tensors[0].fill_(float(x[0]))
            job.collect(ids=ids, firsts=tensors)
            job.log(total=total)
            model(x[:, None].to(device, non_blocking=True)).mean().backward()
            ran_ahead |= job._program._task.foreseen
        expected = list(range(8 * step.number - 8, 8 * step.number))
        assert step.collected["ids"] == expected
        assert list(map(float, step.collected["firsts"])) == expected[::2]
        assert step.logged["total"] == sum(expected) / 4
        optimizer.zero_grad()
    assert ran_ahead


def test_the_next_body_cannot_change_what_the_last_has_collected_or_logged(start):
    start(reuse_what_is_collected, microBatches=4, backoffLimit=0).finish()


def fail(place, how):
    device = places.settle(place)
    model = nn.Linear(4, 4).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    job = paceline.distribute(model, optimizer)
    batches = iter(job.batches(torch.arange(1.0, 41).repeat(4, 1).T, 1))  # Held, as by tqdm.
    for x in batches:
        queueing.keep_busy(place, 0.02)
        if x[0, 0] == 30 and how == "raises":
            raise KeyError(f"no such label (ahead: {job._program._task.foreseen})")
        model(x.to(device, non_blocking=True)).square().mean().mul(1e-4).backward()
        optimizer.step()
        if x[0, 0] == 30:
            model.bias.data.add_(1)


def test_an_error_in_a_body_that_is_ahead_does_not_take_the_step_before_with_it(start):
    run = start(fail, {"how": "raises"}, microBatches=1, check={"fraction": 0}, backoffLimit=0)
    assert "no such label (ahead: True)" in failure(run)
    assert run.out.result()["step"] == 29


def test_a_write_to_the_weights_is_refused_before_its_step_counts(start):
    run = start(fail, {"how": "writes"}, microBatches=1, check={"fraction": 0})
    assert "the program changed weight or bias itself" in failure(run, BAD_INPUT)
    assert run.out.result()["step"] == 29
