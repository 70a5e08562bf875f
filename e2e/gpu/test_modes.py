"""Trainers that take steps of their own, and gradients that leave during the backward pass."""

from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.programs import local_steps  # noqa: E402
from e2e.python.test_modes import DELTA, check_equals_plain  # noqa: E402
from e2e.python.test_table_jobs import Wide  # noqa: E402
from paceline._core.gpu import Gpu  # noqa: E402

FIELDS = {"seed": local_steps.SEED, "microBatches": 1, "servers": 1}


def train_locally(place, own):
    local_steps.train(own, device=places.settle(place))


def test_async_with_deltas_follows_local_training(place, start):
    run = start(train_locally, {"own": False}, **FIELDS | DELTA)
    run.expect(0)

    expected = local_steps.plain_diloco(False, 1, 1, device=place.reference(), lr=1)
    check_equals_plain(run.out, expected)


def test_easgd_runs_the_programs_own_optimizer(place, start):
    easgd = {"mode": "easgd", "easgd": {"period": 4, "movingRate": 0.3}}
    run = start(train_locally, {"own": True}, **FIELDS | easgd)
    run.expect(0)

    check_equals_plain(run.out, local_steps.plain_easgd(True, 4, 0.3, device=place.reference()))


def test_diloco_swaps_its_replicas_optimizers_on_one_device(place, start):
    diloco = {"mode": "diloco", "diloco": {"period": 4}, "microBatches": 2}
    run = start(train_locally, {"own": True}, **FIELDS | diloco)
    run.expect(0)

    outer = {"lr": 0.7, "momentum": 0.9, "nesterov": True}
    expected = local_steps.plain_diloco(True, 2, 4, device=place.reference(), **outer)
    check_equals_plain(run.out, expected)


def send_early(place):
    wide = Wide(places.settle(place))
    job = paceline.distribute(wide.model, wide.optimizer)
    packs, pack = [], Gpu.pack
    Gpu.pack = lambda gpu, gradients: packs.append(pack(gpu, gradients))
    for x in job.batches(wide.x, 8):
        packs.clear()
        wide.body(job.step, x)
        Path(f"packs-{job.step}-{len(packs)}").touch()
        Path(f"offers-{job._program._task.offer}").touch()


def test_gradients_that_travel_early_may_still_be_changed(place, start, tmp_path):
    run = start(send_early, servers=2, microBatches=1, transport="tcp")
    wide = Wide(place.reference())
    for step, x in enumerate(wide.x.split(8), 1):
        wide.body(step, x)
    run.finish()

    check_close(load_file(run.out.model), wide.model.state_dict())
    # Two buckets and the step's, until the early ones have been in vain too often.
    for name in ("offers-True", "packs-3-3", "packs-15-3", f"packs-{Wide.STEPS}-1"):
        assert (tmp_path / name).exists(), name
