"""The manual's commands and job files work as they are printed."""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.harness.manual import blocks
from e2e.harness.program import LIBRARY, PROGRAM, ROOT, paceline

PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def shell(tmp_path):
    """Runs a block in what looks like a checkout that has been built."""
    (tmp_path / "build").mkdir()
    for name in ("examples", "trainer"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name in ("bin", "lib"):
        (tmp_path / "build" / name).symlink_to(PROGRAM.parents[1] / name)

    def shell(block, **variables):
        command, env = ["bash", "-ec", block], os.environ | variables
        done = subprocess.run(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, check=True)
        return done.stdout.decode()

    return shell


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each local link's file, and its anchor or ""."""
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_gives_the_same_model_twice(shell, tmp_path):
    (block,) = blocks(ROOT / "README.md", "sh")
    shell(block)
    digests = {
        json.loads(p.read_text())["weightsDigest"] for p in tmp_path.glob("runs/*/result.json")
    }
    assert len(digests) == 1


def test_the_walk_on_a_laptop_ends_with_two_runs_that_are_the_same(shell, tmp_path):
    first, second, _on_a_cluster = blocks(ROOT / "docs/quickstart.md", "sh")
    printed = shell(first + second, PATH=f"{PROGRAM.parent}:{os.environ['PATH']}")
    assert "The runs are the same" in printed
    assert (tmp_path / "runs/first/report.html").exists()


def test_the_script_trains_alike_before_and_after_its_move_from_ddp(shell, tmp_path, torch):
    from safetensors.torch import load_file

    page = ROOT / "docs/ddp.md"
    for script, command in zip(blocks(page, "python"), blocks(page, "sh"), strict=True):
        (tmp_path / "train.py").write_text(script.replace("shuffle=True", "shuffle=False"))
        shell(
            command,
            PATH=f"{PROGRAM.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            PYTHONPATH=str(ROOT / "python"),
            PACELINE_LIBRARY=str(LIBRARY),
            PET_LOCAL_ADDR="127.0.0.1",
            GLOO_SOCKET_IFNAME="lo",
        )
    before = torch.load(tmp_path / "checkpoint.pt")["model"]
    torch.testing.assert_close(load_file(tmp_path / "runs/train/model.safetensors"), dict(before))


def test_the_calls_to_a_running_job_are_answered(shell, endless):
    (block,) = blocks(ROOT / "docs/rest.md", "bash")
    address = endless.roles()["coordinator-0"].http
    status, _ = json.JSONDecoder().raw_decode(shell(block, address=address, dir=endless.out.path))
    assert status["state"] == "Running"


def test_the_python_reference_has_every_name_with_its_arguments(torch):
    import paceline as package

    table = (ROOT / "docs/python.md").read_text().split("## Reference")[1]
    names = [f"paceline.{name}" for name in package.__all__]
    names += [f"job.{name}" for name in dir(package.Job) if not name.startswith("_")]
    assert [name for name in names if f"`{name}" not in table] == []

    rows = re.findall(r"^\| `(\S+)` \| `(.*?)` \|", table, re.MULTILINE)
    assert rows
    for name, arguments in rows:
        signature = inspect.signature(eval(name, {"paceline": package, "job": package.Job}))
        parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        assert str(inspect.Signature(parameters)).replace("self, ", "") == f"({arguments})"


@pytest.mark.parametrize("name", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_code_that_is_named_exists(name):
    text = " ".join((ROOT / name).read_text().split())
    paths = re.findall(r"`([\w/]+/\w+\.(?:h|cc|py))`", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
    for function, path in re.findall(r"`(\w+::\w+)` in `(.*?)`", text):
        assert f"{function}(" in (ROOT / path).read_text()


def test_the_c_example_finds_its_line(shell, tmp_path):
    (block,) = blocks(ROOT / "docs/trainers.md", "sh")
    shell(block)
    metrics = json.loads((tmp_path / "runs/line/result.json").read_text())["metrics"]
    assert metrics == pytest.approx({"slope": 3, "intercept": -1}, abs=1e-3)


def test_every_whole_job_is_valid(tmp_path):
    jobs = [text for page in PAGES for text in blocks(page, "yaml") if "apiVersion" in text]
    assert jobs
    for text in jobs:
        (tmp_path / "job.yaml").write_text(text)
        paceline("validate", "-f", tmp_path / "job.yaml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{path.name} has no #{anchor}"


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()
