"""`paceline plan` says what a run would do."""

import json
import sys

import pytest

from e2e.harness import jobs
from e2e.harness.program import BAD_INPUT, FAILED, paceline

TABLES = {
    "tables": [
        {"rows": 500_000, "width": 8, "ids": 300},
        {"rows": 10, "width": 8, "ids": 300},
        {"keyed": True, "width": 8, "ids": 77, "distribution": "new"},
    ]
}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(spec, *arguments):
        done = paceline("plan", "-f", jobs.write(spec, tmp_path / "job.yaml"), *arguments)
        assert [file.name for file in tmp_path.iterdir()] == ["job.yaml"]
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return plan


@pytest.mark.parametrize(
    ("model", "servers", "strategy"),
    [({}, 2, "ps"), (TABLES, 2, "hybrid"), (TABLES, 0, "allreduce")],
)
def test_the_strategy_and_the_disk_are_those_of_a_run(plan, launch, model, servers, strategy):
    spec = jobs.synthetic(servers=servers, steps=100, model=model, checkpoint={})
    if model:
        spec["model"]["synthetic"]["tables"] = model["tables"][:2]
    planned = plan(spec, "--json")
    run = launch(spec)
    run.wait_for_step(1)
    assert planned["strategy"] == run.status()["strategy"] == strategy
    run.finish()

    disk = planned["forecast"]["disk"]
    stored = json.loads(paceline("inspect", run.out.path, "--json").stdout)["checkpoints"]
    assert disk["checkpoint"] == stored[-1]["bytes"]
    assert disk["model"] == pytest.approx(run.out.model.stat().st_size, rel=0.01)
    assert 1 <= disk["ledger"] / (run.out.path / "steps.jsonl").stat().st_size < 1.2


def test_tables_are_probed_and_placed_with_a_reason(plan):
    spec = jobs.synthetic(servers=3, model=TABLES)
    *dense, large, small, keyed = plan(spec, "--json")["tensors"]
    assert {len(tensor["servers"]) for tensor in dense} == {0}
    assert (large["servers"], keyed["servers"], len(small["servers"])) == ([0, 1, 2], [0, 1, 2], 1)
    assert (small["rowsRead"], keyed["rowsRead"]) == (10, 77)
    assert keyed["reason"] == "a keyed table may reach any size"
    text = plan(spec, "--set", "spec.parameterServers.partitions=1")
    assert text.count("parameterServers.partitions says so") == 3


def test_a_dense_tensor_is_on_the_servers_whose_shards_it_meets(plan):
    spec = jobs.synthetic(servers=3, shapes=[(4096,), (4097,), (10,)])
    assert [tensor["servers"] for tensor in plan(spec, "--json")["tensors"]] == [[0], [1, 2], [2]]


def test_between_hosts_a_worker_sends_one_sum(plan):
    sent = [
        plan(jobs.synthetic(), "--json", *flags)["forecast"]["worker"]["sent"]
        for flags in ([], ["--separate-hosts"])
    ]
    assert sent == [2 * jobs.MODEL_BYTES, jobs.MODEL_BYTES]


def test_many_tensors_are_summed_up(plan):
    text = plan(jobs.synthetic(shapes=[(256,)] * 300 + [(1000, 1000)]), "--ps", 40)
    assert "[1000, 1000]" in text
    assert "285 more" in text
    assert len(text.splitlines()) < 50


def test_a_trainer_that_cannot_run_is_reported(tmp_path):
    missing = jobs.write(jobs.mlp(tmp_path / "nowhere"), tmp_path / "job.yaml")
    assert "nowhere" in paceline("plan", "-f", missing, status=BAD_INPUT).stderr
    assert "no-such-program" in paceline("plan", "--", "no-such-program", status=BAD_INPUT).stderr
    crashed = paceline("plan", "--", sys.executable, "-c", "1 / 0", status=FAILED)
    assert "ZeroDivisionError" in crashed.stderr
