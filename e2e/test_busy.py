"""Being busy is not being dead: a job with nothing wrong keeps its workers and its steps."""

import time
from signal import SIGCONT, SIGKILL, SIGSTOP, Signals

import pytest

from e2e.harness import jobs
from e2e.harness.load import busy_processes, held_thread
from e2e.harness.program import INTERRUPTED, paceline

NO_CHECKPOINTS = {"everySeconds": 10**6}
SOAK = [pytest.mark.soak, pytest.mark.timeout(3600)]
# With Adam's three arrays, 128 MiB and 2 GiB of state.
SMALL, LARGE = 2**23, 2**27


def heavy(floats, servers, **spec):
    optimizer = {"adam": {"lr": 0.01, "amsgrad": True}}
    defaults = {"steps": jobs.ENDLESS, "microBatches": 2, "optimizer": optimizer}
    return jobs.synthetic(shapes=[(floats,)], servers=servers, compute_ms=0, **defaults | spec)


def members(run):
    return run["coordinator-0"].request("GET", "/v1/members").json()["members"]


def member(run, name):
    return next(each for each in members(run) if f"{each['role']}-{each['index']}" == name)


def upsets(run):
    """Whatever shows that a process was given up, or that steps were taken again."""
    silences = [each for each in run.out.events("straggling") if each["cause"] == "silent"]
    kinds = ("lost", "restarted", "rolled_back")
    return silences + [each for kind in kinds for each in run.out.events(kind)]


def group_sizes(run):
    log = (run.out.path / "logs/coordinator-0.log").read_text()
    return [
        int(line.split(" workers all-reduce")[0].split()[-1])
        for line in log.splitlines()
        if " workers all-reduce from" in line
    ]


@pytest.mark.parametrize("servers", [0, 2])
@pytest.mark.parametrize(
    ("floats", "crowd", "attempt"),
    [(SMALL, 4, 0), *(pytest.param(LARGE, 16, attempt, marks=SOAK) for attempt in range(5))],
)
def test_checkpoints_and_a_joiner_on_a_busy_machine(launch, servers, floats, crowd, attempt):
    # Every worker that all-reduces holds all the state, so three large ones need over 12 GiB.
    workers = 2 if floats == LARGE and servers == 0 else 3
    # With a micro-batch fewer the joiner would be a spare, whose work counts only by luck.
    spec = heavy(floats, servers, microBatches=workers, checkpoint={"everySteps": 2, "keep": 1})
    with busy_processes(crowd):
        run = launch(spec | {"seed": attempt, "workers": {"replicas": workers - 1}})
        run.patience, run.poll_interval = 900, 0.2
        run.wait_for(lambda: any(run.out.checkpoints()), "a checkpoint")
        run.wait_for_trainers(range(workers - 1))
        paceline("scale", run.out.path, "--workers", workers)
        run.wait_for(lambda: len(run.out.trainers()) == workers, "work from the joiner")
        first = run.out.checkpoints()[-1]
        run.wait_for(lambda: run.out.checkpoints()[-1] > first, "another checkpoint")
        silence = max(each["longestSilenceSeconds"] for each in members(run))

    print(f"the longest silence was {silence:.2f} s, in {run.out.step()} steps")
    assert upsets(run) == []
    assert group_sizes(run) == sorted(set(group_sizes(run)))
    assert run.status()["generation"] == 1


@pytest.mark.parametrize("way", ["SIGINT", "SIGHUP", "SIGTERM", "stop"])
@pytest.mark.parametrize("servers", [0, 2])
@pytest.mark.parametrize(("floats", "crowd"), [(SMALL, 4), pytest.param(LARGE, 16, marks=SOAK)])
def test_a_stop_keeps_the_steps_on_a_busy_machine(launch, servers, floats, crowd, way):
    def run_to(step):
        run = launch(heavy(floats, servers, checkpoint=NO_CHECKPOINTS | {"keep": 1}))
        run.patience, run.poll_interval = 900, 0.1
        run.wait_for_step(step)
        return run

    with busy_processes(crowd):
        run = run_to(1)
        asked, began = run.out.step(), time.monotonic()
        paceline("stop", run.out.path) if way == "stop" else run.launcher.signal(Signals[way])
        console = run.expect(INTERRUPTED)
        saved = run.out.checkpoints()[-1]
        print(f"{way} at step {asked} saved step {saved} in {time.monotonic() - began:.0f} s")
        assert asked <= saved == run.out.step()
        assert f"resumes from step {saved}." in console
        assert run_to(saved + 1).out.events("rolled_back") == []


@pytest.mark.parametrize(("name", "servers"), [("worker-1", 0), ("ps-1", 2)])
def test_a_held_event_loop_is_named_but_not_given_up(launch, undisturbed, name, servers):
    spec = jobs.synthetic(servers=servers, steps=400)
    run = launch(spec)
    run.wait_for_trainers(range(2))
    with held_thread(run[name].process):
        run.wait_for_stall(f"{name} is alive, but its event loop is held up")
        assert run[name].request("GET", "/healthz").status == 200
    assert run.finish() == undisturbed(spec)
    assert upsets(run) == []
    assert group_sizes(run) == sorted(set(group_sizes(run)))


@pytest.mark.parametrize(
    ("thread", "what"), [(None, "event loop"), ("paceline-tasks", "background task")]
)
def test_healthz_reports_what_is_stuck(by_hand, thread, what):
    job = by_hand(heavy(2**20, servers=1, heartbeatSeconds=0.25))
    job.start_all()
    job.wait_for_step(1)
    server = job["ps-0"]

    def health(status):
        response = server.request("GET", "/healthz", token="")
        return response.text if response.status == status else None

    with held_thread(server.process, thread):
        assert health(200)
        assert f"its {what} has made no progress" in job.wait_for(lambda: health(503), "an alarm")
    job.wait_for(lambda: health(200), "the server to get on")
    job.advance(2)
    assert job.status()["generation"] == 1


def test_the_launcher_replaces_a_worker_that_is_stuck(launch, undisturbed):
    spec = jobs.synthetic(servers=0, steps=600, heartbeatSeconds=0.25)
    run = launch(spec)
    run.wait_for_trainers(range(2))
    worker = run["worker-1"]
    with held_thread(worker.process):
        worker.process.wait()
    assert run.finish() == undisturbed(spec)
    assert "worker-1 was stuck: its event loop has made no progress" in run.console()
    assert run.out.result()["rollbacks"] == 0


def test_the_last_holder_is_awaited_while_it_is_paused(launch, undisturbed):
    spec = jobs.synthetic(servers=0, steps=500, checkpoint=NO_CHECKPOINTS)
    run = launch(spec)
    run.wait_for_trainers(range(2))
    run.wait_for_step(300)
    run.signal("worker-1", SIGSTOP)
    run.wait_for_replacement(run.signal("worker-0", SIGKILL))
    run.wait_for_stall("worker-1 may be the last to have the weights")
    run.wait_for(lambda: member(run, "worker-1")["silentSeconds"] > 4, "a long silence")
    run.signal("worker-1", SIGCONT)
    assert run.finish() == undisturbed(spec)
    assert run.out.result()["rollbacks"] == 0


def test_rollbacks_that_get_no_further_use_up_the_backoff_limit(by_hand):
    """No supervisor counts these deaths, as none would count evictions."""
    job = by_hand(
        jobs.synthetic(
            servers=1, steps=jobs.ENDLESS, compute_ms=20, checkpoint=NO_CHECKPOINTS, backoffLimit=2
        )
    )
    job.start_all()
    job.wait_for_step(60)
    coordinator = job["coordinator-0"]
    for generation in (1, 2, 3, 4):
        job.wait_for(
            lambda g=generation: (now := job.status())["generation"] == g and now["step"] > 0,
            f"a step of generation {generation}",
        )
        job.signal("ps-0", SIGKILL)
        job.start("ps-0")
    assert job.exit_status(coordinator) == 1
    assert "rollbacks used up backoffLimit (2 without progress)" in job.out.result()["message"]
