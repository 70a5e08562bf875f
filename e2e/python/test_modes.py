"""The same programs in the modes async, easgd and diloco."""

import functools
import json
import signal

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import scripted  # noqa: E402
from e2e.harness.run import Run  # noqa: E402
from e2e.python import calls  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.programs import local_steps, marks  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402

soak = functools.partial(pytest.param, marks=pytest.mark.soak)
DELTA = {"mode": "async", "async": {"push": "delta"}}
REPLICAS, PERIOD = 3, 4
DILOCO = {"mode": "diloco", "diloco": {"period": PERIOD}, "microBatches": REPLICAS}


def spec(function, folder, fields, *, workers=1, **arguments):
    command = calls.command(function, folder, **arguments)
    defaults = {"seed": local_steps.SEED, "microBatches": 1}
    return scripted.spec(command, workers=workers, **defaults | fields)


def check_equals_plain(out, expected):
    state, metrics, seen = expected
    check_close(load_file(out.model), state)
    assert out.result()["metrics"] == pytest.approx(metrics, abs=1e-4)
    assert local_steps.seen_in(out.path.parent) == seen


def train_after_refusals(field, own):
    for table, way_out in (
        (torch.nn.Embedding(5, 2, sparse=True), "sparse=False, or `mode: sync`"),
        (paceline.Embedding(2), "`mode: sync`"),
    ):
        with refused(f"weight is a table, which `{field}` cannot train. Use {way_out}"):
            paceline.distribute(table, torch.optim.SGD(table.parameters()))
    model = torch.nn.BatchNorm1d(2)
    optimizer = torch.optim.Adam(model.parameters())
    with refused("shared_buffers names 'weight', which is not among the buffers"):
        paceline.distribute(model, optimizer, shared_buffers=["running_var", "weight"])
    with refused("shared_buffers takes True or a list of names"):
        paceline.distribute(model, optimizer, shared_buffers="running_var")
    model.weight.sum().backward()
    optimizer.step()
    with refused(f"Adam has loaded state, but with `{field}`"):
        paceline.distribute(model, optimizer)
    local_steps.train(own)


@pytest.mark.parametrize("own", [False, True])
def test_one_trainer_that_pushes_deltas_follows_local_training(launch, tmp_path, own):
    run = launch(spec(train_after_refusals, tmp_path, DELTA, field="async.push: delta", own=own))
    run.expect(0)

    check_equals_plain(run.out, local_steps.plain_diloco(own, replicas=1, period=1, lr=1))
    assert run.out.result()["step"] == 50


@pytest.mark.parametrize("own", [False, soak(True)])
def test_easgd_keeps_adam_local_and_shows_the_centre(launch, tmp_path, own):
    easgd = {"mode": "easgd", "easgd": {"period": PERIOD, "movingRate": 0.3}}
    run = launch(spec(train_after_refusals, tmp_path, easgd, field="mode: easgd", own=own))
    run.expect(0)

    check_equals_plain(run.out, local_steps.plain_easgd(own, PERIOD, rate=0.3))


@pytest.fixture(scope="module")
def calm_diloco(tmp_path_factory):
    """One trainer computes every replica, and so goes through each round's steps three times."""

    @functools.cache
    def calm(own):
        folder = tmp_path_factory.mktemp("diloco")
        with Run(spec(local_steps.train, folder, DILOCO, own=own), folder / "out") as run:
            run.expect(0)
        return run.out

    return calm


@pytest.mark.parametrize("own", [False, True])
def test_diloco_equals_plain_pytorch(calm_diloco, own):
    outer = {"lr": 0.7, "momentum": 0.9, "nesterov": True}

    check_equals_plain(calm_diloco(own), local_steps.plain_diloco(own, REPLICAS, PERIOD, **outer))
    assert calm_diloco(own).result()["step"] == 8 + 6


@pytest.mark.parametrize(
    ("own", "workers", "loaders", "kills"),
    [
        (True, 2, 1, {10: False}),
        soak(True, 1, 2, {3: False, 31: True}),
        soak(False, 2, 0, {18: True, 29: False}),
        soak(False, 4, 1, {}),
    ],
)
def test_workers_loaders_and_deaths_change_no_byte_of_diloco(
    launch, tmp_path, calm_diloco, own, workers, loaders, kills
):
    arguments = {"own": own, "trainers": workers, "loaders": loaders, "kills": kills}
    run = launch(spec(local_steps.train, tmp_path, DILOCO, workers=workers, **arguments))
    run.expect(0)

    calm = calm_diloco(own)
    assert run.out.check_success() == calm.check_success()
    assert run.out.result()["metrics"] == calm.result()["metrics"]
    assert local_steps.seen_in(tmp_path) == local_steps.seen_in(calm.path.parent)
    assert len(list(tmp_path.glob("killed-*"))) == len(kills)
    assert len(run.out.trainers()) >= min(workers, 2)


@pytest.mark.soak
def test_a_servers_death_changes_no_byte_of_diloco(launch, tmp_path, calm_diloco):
    run = launch(spec(local_steps.train, tmp_path, DILOCO, own=True, pause=23))
    run.wait_for((tmp_path / "paused").exists, "the pause")
    run.wait_for_replacement(run.signal("ps-1", signal.SIGKILL))
    (tmp_path / "go").touch()
    run.expect(0)

    assert run.out.check_success() == calm_diloco(True).check_success()


def count_in_a_table(shared):
    """Each sample lowers its own row by 1, and each trainer leaves its mark in two buffers."""
    model = torch.nn.Embedding(60, 2, sparse=True, _weight=torch.zeros(60, 2))
    with refused("servers cannot run NAdam.*needs `async.push: delta`"):
        paceline.distribute(dense := torch.nn.Linear(2, 2), torch.optim.NAdam(dense.parameters()))
    for name in marks.BUFFERS:
        model.register_buffer(name, torch.zeros(()))
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    job = paceline.distribute(model, optimizer, shared_buffers=shared)
    calls.meet(2)
    job.once(dict)  # A job with tables that begins with a loop tries one body out, on one trainer.
    for ids in job.batches(range(60), batch_size=4, epochs=3, shuffle=True, num_workers=1):
        for name, mark in marks.note(dict(model.named_buffers())).items():
            model.get_buffer(name).fill_(mark)
        model(ids).sum().backward()
        optimizer.step()
    job.log(total=job.once(lambda: model(torch.arange(60)).sum().item()))


@pytest.mark.parametrize(
    ("shared", "expected"), [(["second"], {"second"}), soak(True, {"first", "second"})]
)
def test_async_trains_a_table_and_shares_the_marked_buffers(launch, tmp_path, shared, expected):
    run = launch(spec(count_in_a_table, tmp_path, {"mode": "async"}, workers=2, shared=shared))
    run.expect(0)

    assert load_file(run.out.model)["weight"].tolist() == [[-3, -3]] * 60
    assert run.out.result()["metrics"] == {"total": -3 * 120}
    assert marks.found_shared(tmp_path) == expected


@pytest.mark.parametrize(
    "fields", [DELTA, {"mode": "easgd", "easgd": {"period": 2}}], ids=["delta", "easgd"]
)
def test_arrays_share_the_marked_buffers_and_keep_their_own_carry(launch, tmp_path, fields):
    run = launch(spec(marks.with_arrays, tmp_path, fields, workers=2))
    run.expect(0)

    assert marks.found_shared(tmp_path) == {"second"}


@pytest.mark.parametrize("fields", [{"mode": "async"}, DELTA], ids=["gradient", "delta"])
def test_a_dead_trainers_batch_keeps_its_samples_epoch_and_seed(launch, tmp_path, fields):
    run = launch(spec(marks.die_with_a_batch, tmp_path, fields, workers=2))
    run.expect(0)

    lost = json.loads((tmp_path / "lost").read_text())
    again = json.loads((tmp_path / "again").read_text())
    assert again.pop("step") > lost.pop("step") + marks.SAMPLES
    assert again == lost
    assert load_file(run.out.model)["counts"].tolist() == [marks.EPOCHS] * marks.SAMPLES
