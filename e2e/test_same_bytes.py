"""The model's bytes do not depend on how many processes made it, or on how they talk."""

import itertools
import math

import pytest

from e2e.harness import jobs

TRANSPORTS = ["auto", "tcp", "grpc"]
FIELDS = ("model", "micro_batches", "workers", "trainers", "servers", "transport")

# Every count of workers and of servers, and each transport for each model and cut.
COVERING = [
    ("synthetic", 4, 1, 4, 5, "tcp"),
    ("synthetic", 4, 3, 1, 4, "grpc"),
    ("synthetic", 4, 8, 1, 3, "auto"),
    ("synthetic", 7, 2, 3, 2, "grpc"),
    ("synthetic", 7, 5, 1, 5, "auto"),
    ("synthetic", 7, 7, 1, 1, "tcp"),
    ("mlp", 4, 2, 2, 5, "auto"),
    ("mlp", 4, 4, 1, 1, "grpc"),
    ("mlp", 4, 6, 1, 2, "tcp"),
    ("mlp", 7, 3, 1, 3, "tcp"),
    ("mlp", 7, 4, 1, 4, "auto"),
    ("mlp", 7, 8, 1, 2, "grpc"),
]
GRID = itertools.product(["synthetic", "mlp"], [4, 7], range(1, 9), [1], range(1, 6), TRANSPORTS)


@pytest.mark.parametrize(
    FIELDS,
    [
        *COVERING,
        *(pytest.param(*case, marks=pytest.mark.soak) for case in GRID if case not in COVERING),
    ],
)
def test_any_layout_gives_the_same_bytes(
    launch, undisturbed, images, model, micro_batches, workers, trainers, servers, transport
):
    layout = {"workers": workers, "trainers": trainers, "servers": servers}
    layout |= {"microBatches": micro_batches, "transport": transport}
    if model == "mlp":
        spec = jobs.mlp(images, epochs=100, **layout)
    else:
        turns = math.ceil(micro_batches / (workers * trainers))
        spec = jobs.synthetic(compute_ms=4 / turns, **layout)

    run = launch(spec)

    assert run.finish() == undisturbed(spec)
    assert len(run.out.trainers()) >= min(workers * trainers, 2), "one trainer did all the work"


@pytest.mark.sanitize
@pytest.mark.parametrize(("transport", "link"), [("auto", "shm"), ("tcp", "tcp"), ("grpc", "grpc")])
def test_tensors_travel_by_the_chosen_transport(launch, undisturbed, transport, link):
    spec = jobs.synthetic(transport=transport)
    run = launch(spec)
    run.wait_for_step(30)
    received = {
        kind: sum(
            run[worker].metric("paceline_link_bytes_total", transport=kind, direction="received")
            for worker in ("worker-0", "worker-1")
        )
        for kind in ("shm", "tcp", "grpc")
    }

    assert received.pop(link) >= 30 * jobs.MODEL_BYTES
    assert max(received.values()) < jobs.MODEL_BYTES, "the others carry only control messages"
    assert run.finish() == undisturbed(spec)


def test_another_seed_gives_other_bytes(undisturbed, images):
    assert undisturbed(jobs.synthetic(seed=2)) != undisturbed(jobs.synthetic())
    assert undisturbed(jobs.mlp(images, seed=2)) != undisturbed(jobs.mlp(images))


def test_servers_may_outnumber_the_blocks(launch, undisturbed):
    spec = jobs.synthetic(shapes=[(1,)], servers=3, compute_ms=0)
    assert launch(spec).finish() == undisturbed(spec)


def test_a_slow_trainer_is_left_behind_without_losing_a_gradient(launch, undisturbed):
    spec = jobs.synthetic(workers=5, model={"slowTrainers": [0], "slowdown": 40})
    run = launch(spec)

    assert run.finish() == undisturbed(spec)
    pieces = [piece for line in run.out.ledger() for piece in line["contributions"]]
    assert len(pieces) == 4 * jobs.STEPS
    assert sum(piece["trainer"] == 0 for piece in pieces) < jobs.STEPS / 4
