"""The manual's commands and job files work as they are printed."""

import json
import re
import subprocess

import pytest

from e2e.harness.manual import blocks
from e2e.harness.program import PROGRAM, ROOT, paceline

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def shell(tmp_path):
    """Runs a block in what looks like a checkout that has been built."""
    (tmp_path / "build").mkdir()
    for name in ("examples", "trainer"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name in ("bin", "lib"):
        (tmp_path / "build" / name).symlink_to(PROGRAM.parents[1] / name)
    return lambda block: subprocess.run(["bash", "-ec", block], cwd=tmp_path, check=True)


def test_the_quick_start_gives_the_same_model_twice(shell, tmp_path):
    block, _on_kubernetes = blocks(ROOT / "README.md", "sh")
    shell(block)
    digests = {
        json.loads(p.read_text())["weightsDigest"] for p in tmp_path.glob("runs/*/result.json")
    }
    assert len(digests) == 1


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    targets = re.findall(r"\]\((?!https:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
