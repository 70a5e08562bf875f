"""From a folder to a model in one command, in an image that has nothing of Paceline."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from e2e.cluster import images, specs
from e2e.cluster.api import Endpoint
from e2e.cluster.training_job import MERGE_PATCH, TrainingJob, uid
from e2e.harness.jobs import manifest
from e2e.harness.program import BAD_INPUT, FAILED, LIBRARY, PROGRAM, ROOT, SUCCEEDED, paceline
from e2e.harness.waiting import wait_for
from e2e.harness.wheels import publish

pytestmark = [pytest.mark.usefixtures("containers"), pytest.mark.timeout(900)]

STEPS = 400
NET = """
import rate
import torch

def make():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    return model, torch.optim.SGD(model.parameters(), lr=rate.RATE, momentum=0.9)
"""
TRAIN = f"""
import os, sys, time
import net, paceline, torch

assert not os.path.exists("private.key") or "HURRY" in os.environ
model, optimizer = net.make()
inputs = torch.randn(64, 4)
dataset = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))
job = paceline.distribute(model, optimizer)
for step in job.steps(dataset, batch_size=16, steps={STEPS}, shuffle=True):
    for x, y in step:
        torch.nn.functional.mse_loss(model(x), y).backward()
    optimizer.step()
    optimizer.zero_grad()
    print("chief" if job.is_chief else "follower", step.number)
    if not os.path.exists(os.environ.get("HURRY", "/tmp/hurry")):
        time.sleep(0.5)
"""
PLUGIN = """#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >>"$0.calls"
echo '{{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
       "status": {{"token": "{token}"}}}}'
"""


class User:
    """Has the role `edit` in one namespace, and a kubeconfig whose `exec` plugin gives a token."""

    def __init__(self, cluster, namespace, folder):
        self.cluster, self.folder = cluster, folder
        folder.mkdir()
        kubectl = TrainingJob(cluster, namespace, "").kubectl
        kubectl("create", "serviceaccount", "me")
        kubectl(
            "create", "rolebinding", "me", "--clusterrole=edit", f"--serviceaccount={namespace}:me"
        )
        self.plugin = folder.parent / "log-in"
        self.plugin.write_text(PLUGIN.format(token=kubectl("create", "token", "me").strip()))
        self.plugin.chmod(0o755)
        config = yaml.safe_load(kubectl("config", "view", "--flatten", "--minify"))
        version = "client.authentication.k8s.io/v1"
        plugin = {"apiVersion": version, "command": "./log-in", "interactiveMode": "Never"}
        config["users"][0]["user"] = {"exec": plugin}
        config["contexts"][0]["context"]["namespace"] = namespace
        self.kubeconfig = folder.parent / "kubeconfig"
        self.kubeconfig.write_text(yaml.dump(config))

    @contextlib.contextmanager
    def start(self, *arguments):
        """Gives the process, and the file that has its output."""
        output = self.folder.parent / f"{arguments[0]}.out"
        command = self.cluster.command("env", f"KUBECONFIG={self.kubeconfig}", PROGRAM, *arguments)
        with (
            output.open("w") as file,
            subprocess.Popen(command, cwd=self.folder, stdout=file, stderr=file) as process,
        ):
            try:
                yield process, output
            finally:
                process.kill()
                print(output.read_text())

    def run(self, *arguments, status=SUCCEEDED):
        with self.start(*arguments) as (process, output):
            assert process.wait() == status
        return output.read_text()


@pytest.fixture
def user(cluster, operator, namespace, tmp_path):
    if not cluster.is_ours:
        pytest.skip("the images are made of this host's files")
    return User(cluster, namespace, tmp_path / "project")


@pytest.fixture(scope="module")
def bare_image(containers):
    return images.load(containers, "example.com/glibc:1", images.glibc())


@pytest.fixture
def borrowing(cluster, namespace, bare_image):
    """Flags for an image with no more than glibc, and this host's Python mounted into it."""
    no_limits = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}}
    cluster.api("PATCH", f"/api/v1/namespaces/{namespace}", no_limits, content_type=MERGE_PATCH)

    def borrowing(**folders):
        folders["python"] = sys.prefix
        mounts = [{"name": name, "mountPath": f"/{name}", "readOnly": True} for name in folders]
        volumes = [{"name": k, "hostPath": {"path": str(v)}} for k, v in folders.items()]
        pod = {"spec": {"volumes": volumes, "containers": [{"volumeMounts": mounts}]}}
        return ["--image", bare_image, "--set", f"spec.workers.template={json.dumps(pod)}"]

    return borrowing


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def local_digest(folder, tmp_path):
    (tmp_path / "rate.py").write_text("RATE = 0.01")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT / "python"), str(tmp_path)]))
        patch.setenv("PACELINE_LIBRARY", str(LIBRARY))
        patch.setenv("HURRY", str(tmp_path))
        command = ["--", sys.executable, folder / "train.py"]
        flags = ["--workers=1", "--set=spec.microBatches=2", "--out", tmp_path / "local"]
        paceline("run", *flags, *command, timeout=300)
    return sha256(tmp_path / "local/model.safetensors")


def check_the_live_page(user):
    with user.start("page", "train") as (_, output):
        found = wait_for(lambda: re.search(r":(\d+)/#token=(\w+)", output.read_text()), "a page")
        page = Endpoint("localhost", lambda: user.cluster.connect("127.0.0.1", int(found[1])))
        assert "<html" in page.request("GET", "/").text
        assert "train" in page.request("GET", "/v1/view", token=found[2]).text
        assert page.request("POST", "/v1/stop", token=found[2]).status == 401


# Loading an image with PyTorch in it takes longer than all the rest.
@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("python", ["mounted", pytest.param("baked", marks=pytest.mark.soak)])
def test_one_command_trains_a_folder_through_a_deleted_worker(
    python, user, cluster, namespace, tmp_path, request
):
    project = user.folder
    index = tmp_path / "index" if python == "mounted" else project / "index"
    publish(index, "rate", "1.0", "RATE = 0.01")
    if python == "mounted":
        flags, links = request.getfixturevalue("borrowing")(index=index), "/index"
    else:
        image = images.load(cluster, "example.com/pytorch:1", images.glibc() | images.pytorch())
        flags, links = ["--image", image], "index"
    (project / "requirements.txt").write_text(f"--no-index\n--find-links {links}\nrate\n")
    for name, text in {"train.py": TRAIN, "net.py": NET, ".gitignore": "*.key"}.items():
        (project / name).write_text(text)
    (project / "private.key").touch()
    flags += ["--dir", ".", "--requirements", "requirements.txt", "--workers", 2]
    job = TrainingJob(cluster, namespace, "train")

    def log_of(process):
        return job.kubectl("logs", job.pod_name(process), "--container=paceline")

    flags += ["--wait", "--out", "results", "--", "python", "train.py"]
    with user.start("submit", *flags) as (submission, output):
        job.wait_for(lambda: "chief 2" in output.read_text(), "the chief's prints", 300)
        assert len(Path(f"{user.plugin}.calls").read_text().splitlines()) == 1
        check_the_live_page(user)
        job.wait_for_progress(workers=2)
        publish(index, "rate", "2.0", "RATE = 0.02")
        chief = next(name for name in ("worker-0", "worker-1") if "chief 2" in log_of(name))
        victim = job.pods()[chief]
        job.kubectl("delete", "pod", victim["metadata"]["name"], "--wait=false")
        job.wait_for_replacement(chief, uid(victim))
        job.wait_for(lambda: re.search(r"(chief|follower) \d", log_of(chief)), "it to train", 300)
        for worker in ("worker-0", "worker-1"):
            hurry = "import rate; assert rate.RATE == 0.01; open('/tmp/hurry', 'w')"
            job.kubectl(
                "exec", job.pod_name(worker), "--", "/paceline/venv/bin/python", "-c", hurry
            )
        assert submission.wait() == SUCCEEDED

    said, digest = output.read_text(), local_digest(project, tmp_path)
    assert f"sha256 {digest}" in said
    assert f"chief {STEPS}\n" in said
    assert "follower" not in said
    assert f"step {STEPS}/{STEPS}" in said
    assert sha256(project / "results/model.safetensors") == digest
    assert json.loads((project / "results/result.json").read_text())["weightsDigest"] == digest
    assert "Succeeded" in (project / "results/report.html").read_text()
    assert job.status()["pins"].splitlines()[1:] == ["rate==1.0"]


@pytest.mark.soak
def test_what_an_image_or_a_project_lacks_is_in_the_status(user, cluster, bare_image, borrowing):
    glibc = images.glibc()
    older = Path(images.C_LIBRARY).read_bytes().replace(b"GLIBC_2.34\0", b"GLIBC_2.00\0")
    old = images.load(cluster, "example.com/old:1", glibc | {images.C_LIBRARY: older})
    empty = images.load(cluster, "example.com/empty:1", {})
    (user.folder / "train.py").touch()
    (user.folder / "needs.txt").write_text("--no-index\nmisspelt\n")
    needs = ["--requirements=needs.txt"]
    for number, (flags, cause) in enumerate(
        [
            (["--image", bare_image], 'no program "python".*Python 3.10 or later'),
            (["--image", bare_image, *needs], 'no program "python"'),
            (["--image", old], r"C library is too old: Paceline needs glibc 2\.\d+ .*old:1"),
            (["--image", empty, *needs], "has no glibc"),
            ([*borrowing(), *needs], "misspelt.*pip could not install needs.txt"),
        ]
    ):
        flags += [f"--name=job-{number}", "--dir=.", "--workers=1", "--out=results"]
        user.run("submit", *flags, "--", "python", "train.py", status=FAILED)
        status = json.loads(user.run("status", f"job-{number}"))
        assert re.search(cause, status["message"], re.DOTALL)
        assert status["restarts"] == 0


@pytest.mark.soak
def test_a_deleted_jobs_files_can_be_fetched_until_they_are_deleted(
    user, submit, cluster, bare_image
):
    # Its model comes in two pieces, and no role names the operator's image.
    model = {"synthetic": {"tensors": [{"shape": [5_000_000]}]}}
    role = specs.main_container(image=bare_image)
    built_on_ours = specs.main_container(image=f"docker.io/library/{cluster.image}")
    roles = {"coordinator": role, "parameterServers": built_on_ours, "workers": role}
    job = submit(specs.short(model=model, steps=2) | roles)
    assert "the job has succeeded" in user.run("logs", "-f", "job")
    digest = job.wait_for_state("Succeeded")["weightsDigest"]
    user.run("delete", "job")
    job.wait_until_gone()

    for _ in range(2):
        user.run("fetch", "job", "--out=results")
        assert sha256(user.folder / "results/model.safetensors") == digest
    (user.folder / "results/model.safetensors").write_text("precious")
    assert "already has" in user.run("fetch", "job", "--out=results", status=BAD_INPUT)
    assert (user.folder / "results/model.safetensors").read_text() == "precious"

    elsewhere = ("--claim=absent", f"--image={cluster.image}", "--out=other")
    assert "no claim absent" in user.run("fetch", "job", *elsewhere, status=BAD_INPUT)
    (claim,) = job.children("persistentvolumeclaims")
    submit(specs.short(suspend=True, storage={"claimName": claim["metadata"]["name"]}), "heir")
    assert "heir also has" in user.run("delete", "job", "--files", status=BAD_INPUT)
    user.run("delete", "heir")
    user.run("delete", "job", "--files")
    job.wait_for(lambda: not job.children("persistentvolumeclaims"), "its claim to go")
    assert "has no job job" in user.run("fetch", "job", "--out=other", status=BAD_INPUT)


@pytest.mark.soak
def test_on_a_users_claim_only_the_jobs_own_directory_is_deleted(user, submit, cluster, namespace):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    cluster.api("POST", claims, {"metadata": {"name": "mine"}, "spec": claim})
    job = submit(specs.slow(storage={"claimName": "mine"}))
    job.wait_for_progress()
    files = job.files()
    (files.parent / "other").mkdir()
    (files.parent / "other/data").touch()
    for command in (("delete", "job", "--files"), ("fetch", "job", "--out=results")):
        assert "has not ended" in user.run(*command, status=BAD_INPUT)
    user.run("suspend", "job")
    job.wait_for_state("Suspended")
    assert "no model yet" in user.run("fetch", "job", "--out=results")
    user.run("delete", "job", "--files")
    assert [path.name for path in files.parent.iterdir()] == ["other"]
    job.wait_until_gone()
    stranger = ("delete", "other", "--files", "--claim=mine", f"--image={cluster.image}")
    assert "no files of that job" in user.run(*stranger, status=BAD_INPUT)
    assert (files.parent / "other/data").exists()


@pytest.mark.soak
def test_a_claim_that_another_job_has_used_is_not_deleted_with_the_first(user, submit):
    first = submit(specs.short())
    heir = submit(
        specs.short(storage={"claimName": first.wait_for_state("Succeeded")["claimName"]}), "heir"
    )
    heir.wait_for_state("Succeeded")
    files = heir.files()
    user.run("delete", "heir")
    user.run("delete", "job", "--files")
    assert [path.name for path in files.parent.iterdir()] == ["heir"]
    assert (files / "model.safetensors").exists()


@pytest.mark.soak
def test_the_job_api_does_the_same_for_one_who_has_only_rights_to_jobs(
    cli, borrowing, cluster, namespace, tmp_path
):
    script = """
import numpy as np
from paceline import arrays
job = arrays.distribute(dict(w=np.zeros(1, np.float32)), arrays.SGD(lr=1))
for _ in job.batches(4, 4, steps=3):
    job.push(dict(w=[-1]))
if job.is_chief:
    print("read", len(open("data", "rb").read()))
"""
    project = tmp_path / "project"
    project.mkdir()
    (project / "train.py").write_text(script)
    (project / "data").write_bytes(os.urandom(31 << 20))
    spec = {"workers": {"replicas": 1, "command": ["python", "train.py"]}}
    (tmp_path / "job.json").write_text(json.dumps(manifest(spec)))
    flags = ["-f", tmp_path / "job.json", "--dir", project, "--out", tmp_path / "results"]
    said = cli("submit", *flags, *borrowing())
    assert f"read {31 << 20}" in said
    assert f"sha256 {sha256(tmp_path / 'results/model.safetensors')}" in said

    job = TrainingJob(cluster, namespace, "job")
    job.wait_for(lambda: len(job.children("pods")) == 2, "the idle reader to go", 180)
    cli("fetch", "job", "--out", tmp_path / "again")
    cli("delete", "job", "--files")
    job.wait_for(lambda: not job.children("persistentvolumeclaims"), "its claim to go")
    job.wait_for(lambda: not cluster.get(job.core("secrets"))["items"], "its upload to go")
