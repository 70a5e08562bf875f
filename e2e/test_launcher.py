"""What `paceline run` shows, writes and leaves behind."""

import contextlib
import json
import os
import re
import stat
import termios
import time
from signal import SIGALRM, SIGINT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from e2e.harness import jobs
from e2e.harness.program import BAD_INPUT, INTERRUPTED, paceline

ENDLESS = jobs.synthetic(steps=jobs.ENDLESS, checkpoint={})


def everyone(run):
    run.wait_for_trainers([0, 1])
    processes = run.processes()
    assert len(processes) >= 8, "the launcher, five roles and two trainers"
    return processes


@pytest.mark.parametrize(
    "interrupt",
    [
        pytest.param(lambda pid: os.killpg(pid, SIGINT), id="Ctrl-C", marks=pytest.mark.sanitize),
        pytest.param(lambda pid: os.kill(pid, SIGTERM), id="SIGTERM"),
    ],
)
def test_an_interrupt_takes_a_checkpoint_and_ends_everything(launch, interrupt):
    run = launch(ENDLESS)
    processes, step = everyone(run), run.out.step()

    interrupt(run.launcher.pid)

    run.expect(INTERRUPTED)
    assert [process for process in processes if process.alive] == []
    assert run.out.checkpoints()[-1] >= step
    assert run.listed() == []
    assert not run.out.model.exists()


def test_a_second_interrupt_does_not_wait_for_the_checkpoint(launch):
    run = launch(ENDLESS)
    processes = everyone(run)
    run.signal("coordinator-0", SIGSTOP)

    run.keep_interrupting()

    run.expect(INTERRUPTED)
    assert [process for process in processes if process.alive] == []


def test_the_two_signals_of_the_timeout_command_are_one_request(launch):
    run = launch(ENDLESS, wrapper=["timeout", "--preserve-status", "1h"])
    run.wait_for_step(10)

    run.launcher.signal(SIGALRM)  # To `timeout`, whose time is then up.

    run.expect(INTERRUPTED)
    assert run.out.checkpoints()[-1] == run.out.step() >= 10


def test_nothing_outlives_a_killed_launcher(launch):
    run = launch(ENDLESS)
    processes = everyone(run)
    for name in ("ps-1", "worker-0", "trainer-1"):  # These cannot notice anything by themselves.
        run.signal(name, SIGSTOP)

    run.launcher.signal(SIGKILL)

    for process in processes:
        process.wait(timeout=10)


def test_nothing_outlives_a_finished_job(launch):
    run = launch(jobs.synthetic())
    processes = everyone(run)
    run.finish()

    assert [process for process in processes if process.alive] == []
    assert run.listed() == []


def test_its_files_describe_the_job(launch):
    started = time.time()
    run = launch(jobs.synthetic(trainers=2, compute_ms=10), "--ps", 3)
    run.wait_for(lambda: len(run.roles()) == 10, "every process to be listed")

    counts = {"coordinator": 1, "ps": 3, "worker": 2, "trainer": 4}
    names = {f"{role}-{index}" for role, count in counts.items() for index in range(count)}
    assert set(run.roles()) == names
    for entry in run.listed():
        for address in (entry["http"], entry["grpc"]):
            assert address is None if entry["role"] == "trainer" else address.startswith("127.")
    assert run["trainer-3"].process.descends_from(run["worker-1"].process)
    assert stat.S_IMODE((run.out.path / "secret").stat().st_mode) == 0o600

    run.finish()
    assert {log.stem for log in (run.out.path / "logs").iterdir()} >= names
    assert run.out.result()["step"] == jobs.STEPS
    times = [started, *(line["time"] for line in run.out.ledger()), time.time()]
    assert times == sorted(set(times))


def test_progress_is_plain_lines_off_a_terminal(launch):
    run = launch(ENDLESS)
    run.wait_for(lambda: "samples/s" in run.console(), "a line of progress")
    run.interrupt()

    assert re.search(rf"\d+/{jobs.ENDLESS}.*loss \d.*samples/s.*left", run.console())
    assert not set(run.console()) & {"\r", "\x1b"}


def test_progress_is_a_bar_on_a_terminal(launch, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    run = launch(jobs.synthetic(compute_ms=8), terminal=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # EIO, once the launcher has let go of the terminal.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    run.finish()

    lines = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown.decode()).split("\r\n")
    frames = max((line.split("\r") for line in lines), key=len)
    pattern = rf"(\d+)/{jobs.STEPS}.*loss \d.*samples/s.*left"
    steps = [int(match[1]) for frame in frames if (match := re.search(pattern, frame))]
    assert len(set(steps)) > 1, f"no line was drawn over: {shown}"
    assert steps == sorted(steps)
    assert max(map(len, frames)) <= 100


def test_workers_join_and_leave_a_running_job(launch, undisturbed):
    spec = jobs.synthetic(workers=1, compute_ms=10)
    run = launch(spec)
    run.wait_for_step(3)

    paceline("scale", run.out.path, "--workers", 4)
    run.wait_for_trainers(range(4))
    leavers = [run["worker-2"], run["worker-3"]]
    paceline("scale", run.out.path, "--workers", 2)
    for worker in leavers:
        worker.process.wait()
    run.advance(2)
    shrunk = time.time()

    assert run.finish() == undisturbed(spec)
    assert run.out.trainers(since=shrunk) == {0, 1}


def test_status_and_stop_find_the_job_by_its_directory(launch):
    run = launch(ENDLESS)
    run.wait_for_step(5)
    status = json.loads(paceline("status", run.out.path).stdout)
    assert (status["name"], status["state"], status["steps"]) == ("test", "Running", jobs.ENDLESS)

    paceline("stop", run.out.path)

    run.expect(INTERRUPTED)
    assert run.out.checkpoints()[-1] >= status["step"] >= 5


def test_commands_name_a_directory_that_holds_no_job(tmp_path):
    for command in ("status", "checkpoint", "stop", "inspect"):
        assert str(tmp_path) in paceline(command, tmp_path, status=BAD_INPUT).stderr
