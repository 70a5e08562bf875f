"""Every strategy gives the bytes of one worker and one server, in any layout, after any fault."""

import contextlib
import itertools
import time
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from e2e.harness import jobs
from e2e.harness.namespaces import Network
from e2e.harness.program import BAD_INPUT, INTERRUPTED, paceline

STRATEGIES = ["ps", "allreduce", "hybrid"]
FIELDS = ("strategy", "workers", "trainers", "servers", "partitions", "transport")
COVERING = [
    ("ps", 3, 1, 3, None, "auto"),
    ("ps", 2, 2, 4, 1, "tcp"),
    ("ps", 1, 3, 5, 2, "grpc"),
    ("allreduce", 1, 2, 1, None, "auto"),
    ("allreduce", 3, 1, 1, None, "tcp"),
    ("allreduce", 2, 3, 1, None, "grpc"),
    ("allreduce", 8, 1, 1, None, "auto"),
    ("hybrid", 2, 2, 1, None, "tcp"),
    ("hybrid", 4, 1, 3, 64, "auto"),
    ("hybrid", 3, 1, 2, 1, "grpc"),
]
GRID = itertools.product(STRATEGIES, [1, 2, 5], [1, 2], [1, 3], [None, 1, 2], ["auto", "tcp"])


@pytest.fixture
def digest(undisturbed):
    return undisturbed(jobs.with_tables("ps"))


@pytest.fixture
def running(launch):
    """Returns once the job is past a checkpoint, and every trainer has worked."""

    def running(strategy, workers=2, **changes):
        run = launch(jobs.with_tables(strategy, workers=workers, **changes))
        run.wait_for_step(25)
        run.wait_for_trainers(range(workers))
        return run

    return running


@pytest.mark.parametrize(
    FIELDS, [*COVERING, *(pytest.param(*case, marks=pytest.mark.soak) for case in GRID)]
)
def test_any_layout_gives_the_same_bytes(
    launch, undisturbed, strategy, workers, trainers, servers, partitions, transport
):
    layout = {"workers": workers, "trainers": trainers, "servers": servers, "transport": transport}
    spec = jobs.with_tables(strategy, microBatches=7, compute_ms=2, **layout)
    if partitions:
        spec["parameterServers"]["partitions"] = partitions
    run = launch(spec)

    assert run.finish() == undisturbed(spec)
    assert len(run.out.trainers()) >= min(workers * trainers, 2), "one trainer did all the work"


@pytest.mark.parametrize(
    ("strategy", "victim"),
    [
        *(("ps", role) for role in ("ps-1", "worker-0")),
        *(("allreduce", role) for role in ("coordinator-0", "worker-1", "trainer-0")),
        *(("hybrid", role) for role in ("coordinator-0", "ps-0", "worker-0", "trainer-1")),
        pytest.param("allreduce", "worker-0", marks=pytest.mark.sanitize),
        pytest.param("hybrid", "ps-1", marks=pytest.mark.sanitize),
    ],
)
def test_only_a_dead_server_costs_a_rollback(digest, running, strategy, victim):
    run = running(strategy, compute_ms=7)
    run.wait_for_replacement(run.signal(victim, SIGKILL))
    run.wait_for_trainers([0, 1], since=time.time())

    assert run.status()["generation"] == (2 if victim.startswith("ps") else 1)
    assert run.finish() == digest


@pytest.mark.parametrize(
    ("strategy", "transport", "mebibytes", "gradients"),
    [
        ("allreduce", "tcp", 2, "fp32"),
        pytest.param("allreduce", "auto", 0, "fp32", marks=pytest.mark.soak),
        pytest.param("allreduce", "auto", 40, "bf16", marks=pytest.mark.soak),
        pytest.param("hybrid", "tcp", 40, "bf16", marks=pytest.mark.soak),
    ],
)
def test_a_grid_of_workers_gives_the_same_bytes_through_a_death(
    launch, strategy, transport, mebibytes, gradients
):
    """Above 16 workers, gradients and means pass through relays."""
    shapes = [*jobs.SHAPES, (mebibytes << 18 | 1,)]
    fields = {"shapes": shapes, "microBatches": 19, "batchSize": 30, "gradients": gradients}

    def spec(steps, **layout):
        return jobs.with_tables(strategy, steps=steps, compute_ms=0, **fields, **layout)

    run = launch(spec(jobs.ENDLESS, workers=19, transport=transport))
    run.wait_for(lambda: run.status().get("groupWorkers") == 19, "a group of all workers")
    run.advance(3, "coordinator-0")
    run.signal("worker-0", SIGKILL)
    run.wait_for_trainers([0], since=time.time())
    run.advance(3, "coordinator-0")
    assert run.status()["generation"] == 1
    ledger = run.out.ledger()
    run.interrupt()

    alone = launch(spec(len(ledger), workers=1), out="alone")
    alone.finish()
    for ours, theirs in zip(ledger, alone.out.ledger(), strict=True):
        assert (ours["loss"], ours["gradNorm"]) == (theirs["loss"], theirs["gradNorm"])


@pytest.mark.parametrize("transport", ["tcp", "grpc"])
def test_the_state_outlives_every_worker_that_began_with_it(digest, running, transport):
    run = running("allreduce", transport=transport, checkpoint={}, compute_ms=10)
    for victim in ("worker-0", "worker-1"):
        run.wait_for_replacement(run.signal(victim, SIGKILL))
        run.wait_for_trainers([0, 1], since=time.time())

    assert run.status()["generation"] == 1
    assert run.finish() == digest


@pytest.mark.parametrize("strategy", ["allreduce", "hybrid"])
def test_when_all_workers_die_the_job_goes_back_to_a_checkpoint(digest, running, strategy):
    run = running(strategy)
    run.launcher.signal(SIGSTOP)  # So that none is replaced before the last is dead.
    for victim in ("worker-0", "worker-1"):
        run.signal(victim, SIGKILL)
    run.launcher.signal(SIGCONT)

    run.wait_for(lambda: run.status()["generation"] == 2, "the rollback")
    assert run.finish() == digest


@pytest.mark.parametrize("victim", ["coordinator-0", "worker-0", "trainer-0"])
def test_all_reduce_goes_on_past_a_frozen_role(digest, running, victim):
    run = running("allreduce", compute_ms=7)
    run.signal(victim, SIGSTOP)
    run.advance(25, "worker-1")
    run.signal(victim, SIGCONT)

    run.wait_for_trainers([0, 1], since=time.time())
    assert run.status()["generation"] == 1
    assert run.finish() == digest


def test_the_last_worker_to_leave_takes_a_checkpoint_first(digest, by_hand):
    job = by_hand(jobs.with_tables("allreduce", checkpoint={}))
    job.start_all()
    job.wait_for_trainers([0, 1])
    assert job.exit_status(job.signal("worker-0", SIGTERM)) == INTERRUPTED
    job.advance(5, "worker-1")
    assert job.out.checkpoints() == [0]

    reached = job.out.step()
    assert job.exit_status(job.signal("worker-1", SIGTERM)) == INTERRUPTED
    assert job.out.checkpoints()[-1] >= reached

    job.start("worker-0")
    assert job.exit_status(job["coordinator-0"]) == 0
    assert job.out.check_success() == digest


@pytest.mark.usefixtures("needs_namespaces")
def test_of_two_workers_that_cannot_reach_each_other_one_is_left_out(digest, by_hand):
    names = ["coordinator-0", "worker-0", "worker-1", "worker-2"]
    with contextlib.closing(Network(names)) as network, network.inside("hub"):
        network.separate("worker-1", "worker-2")
        job = by_hand(jobs.with_tables("allreduce", workers=3), hosts=network.hosts)
        for name in names:
            with network.inside(name):
                job.start(name)

        job.wait_for_stall("does not answer", "worker-2")
        assert job.exit_status(job["coordinator-0"]) == 0
        assert job.out.check_success() == digest


@pytest.mark.parametrize(
    ("strategy", "servers", "partitions"), [("ps", 5, 2), ("hybrid", 1, 1), ("allreduce", 1, 1)]
)
def test_tables_resume_in_another_layout(digest, running, launch, strategy, servers, partitions):
    assert running(strategy, servers=3).interrupt() < jobs.STEPS
    spec = jobs.with_tables(strategy, workers=3, servers=servers)
    spec["parameterServers"]["partitions"] = partitions

    assert launch(spec).finish() == digest


@pytest.mark.parametrize(
    ("tables", "servers", "decided"),
    [(True, None, "allreduce"), (False, 0, "allreduce"), (True, 2, "hybrid"), (False, 2, "ps")],
)
def test_auto_is_decided_once(launch, undisturbed, tables, servers, decided):
    spec = jobs.with_tables("auto") if tables else jobs.synthetic()
    first = {field: value for field, value in spec.items() if field != "parameterServers"}
    if servers is not None:
        first["parameterServers"] = {"replicas": servers}
    run = launch(first)
    run.wait_for_step(5)
    assert ("ps-0" in run.roles()) == (decided != "allreduce")
    run.interrupt()

    other = "hybrid" if decided == "ps" else "ps"
    assert f'was "{decided}"' in launch(spec | {"strategy": other}).expect(BAD_INPUT)

    # With servers if it had none, and the other way round.
    second = spec if decided == "allreduce" else first | {"parameterServers": {"replicas": 0}}
    run = launch(second)
    run.wait_for_trainers([0, 1], since=time.time())
    assert ("ps-0" in run.roles()) == (decided != "allreduce")
    assert run.finish() == undisturbed(spec)


@pytest.mark.parametrize("source", ["model.safetensors", f"checkpoints/step-{jobs.STEPS:09}"])
def test_a_new_job_starts_from_exported_tables(launch, tmp_path, digest, source):
    trained = launch(jobs.with_tables("hybrid", compute_ms=0), out="trained")
    assert trained.finish() == digest
    spec = jobs.with_tables("allreduce", steps=2, initFrom=str(trained.out.path / source))
    run = launch(spec)
    run.finish()

    exported = paceline("export", run.out.checkpoint(0), "-o", tmp_path / "start.safetensors")
    assert exported.stdout.strip() == digest
