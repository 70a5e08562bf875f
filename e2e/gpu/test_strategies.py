"""Jobs in lockstep: as in plain PyTorch, and the same bytes wherever they run and whatever dies."""

import functools
import signal

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

from e2e.gpu import medley, places  # noqa: E402
from e2e.harness.program import INTERRUPTED  # noqa: E402
from e2e.python import calls  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402

FIELDS = {
    "seed": medley.SEED,
    "microBatches": medley.MICRO_BATCHES,
    "checkpoint": {"everySteps": 3},
}
plain = functools.cache(medley.plain)


def check_equals_plain(out, expected):
    state, steps, metrics = expected
    assert out.result()["metrics"] == pytest.approx(metrics, abs=1e-4)
    last, _ = torch.load(out.path.parent / "state.pt")
    check_close(last, state)
    exported = load_file(out.model)
    assert all(torch.equal(exported[name], last[name]) for name in last.keys() - {"keyed.weight"})
    counted = {line["step"]: line for line in out.ledger() if not line.get("skipped")}
    assert counted.keys() == steps.keys()
    for step, line in counted.items():
        assert (line["loss"], line["gradNorm"]) == pytest.approx(steps[step], abs=1e-3)


@pytest.fixture(scope="module")
def calm(start_in, tmp_path_factory):
    """A resident job of one trainer, left alone."""
    folder = tmp_path_factory.mktemp("calm")
    with start_in(folder, medley.train, {"own": True}, **FIELDS) as run:
        run.finish()
    return run.out


def test_the_reference_tells_the_cases_apart(place):
    first = medley.Medley(place.reference(), True, medley.SEED).state()
    last, steps, _ = plain(place.reference(), True)

    still = {name for name in last if (last[name] - first[name]).abs().max() < 0.001}
    assert still == {"unused", "frozen"}
    assert sum(norm > medley.MAX_NORM for _, norm in steps.values()) > 2


def test_allreduce_equals_plain_pytorch(place, calm):
    check_equals_plain(calm, plain(place.reference(), True))


def test_hybrid_equals_plain_pytorch_and_its_updates_never_wait(place, start, tmp_path):
    run = start(medley.train, {"own": False, "loaders": 1}, servers=2, **FIELDS)
    run.finish()

    check_equals_plain(run.out, plain(place.reference(), False))
    assert [path.name for path in tmp_path.glob("reads-*")] == ["reads-0"]


@pytest.mark.parametrize(
    ("own", "trainers", "fields"),
    [
        (False, 1, {"strategy": "ps", "servers": 2}),
        (True, 2, {"gpu": {"shared": True}}),
        (False, 2, {"gpu": {"reduction": "nccl"}}),
        (False, 1, {"mode": "async", "servers": 1, "microBatches": 1}),
    ],
    ids=["ps", "shared", "nccl-adds", "async"],
)
def test_it_equals_plain_pytorch(place, start, own, trainers, fields):
    fields = FIELDS | fields
    run = start(medley.train, {"own": own, "trainers": trainers}, workers=trainers, **fields)
    run.expect(0)

    check_equals_plain(run.out, plain(place.reference(), own, fields["microBatches"]))
    assert len(run.out.trainers()) == trainers


def test_alone_it_needs_no_device_library(place, tmp_path):
    command = calls.command(medley.train, tmp_path, place=place.name, own=True)
    # The package takes no other device than CUDA's for one, unless the library has such a name.
    missing = tmp_path / ("missing.so" if place.is_real else places.STAND_IN.name)
    done = calls.alone([*place.wrapper(PACELINE_DEVICE_LIBRARY=missing), *command])
    assert done.returncode == 0, done.stderr

    state, metrics = torch.load(tmp_path / "state.pt")
    expected_state, _, expected_metrics = plain(place.reference(), True, 1, 0)
    check_close(state, expected_state)
    assert metrics == pytest.approx(expected_metrics, abs=1e-4)


def check_same(run, calm):
    assert run.finish() == calm.check_success()
    assert run.out.result()["metrics"] == calm.result()["metrics"]


def at_pause(run, point, act):
    folder = run.out.path.parent
    run.wait_for((folder / f"paused-{point}").exists, point)
    act()
    (folder / f"go-{point}").touch()


def kill(run, *names):
    for role in [run.signal(name, signal.SIGKILL) for name in names]:
        run.wait_for_replacement(role)


def ask_to_stop(run):
    """Its checkpoint has to wait for the trainer, which holds the weights."""
    run.launcher.signal(signal.SIGTERM)
    run.wait_for(lambda: "Stopping" in run.status().values(), "the job to be stopping")


@pytest.mark.parametrize(
    ("workers", "trainers", "victims"),
    [
        (1, 2, [["trainer-1"]]),
        (2, 1, [["trainer-0"], ["worker-1"], ["worker-0", "worker-1"]]),
        pytest.param(2, 2, [["trainer-3"], ["worker-0"]], marks=pytest.mark.soak),
    ],
    ids=["1x2", "2x1", "2x2"],
)
def test_placement_and_deaths_change_no_byte(start, calm, workers, trainers, victims):
    faults = dict(zip(["step-3", "step-6", "step-11"], victims, strict=False))
    arguments = {"own": True, "trainers": workers * trainers, "pauses": list(faults)}
    run = start(medley.train, arguments, workers=workers, trainers=trainers, **FIELDS)
    for point, names in faults.items():
        at_pause(run, point, functools.partial(kill, run, *names))

    check_same(run, calm)
    assert len(run.out.trainers()) > 1


def test_it_resumes_after_its_only_trainers_death_and_after_a_stop(start, calm):
    # Step 5 is the first to change the weights after the checkpoint of step 3, since 4 overflows.
    arguments = {"own": True, "pauses": ["step-2", "step-6"]}
    run = start(medley.train, arguments, **FIELDS)
    at_pause(run, "step-2", lambda: kill(run, "trainer-0"))
    at_pause(run, "step-6", lambda: ask_to_stop(run))
    run.expect(INTERRUPTED)
    assert 5 <= run.out.checkpoints()[-1] < sum(medley.LOOPS)

    check_same(start(medley.train, arguments, **FIELDS), calm)
