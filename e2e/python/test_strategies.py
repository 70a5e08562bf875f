"""Tables and any optimizer, in each strategy: as in plain PyTorch, and always the same bytes."""

import functools
import math
import signal

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import scripted  # noqa: E402
from e2e.harness.program import INTERRUPTED  # noqa: E402
from e2e.harness.run import Run  # noqa: E402
from e2e.python import calls  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.programs import shop  # noqa: E402

SEED = 3
STRATEGIES = ("ps", "allreduce", "hybrid")
soak = functools.partial(pytest.param, marks=pytest.mark.soak)
plain = functools.cache(shop.plain)


def spec(folder, strategy, *, workers, servers, partitions=None, pauses=(), **fields):
    arguments = {"own": strategy != "ps", "trainers": workers, "pauses": list(pauses)}
    command = calls.command(shop.train, folder, **arguments)
    fields |= {"seed": SEED, "microBatches": shop.MICRO_BATCHES, "checkpoint": {"everySteps": 7}}
    job = scripted.spec(command, workers=workers, servers=servers, strategy=strategy, **fields)
    if partitions:
        job["parameterServers"]["partitions"] = partitions
    return job


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    """A strategy's job on one worker, left alone."""

    @functools.cache
    def calm(strategy):
        folder = tmp_path_factory.mktemp(strategy)
        servers = int(strategy != "allreduce")
        with Run(spec(folder, strategy, workers=1, servers=servers), folder / "out") as run:
            run.expect(0)
            run.finish()
        return run.out

    return calm


def without_keyed(state):
    return {name: value for name, value in state.items() if not name.startswith("keyed")}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_it_equals_plain_pytorch_over_whole_batches(calm, strategy):
    out, (expected, norms, losses) = calm(strategy), plain(strategy != "ps", SEED)

    check_close(without_keyed(load_file(out.model)), without_keyed(expected.model.state_dict()))
    metrics = {"halfWay": losses[0], "atTheEnd": losses[1], "afterwards": losses[1]}
    assert out.result()["metrics"] == pytest.approx(metrics, abs=1e-4)
    for line, norm in zip(out.ledger(), norms, strict=True):
        if math.isfinite(norm):
            assert line["gradNorm"] == pytest.approx(norm, abs=1e-4)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_exported_keyed_tables_have_the_admitted_rows_and_serve_any_id(calm, strategy):
    path, (expected, *_) = calm(strategy).model, plain(strategy != "ps", SEED)
    for name, options in shop.KEYED.items():
        module = expected.model.get_submodule(name)
        table = paceline.open_table(path, f"{name}.weight", seed=SEED, std=options["std"])
        rows, found = table.lookup(shop.KEYS.numpy())

        assert found.tolist() == module.has_row().tolist()
        assert len(table) == found.sum()
        real = np.arange(shop.ROWS) != module.padding_idx
        np.testing.assert_allclose(rows[real], module.weight.detach()[real], rtol=0, atol=1e-4)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_programs_state_dict_has_the_exported_tables(calm, strategy):
    out = calm(strategy)
    saved, exported = torch.load(out.path.parent / "state.pt"), load_file(out.model)

    torch.testing.assert_close(without_keyed(saved), without_keyed(exported), rtol=0, atol=0)


@pytest.mark.parametrize("own", [False, True])
def test_alone(monkeypatch, tmp_path, own):
    monkeypatch.chdir(tmp_path)
    (trained, losses), (expected, _, expected_losses) = shop.train(own), plain(own, 0)

    def state(net):
        keyed = {name: net.get_submodule(name)(shop.KEYS).detach() for name in shop.KEYED}
        return without_keyed(net.state_dict()) | keyed

    check_close(state(trained.model), state(expected.model))
    assert losses == pytest.approx(expected_losses, abs=1e-4)


def test_the_reference_tells_the_cases_apart():
    start, (end, norms, _) = shop.Shop(True, SEED).model.state_dict(), plain(True, SEED)

    moved = {k for k, v in end.model.state_dict().items() if (v - start[k]).abs().max() > 0.003}
    assert start.keys() - moved == {"never.weight", "fixed.weight"}
    assert [n for n, norm in enumerate(norms, 1) if not math.isfinite(norm)] == [shop.OVERFLOWS_AT]
    assert 5 < sum(norm > shop.MAX_NORM for norm in norms) < shop.STEPS - 5
    for module in (end.model.keyed_sgd, end.model.keyed_adagrad):
        assert module.evicted > 10 and 0 < module.has_row().sum() < shop.ROWS


def check_same(run, calm):
    assert run.finish() == calm.check_success()
    assert run.out.result()["metrics"] == calm.result()["metrics"]


def wait_for_pause(run, point):
    run.wait_for((run.out.path.parent / f"paused-{point}").exists, point)


def release(run, point):
    (run.out.path.parent / f"go-{point}").touch()


@pytest.mark.parametrize(
    ("strategy", "workers", "servers", "partitions", "transport"),
    [
        ("ps", 2, 3, 2, "tcp"),
        soak("ps", 3, 2, 1, "auto"),
        soak("ps", 4, 5, None, "grpc"),
        soak("allreduce", 3, 0, None, "tcp"),
        soak("allreduce", 5, 0, None, "auto"),
        soak("hybrid", 3, 2, 1, "tcp"),
        soak("hybrid", 4, 3, 64, "grpc"),
    ],
)
def test_placement_changes_no_byte(
    launch, tmp_path, calm, strategy, workers, servers, partitions, transport
):
    layout = {"workers": workers, "servers": servers, "partitions": partitions}
    run = launch(spec(tmp_path, strategy, transport=transport, **layout))

    check_same(run, calm(strategy))
    assert len(run.out.trainers()) > 1


@pytest.mark.parametrize(
    ("strategy", "servers", "victims"),
    [
        ("hybrid", 3, ["trainer-0", "ps-1", "coordinator-0"]),
        ("allreduce", 0, ["worker-1", "coordinator-0"]),
        soak("hybrid", 2, ["worker-0", "worker-1", "ps-0", "trainer-1"]),
        soak("allreduce", 0, ["trainer-0", "trainer-1", "worker-0"]),
        soak("ps", 2, ["trainer-0", "worker-1", "ps-1", "coordinator-0"]),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, list) else None,
)
def test_deaths_change_no_byte(launch, tmp_path, calm, strategy, servers, victims):
    faults = dict(zip(["step-5", "step-19", "step-33", "step-41"], victims, strict=False))
    run = launch(spec(tmp_path, strategy, workers=2, servers=servers, partitions=3, pauses=faults))
    for point, name in faults.items():
        wait_for_pause(run, point)
        run.wait_for_replacement(run.signal(name, signal.SIGKILL))
        release(run, point)

    check_same(run, calm(strategy))


@pytest.mark.parametrize(
    ("strategy", "before", "after"), [("allreduce", 0, 0), soak("hybrid", 3, 2), soak("ps", 3, 5)]
)
def test_it_resumes_from_a_checkpoint(launch, tmp_path, calm, strategy, before, after):
    job = functools.partial(spec, tmp_path, strategy, workers=1, pauses=["step-37"])
    run = launch(job(servers=before))
    wait_for_pause(run, "step-37")
    run.wait_for_step(36)
    run.launcher.signal(signal.SIGTERM)
    if strategy != "ps":
        # The trainer can save its optimizer's state only once it is through with its micro-batch.
        run.wait_for_stall("awaits the trainer that runs its optimizer")
        release(run, "step-37")
    assert "resumes from step 36." in run.expect(INTERRUPTED)
    release(run, "step-37")

    check_same(launch(job(servers=after)), calm(strategy))


def test_a_signal_to_every_process_leaves_the_trainer_time_to_save(launch, tmp_path, calm):
    job = spec(tmp_path, "allreduce", workers=1, servers=0, pauses=["step-37"])
    run = launch(job)
    wait_for_pause(run, "step-37")
    run.wait_for_step(36)
    for process in run.processes():
        process.signal(signal.SIGTERM)
    run.wait_for_stall("awaits the trainer that runs its optimizer")
    release(run, "step-37")
    assert "resumes from step 36." in run.expect(INTERRUPTED)

    check_same(launch(job), calm("allreduce"))
