"""Images that have nothing of Paceline, made from this host's files with no builder or registry."""

import hashlib
import io
import json
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from e2e.cluster.harness import Cluster

_LOADER = "/lib64/ld-linux-x86-64.so.2"
_LIBRARIES = "c.so.6 m.so.6 dl.so.2 rt.so.1 pthread.so.0 util.so.1 resolv.so.2"
C_LIBRARY = "/lib/x86_64-linux-gnu/libc.so.6"
PYTHON = "/python"

# By their paths in the image: a file of this host, or the content.
Files = Mapping[str, Path | bytes]


def glibc() -> dict[str, Path | bytes]:
    paths = [_LOADER, *(f"/lib/x86_64-linux-gnu/lib{name}" for name in _LIBRARIES.split())]
    return {path: Path(path).resolve() for path in paths}


def pytorch() -> dict[str, Path | bytes]:
    """Of the tests' conda environment, the packages that Python, NumPy and PyTorch need."""
    prefix = Path(sys.prefix)
    records = [json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json")]
    packages = {record["name"]: record for record in records}

    def files_of(name: str) -> Iterator[str]:
        record = packages.pop(name, {"files": [], "depends": []})
        yield from record["files"]
        for dependency in record["depends"]:
            yield from files_of(dependency.split()[0])

    names = [*files_of("pytorch"), *files_of("numpy")]
    return {
        f"{PYTHON}/{name}": prefix / name
        for name in names
        if (prefix / name).exists() and "include/" not in name
    }


def load(cluster: Cluster, name: str, files: Files) -> str:
    """Its PATH is that of a Python at /python. Returns its name."""
    with tempfile.TemporaryDirectory() as folder:
        layer, archive = Path(folder, "layer.tar"), Path(folder, "image.tar")
        with tarfile.open(layer, "w") as tar:
            temporary = tarfile.TarInfo("tmp")
            temporary.type, temporary.mode = tarfile.DIRTYPE, 0o1777
            tar.addfile(temporary)
            for path, source in files.items():
                _add(tar, path, source)
        with layer.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        config = {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": [f"PATH={PYTHON}/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": [layer.name]}]
        with tarfile.open(archive, "w") as tar:
            _add(tar, layer.name, layer)
            _add(tar, "config.json", json.dumps(config).encode())
            _add(tar, "manifest.json", json.dumps(manifest).encode())
        cluster.load_image(archive)
    return name


def _add(tar: tarfile.TarFile, path: str, source: Path | bytes) -> None:
    if isinstance(source, Path):
        tar.add(source, path, recursive=False)
        return
    member = tarfile.TarInfo(path.lstrip("/"))
    member.size, member.mode = len(source), 0o755
    tar.addfile(member, io.BytesIO(source))
