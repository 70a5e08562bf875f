"""What `paceline submit --dir` sends, and what a pod makes of it, with a job API of our own."""

import hashlib
import http.server
import io
import json
import os
import random
import subprocess
import tarfile
import threading

import pytest

from e2e.harness.program import BAD_INPUT, paceline

CANNOT_PREPARE = 78
MEBIBYTE = 1 << 20


@pytest.fixture
def requests(monkeypatch):
    """The method and the body of each request."""
    seen = []

    class Api(http.server.BaseHTTPRequestHandler):
        def answer(self):
            seen.append((self.command, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

        do_POST = do_PUT = answer  # noqa: N815 - the names that the server calls

    with http.server.HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("PACELINE_SERVER", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("PACELINE_API_TOKEN", "token")
        yield seen
        server.shutdown()


@pytest.fixture
def project(tmp_path, monkeypatch):
    write(tmp_path / "project", "train.py")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def write(folder, *names, content=b""):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def submit(*flags, status=0):
    return paceline("submit", "--dir=.", *flags, "--", "python", "train.py", status=status).stderr


def archive_of(requests):
    archive = b"".join(body for method, body in requests if method == "PUT")
    requests.clear()
    return archive


def files_in(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name for member in tar if not member.isdir()}


def install(folder, archive, status=0, sha256=None):
    write(folder, "tree/glibc")
    (folder / "root").mkdir()
    for index, start in enumerate(range(0, len(archive), MEBIBYTE)):
        write(folder, f"pieces/{index}", content=archive[start : start + MEBIBYTE])
    flags = [f"--{name}={folder / name}" for name in ("tree", "root", "pieces")]
    sha256 = sha256 or hashlib.sha256(archive).hexdigest()
    return paceline("install", *flags, "--sha256", sha256, status=status).stderr


def test_it_leaves_out_what_git_does(requests, project):
    names = ["a", "b.pt", "c d", "#e", "!f", "é", "g ", "[h]"]
    folders = ["", "a.d/", "a.d/x/", "a.d/x/y/", "x/", "x/a.d/"]
    write(project, *(folder + name for folder in folders for name in names))
    (project / "x/y").symlink_to("../a.d")
    subprocess.run(["git", "init", "--quiet", project.parent], check=True)
    globs = [*names, "*", "**", "***", "a*", "*.pt", "?", "[a-c]*", "[!a]", "\\#e", "\\!f", "g\\ "]
    globs += ["x", "x", "y", "a.d", "a.d", "project", "\\[h]", "[[:alpha:]].pt"]
    draw = random.Random(0)

    def pattern():
        middle = "/".join(draw.choices(globs, k=draw.choice([1, 1, 2, 2, 3])))
        return draw.choice(["", "", "", "!", "/", "!/"]) + middle + draw.choice(["", "", "/", " "])

    for _ in range(40):
        for folder in ("..", ".", "a.d"):
            lines = [pattern() for _ in range(4)] + ["!train.py", "!/project"]
            (project / folder / ".gitignore").write_text(draw.choice(["\n", "\r\n"]).join(lines))
        command = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
        theirs = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        submit()
        assert files_in(archive_of(requests)) == set(theirs.split("\0")) - {""}


def test_a_pod_gets_the_same_files(requests, project, tmp_path):
    deep = "/".join(["a long name"] * 20)
    weights = random.Random(0).randbytes(2 * MEBIBYTE + 5)
    write(project, deep, os.fsdecode(b"latin \xe9"), "-rf", "run.sh")
    write(project, "weights", content=weights)
    write(project, ".git/config", "results/old.txt")
    (project / "empty").mkdir()
    (project / "run.sh").chmod(0o700)
    (project / "link").symlink_to(deep)
    (project / "data").symlink_to("/mnt/data")
    os.mkfifo(project / "pipe")

    assert "data is a link to /mnt/data" in submit()
    upload = json.loads(requests[0][1])["spec"]["workers"]["upload"]
    archive = archive_of(requests)
    assert upload == {"sha256": hashlib.sha256(archive).hexdigest(), "bytes": len(archive)}
    install(tmp_path, archive)
    work = tmp_path / "root/work"
    compare = ["diff", "-r", "--no-dereference", project, work]
    differences = subprocess.run(compare, capture_output=True, text=True, check=False).stdout
    assert differences.splitlines() == [f"Only in {project}: {name}" for name in (".git", "pipe")]
    assert os.access(work / "run.sh", os.X_OK)

    os.utime(project / "weights", (0, 0))
    submit()
    assert archive_of(requests) == archive


@pytest.mark.parametrize("compressible", [False, True])
def test_too_much_is_refused_before_anything_is_sent(requests, project, compressible):
    write(project, "data/second.bin", content=random.Random(0).randbytes(MEBIBYTE))
    write(project, "data/first.bin", content=b"" if compressible else os.urandom(32 * MEBIBYTE))
    if compressible:
        os.truncate(project / "data/first.bin", 1 << 40)
    said = submit(status=BAD_INPUT)
    assert said.index("32") < said.index("data/first.bin") < said.index("data/second.bin")
    assert requests == []
    write(project, ".gitignore", content="first.bin\r\n".encode("utf-16"))
    submit()


def test_requirements_go_along_from_anywhere(requests, project):
    write(project, "../elsewhere.txt", "ignored/needs.txt")
    write(project, ".gitignore", content=b"ignored")
    for path in ("../elsewhere.txt", "ignored/needs.txt"):
        submit("--requirements", path)
        name = json.loads(requests[0][1])["spec"]["workers"]["requirements"]
        assert files_in(archive_of(requests)) == {"train.py", ".gitignore", name}


def test_mistakes_are_named_before_anything_is_sent(requests, project):
    write(project, "mine/model.safetensors", content=b"precious")
    assert "absent.txt: No such file" in submit("--requirements=absent.txt", status=BAD_INPUT)
    assert "mine already has model.safetensors" in submit("--out=mine", status=BAD_INPUT)
    assert "Not a directory" in submit("--out=train.py/results", status=BAD_INPUT)
    assert "metadata.name" in submit("--name=My Job", status=BAD_INPUT)
    write(project, ".gitignore", content=b"*.py")
    assert "a .gitignore names it" in submit(status=BAD_INPUT)
    (project / "train.py").unlink()
    assert "give its path from --dir" in submit(status=BAD_INPUT)
    assert requests == []


@pytest.mark.parametrize(
    ("members", "status"),
    [
        ([("../../outside/file", None, "")], CANNOT_PREPARE),
        ([("{outside}/file", None, "")], 0),
        ([("link", tarfile.SYMTYPE, "{outside}"), ("link/file", None, "")], CANNOT_PREPARE),
        ([("link", tarfile.SYMTYPE, "../../outside"), ("link/new", None, "")], CANNOT_PREPARE),
        ([("link", tarfile.SYMTYPE, "{outside}/file"), ("link", None, "")], 0),
        ([("link", tarfile.LNKTYPE, "{outside}/file"), ("link", None, "")], CANNOT_PREPARE),
    ],
)
def test_an_archive_cannot_write_outside_its_folder(tmp_path, members, status):
    outside = tmp_path / "outside"
    write(outside, "file", content=b"as it was")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name.format(outside=outside))
            member.type, member.linkname = kind or tarfile.REGTYPE, target.format(outside=outside)
            tar.addfile(member, io.BytesIO())
    install(tmp_path, archive.getvalue(), status)
    assert {path.name: path.read_bytes() for path in outside.iterdir()} == {"file": b"as it was"}


def test_another_archive_than_the_jobs_is_not_unpacked(tmp_path):
    assert "the job says abc" in install(tmp_path, b"other", CANNOT_PREPARE, sha256="abc")
