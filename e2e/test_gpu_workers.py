"""Workers deal out GPUs that a fake NVML reports. No trainer here computes on one."""

import ctypes.util
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from e2e.cluster import monitoring
from e2e.harness import jobs, scripted
from e2e.harness.by_hand import LOOPBACK
from e2e.harness.program import BAD_INPUT, FAILED, ROOT, paceline
from e2e.harness.run import failure

GIB = 1 << 30
A, B, C, D = (f"GPU-{digit * 8}-0000-0000-0000-000000000000" for digit in "abcd")
PART_1, PART_2 = (f"MIG-{digit * 8}-0000-0000-0000-000000000000" for digit in "12")
VISIBLE, SHORTAGE = "CUDA_VISIBLE_DEVICES", "PACELINE_GPU_SHORTAGE"


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(["cc", ROOT / "services/worker/fake_nvml.c", *flags], check=True)
    return folder


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in (VISIBLE, "CUDA_DEVICE_ORDER", "PACELINE_DEVICE_LIBRARY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def install(nvml, tmp_path, monkeypatch):
    """Gives the machine these devices, of 80 GiB each. The n-th has n GiB in use, and `more`."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml), prepend=":")
    monkeypatch.setenv("FAKE_NVML", str(tmp_path / "devices"))

    def install(*uuids, models=None, more=0):
        lines = [
            f"{uuid} {(models or {}).get(uuid, 'H100')} {80 * GIB} {n * GIB + more}\n"
            for n, uuid in enumerate(uuids, start=1)
        ]
        (tmp_path / "new").write_text("".join(lines))
        (tmp_path / "new").replace(tmp_path / "devices")

    return install


def report(trainer, trainers, then):
    Path(f"new-{trainer.index}").write_text(json.dumps(dict(os.environ)))
    Path(f"new-{trainer.index}").replace(f"environment-{trainer.index}")
    if then == "fail":
        raise RuntimeError("reported")
    if then == "wait":
        time.sleep(600)
    while not all(Path(f"environment-{index}").exists() for index in range(trainers)):
        time.sleep(0.01)  # Or the job could end before another has started.
    for task in trainer.train({"w": [0.0]}, steps=2):
        task.gradient = {"w": [1.0]}


@pytest.fixture
def spec(tmp_path):
    def spec(workers=1, trainers=1, then="wait", **fields):
        command = scripted.command(report, tmp_path, then=then, trainers=workers * trainers)
        job = scripted.spec(command, workers=workers, servers=0, **fields)
        job["workers"]["trainers"] = trainers
        return job

    return spec


@pytest.fixture
def seen(tmp_path):
    """Each trainer's value of a variable, once they have all started."""

    def seen(job, trainers, variable=VISIBLE):
        paths = [tmp_path / f"environment-{index}" for index in trainers]
        job.wait_for(lambda: all(path.exists() for path in paths), "the trainers to start")
        return [json.loads(path.read_text()).get(variable) for path in paths]

    return seen


def lists(*orders):
    return [",".join(order) for order in orders]


def scrape(worker):
    return worker.request("GET", "/metrics", token="").text


def used_gib(worker):
    """By trainer and GPU."""
    pattern = r'^paceline_gpu_memory_used_bytes\{trainer="(\d+)",gpu="(.+)"\} (\S+)$'
    found = re.findall(pattern, scrape(worker), re.MULTILINE)
    return {(int(trainer), gpu): float(value) / GIB for trainer, gpu, value in found}


def has_loaded_nvml(role):
    return "libnvidia-ml" in Path(f"/proc/{role.process.pid}/maps").read_text()


def test_each_trainer_of_a_machine_keeps_its_own_gpu(install, launch, spec, seen, tmp_path):
    install(A, B, C, D)
    run = launch(spec(trainers=2, gpu={}))
    assert seen(run, [0, 1]) == lists([A, B, C, D], [B, C, D, A])
    paceline("scale", run.out.path, "--workers", 2)
    assert seen(run, [2, 3]) == lists([C, D, A, B], [D, A, B, C])
    assert seen(run, range(4), SHORTAGE) == [None] * 4
    assert has_loaded_nvml(run["worker-0"])

    for victim in ("trainer-3", "worker-1"):
        (tmp_path / "environment-3").unlink()
        run.signal(victim, signal.SIGKILL)
        assert seen(run, [3]) == lists([D, A, B, C])


def test_scaling_past_the_gpus_ends_the_run_with_the_cause(install, launch, spec, seen):
    install(A)
    run = launch(spec(gpu={}))
    seen(run, [0])
    paceline("scale", run.out.path, "--workers", 2)
    assert "2 trainers on this machine need one each, and it has 1" in run.expect(BAD_INPUT)


def test_by_hand_a_worker_begins_at_the_first_gpu_that_it_is_told(install, by_hand, spec, seen):
    install(A, B, C)
    job = by_hand(spec(workers=2, trainers=2, gpu={}))
    job.start("coordinator-0")
    job.start("worker-1")
    assert seen(job, [2, 3]) == lists([A, B, C], [B, C, A])

    refused = job.start("worker-0", flags=["--first-gpu", 2])
    assert job.exit_status(refused) == BAD_INPUT
    assert "4 trainers on this machine need one each, and it has 3" in job.log(refused)
    assert not list(job.out.path.parent.glob("environment-[01]"))


@pytest.mark.parametrize(
    ("inherited", "order", "expected", "measured"),
    [
        ("2, 0", None, ["2,0", "0,2"], {(0, C): 3, (1, A): 1}),
        (f"GPU-cc,{A}", None, lists([C, A], [A, C]), {(0, C): 3, (1, A): 1}),
        ("1,2,-1,0", None, ["1,2", "2,1"], {(0, B): 2, (1, C): 3}),
        # With a slower model on the bus, CUDA's GPU 2 need not be NVML's.
        ("2,0", "FASTEST_FIRST", ["2,0", "0,2"], {}),
        ("2,0", "PCI_BUS_ID", ["2,0", "0,2"], {(0, C): 3, (1, A): 1}),
    ],
    ids=["indices", "UUIDs", "cut short", "mixed models", "mixed models by bus"],
)
def test_an_inherited_list_is_honoured(
    install, launch, spec, seen, monkeypatch, inherited, order, expected, measured
):
    install(A, B, C, models={A: "T4"} if order else {})
    monkeypatch.setenv(VISIBLE, inherited)
    if order:
        monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    run = launch(spec(trainers=2, gpu={}))
    assert seen(run, [0, 1]) == expected
    assert used_gib(run["worker-0"]) == measured


def test_mig_instances_count_and_forbidden_gpus_do_not(install, launch, spec, seen):
    install(A, PART_1, PART_2, B, C, models={B: "denied"})
    run = launch(spec(trainers=3, gpu={}))
    assert seen(run, range(3)) == [PART_1, PART_2, C]
    assert seen(run, range(3), "NCCL_HOSTID") == [PART_1, PART_2, None]
    assert used_gib(run["worker-0"]) == {(0, PART_1): 2, (1, PART_2): 3, (2, C): 5}


def test_shared_gpus_are_dealt_in_turn(install, launch, spec, seen):
    install(A, B)
    run = launch(spec(trainers=3, gpu={"shared": True}))
    assert seen(run, range(3)) == lists([A, B], [B, A], [A, B])
    assert seen(run, range(3), SHORTAGE) == [None] * 3


def test_a_program_for_cpus_is_told_of_a_shortage_and_trains(install, launch, spec, seen):
    install(A)
    run = launch(spec(trainers=2, then="train"))
    run.finish()
    own, none = seen(run, [0, 1], SHORTAGE)
    assert own is None
    assert "2 trainers on this machine need one each, and it has 1" in none
    assert "fewer workers or trainers" in none
    assert "gpu.shared" in none


@pytest.mark.parametrize(
    ("devices", "inherited", "cause"),
    [
        (None, None, "the NVIDIA driver does not work (NVML error 9: Driver Not Loaded)"),
        ([], None, "the NVIDIA driver finds no GPU"),
        ([A, B], "", 'CUDA_VISIBLE_DEVICES="" allows none of this machine\'s 2'),
        ([A, B], "2,0", "allows none"),
        ([A, B], "0,0", "allows none"),
        ([A, B], "GPU-", "allows none"),
        ([A, B, C], None, "too few GPUs: 4 trainers on this machine need one each, and it has 3"),
        ([A, B, C, D], "3,1", "need one each, and CUDA_VISIBLE_DEVICES allows 2"),
    ],
)
def test_a_job_that_cannot_have_its_gpus_starts_nothing(
    install, launch, spec, monkeypatch, devices, inherited, cause
):
    if devices is not None:
        install(*devices)
    if inherited is not None:
        monkeypatch.setenv(VISIBLE, inherited)
    run = launch(spec(workers=2, trainers=2, gpu={}))
    assert cause in run.expect(BAD_INPUT)
    assert not (run.out.path / "logs").exists()


@pytest.mark.skipif(ctypes.util.find_library("nvidia-ml"), reason="this machine has a driver")
def test_without_a_driver_only_a_job_that_asks_for_gpus_fails(by_hand, launch, spec, seen):
    cause = "the job asks for a GPU, but there is no NVIDIA driver"
    assert cause in launch(spec(gpu={"shared": True}), out="asks").expect(BAD_INPUT)

    job = by_hand(spec(gpu={}))
    coordinator = job.start("coordinator-0")
    job.start("worker-0")
    assert job.exit_status(coordinator) == BAD_INPUT
    assert cause in job.out.result()["message"]

    run = launch(spec(), out="does-not")
    assert seen(run, [0]) == seen(run, [0], SHORTAGE) == [None]
    assert "gpu" not in scrape(run["worker-0"])


def test_a_stand_in_device_needs_no_gpu(install, launch, spec, seen, monkeypatch):
    install(A)
    monkeypatch.setenv("PACELINE_DEVICE_LIBRARY", "never-opened.so")
    run = launch(spec(trainers=2, gpu={}))
    assert seen(run, [0, 1]) == seen(run, [0, 1], SHORTAGE) == [None, None]
    assert not has_loaded_nvml(run["worker-0"])


def test_a_built_in_model_leaves_the_driver_alone(install, launch):
    install(A)
    run = launch(jobs.synthetic(workers=1, servers=0, steps=jobs.ENDLESS))
    run.wait_for_step(1)
    assert not has_loaded_nvml(run["worker-0"])
    assert "gpu" not in scrape(run["worker-0"])


def test_a_gpu_is_not_taken_for_a_model_on_the_cpu(install, launch, spec):
    install(A)
    assert "the model is on the CPU" in failure(launch(spec(then="train", gpu={})), BAD_INPUT)


def test_a_plan_needs_one_gpu(install, spec, tmp_path):
    file = jobs.write(spec(workers=4, trainers=8, then="fail", gpu={}), tmp_path / "job.yaml")
    install()
    assert "finds no GPU" in paceline("plan", "-f", file, status=BAD_INPUT).stderr
    install(A)
    assert "reported" in paceline("plan", "-f", file, status=FAILED).stderr
    assert json.loads((tmp_path / "environment-0").read_text())[VISIBLE] == A


def test_the_dashboard_follows_the_gpus_memory(install, launch, spec, seen, tmp_path):
    install(A, B)
    run = launch(spec(trainers=2, gpu={}))
    seen(run, [0, 1])
    worker = run["worker-0"]
    monitoring.promtool("check", "metrics", text=scrape(worker))

    values = {"namespace": "ml", "job": "a", "__rate_interval": "10s", "__interval": "2s"}
    labels = {"namespace": "ml", "training_job": "a", "role": "worker", "index": "0"}
    panel = {
        legend: query
        for (title, legend), query in monitoring.queries("paceline-job", values).items()
        if title == monitoring.GPU_PANEL
    }
    with socket.create_server((LOOPBACK, 0)) as probe:
        address = probe.getsockname()
    with monitoring.local_prometheus(address, worker.http, labels, tmp_path) as prometheus:

        def shown():
            return {
                re.sub(r"\{\{(\w+)\}\}", r"{\1}", legend).format(**labels): value / GIB
                for legend, query in panel.items()
                for labels, value in prometheus.now(query)
            }

        for more in (0, 5):
            install(A, B, more=more * GIB)
            used = {"worker-0, trainer 0": 1 + more, "worker-0, trainer 1": 2 + more}
            wanted = used | {"the smallest GPU's size": 80}
            run.wait_for(lambda wanted=wanted: shown() == wanted, f"the panel to show {wanted}")

    install(A)  # The other has fallen off the bus.
    assert used_gib(worker) == {(0, A): 1}
