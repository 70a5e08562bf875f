"""The wheel, and the image's tree, where there is glibc 2.28 and no other system package."""

import http.server
import os
import re
import shutil
import ssl
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from e2e.harness.manual import blocks
from e2e.harness.output import Output
from e2e.harness.program import BAD_INPUT, FAILED, LIBRARY, ROOT, paceline

pytestmark = pytest.mark.wheel

DATA = Path("/usr/share/datasets/fashion-mnist")
# What the README's script leaves to its reader.
SETUP = """
import torch
import torch.nn.functional as F
from torch.nn.utils import clip_grad_norm_

torch.manual_seed(1)
x = torch.randn(2000, 20)
dataset = torch.utils.data.TensorDataset(x, (x.sum(1) > 0).long())
model = torch.nn.Sequential(torch.nn.Linear(20, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
ema = torch.optim.swa_utils.AveragedModel(model)
"""
COUNTS = """
import os
import numpy as np
from paceline import arrays

assert [name for name in os.environ if name.startswith("LD_")] == []
job = arrays.distribute(dict(w=np.zeros(1, np.float32)), arrays.SGD(lr=1))
for _ in job.batches(4, 4, steps=3):
    job.push(dict(w=[-1]))
job.log(w=job.weights["w"][0])
"""
OPENS_A_GPU = """
import ctypes, importlib.util, os, sys

package = os.path.dirname(importlib.util.find_spec("paceline").origin)
library, trainer = ctypes.CDLL(f"{package}/libpaceline.so"), ctypes.c_void_p()
library.paceline_error.restype = ctypes.c_char_p
assert library.paceline_connect(ctypes.byref(trainer)) == 0
assert library.paceline_gpu_open(trainer, 0) != 0
sys.exit(f"caught: {library.paceline_error().decode()}")
"""


def readme_script():
    page = ROOT / "README.md"
    diffs = [re.sub(r"(?m)^-.*\n|^[+ ]", "", diff) for diff in blocks(page, "diff")]
    script = next(s for s in [*blocks(page, "python"), *diffs] if "paceline.distribute(" in s)
    return SETUP + script


def result(root, out):
    return Output(root.outside("/home") / out).result()


@pytest.fixture
def usual_result(tmp_path, monkeypatch):
    """Runs a job on the host, with the program of `make build` and Debian's libraries."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("PACELINE_LIBRARY", str(LIBRARY))

    def usual_result(*arguments):
        paceline("run", "--out", tmp_path / "usual", *arguments, timeout=240)
        return Output(tmp_path / "usual").result()

    return usual_result


def test_auditwheel_agrees_with_the_tag(wheel):
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    auditwheel = cache / "paceline/wheel-tools/bin/auditwheel"
    said = " ".join(subprocess.check_output([auditwheel, "show", wheel], text=True).split())
    (minor,) = re.findall(r'following platform tag: "manylinux_2_(\d+)_x86_64"', said)
    assert int(minor) <= 28


def test_it_has_the_licences_of_what_it_bundles(wheel):
    with zipfile.ZipFile(wheel) as archive:
        files = {Path(name).stem for name in archive.namelist() if ".dist-info/licenses/" in name}
    assert {"cuda", "curl", "gcc-12", "grpc", "openblas", "openssl", "protobuf"} <= files


@pytest.mark.parametrize("name", ["libpaceline.so", "libpaceline_cuda.so"])
def test_its_libraries_neither_take_nor_offer_a_cpp_library(wheel, tmp_path, name):
    with zipfile.ZipFile(wheel) as archive:
        library = archive.extract(f"paceline/{name}", tmp_path)
    assert "libstdc++" not in subprocess.check_output(["objdump", "-p", library], text=True)
    exported = subprocess.check_output(["nm", "-Dj", "--defined-only", library], text=True).split()
    assert exported
    assert [symbol for symbol in exported if not symbol.startswith("paceline_")] == []


def test_the_readmes_script_gives_the_usual_builds_bits(installed, usual_result):
    installed.write("/home/train.py", readme_script())
    job = ["--workers=2", "--set=spec.microBatches=4", "--"]
    installed.run("paceline", "run", "--out=readme", *job, "python", "train.py")

    ours = result(installed, "readme")
    assert ours["state"] == "Succeeded"
    assert ours["step"] > 1
    usual = usual_result(*job, sys.executable, installed.outside("/home/train.py"))
    assert ours["weightsDigest"] == usual["weightsDigest"]


def test_the_demo_gives_the_usual_builds_bits_over_encrypted_links(installed, usual_result):
    shutil.copytree(DATA, installed.outside(DATA))
    file = shutil.copy(ROOT / "examples/fashion-mnist.yaml", installed.outside("/home"))
    links = ["--set=spec.transport=tcp", "--set=spec.encryption=always"]
    # The wheel's own OpenBLAS comes before one of the user's.
    installed.write("/other/libopenblas.so.0", "not a library")
    installed.run(
        *("paceline", "run", "--out=demo", "-f", "fashion-mnist.yaml", *links),
        variables={"LD_LIBRARY_PATH": "/other"},
    )

    ours = result(installed, "demo")
    assert ours["metrics"]["testAccuracy"] > 0.85
    assert ours["weightsDigest"] == usual_result("-f", file)["weightsDigest"]


def test_it_works_with_the_oldest_python(install, tmp_path):
    create = [
        "micromamba",
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "-c",
        "conda-forge",
    ]
    subprocess.run([*create, "--prefix", tmp_path / "python", "python=3.10", "numpy"], check=True)
    root = install(tmp_path / "python")
    root.run("paceline", "run", "--out=out", "--", "python", "-c", COUNTS)
    assert result(root, "out")["metrics"] == {"w": 3}


def test_an_exception_of_the_device_library_reaches_the_user(installed):
    """The root has no driver. Each of the two libraries has a C++ runtime of its own."""
    said = installed.run(
        *("paceline", "run", "--out=gpu", "--workers=1", "--", "python", "-c", OPENS_A_GPU),
        status=FAILED,
    )
    assert re.search("caught: .*there is no NVIDIA driver", said), said


def test_the_images_tree_trains_from_any_path(make_root, tree):
    assert (tree / "glibc").read_text() == "2.28\n"
    root = make_root(Path(sys.prefix), DATA)
    shutil.copytree(tree, root.outside("/elsewhere"))
    root.run(
        *("/elsewhere/bin/paceline", "run", "--out=out", "--", sys.executable, "-c", COUNTS),
        variables={"PYTHONPATH": "/elsewhere/python"},
    )
    assert result(root, "out")["metrics"] == {"w": 3}

    # A built-in model, which needs the tree's OpenBLAS.
    shutil.copy(ROOT / "examples/fashion-mnist.yaml", root.outside("/home"))
    root.run("/elsewhere/bin/paceline", "run", "-f", "fashion-mnist.yaml", "--set=spec.epochs=1")


class NoJobs(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = b'{"items": []}'
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def https_server(tmp_path):
    """Its URL, and the certificate that it has signed itself."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    with http.server.HTTPServer(("127.0.0.1", 0), NoJobs) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield f"https://127.0.0.1:{server.server_port}", (tmp_path / "tls.crt").read_text()
        server.shutdown()


@pytest.mark.parametrize(
    ("bundle", "variables"),
    [
        ("/etc/ssl/certs/ca-certificates.crt", {}),
        ("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", {}),
        ("/etc/ssl/ca-bundle.pem", {}),
        ("/home/mine.pem", {"SSL_CERT_FILE": "/home/mine.pem"}),
    ],
    ids=["Debian", "Red Hat", "SUSE", "variable"],
)
def test_tls_trusts_the_systems_authorities(make_root, tree, https_server, bundle, variables):
    url, certificate = https_server
    root = make_root(tree)
    command = [tree / "bin/paceline", "list", f"--server={url}", "-n", "default"]
    variables = variables | {"PACELINE_API_TOKEN": "token"}

    assert "authority" in root.run(*command, variables=variables, status=BAD_INPUT)
    root.write(bundle, certificate)
    root.run(*command, variables=variables)
