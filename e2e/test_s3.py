"""Jobs whose files are in a real S3 server."""

import base64
import contextlib
import hashlib
import json
import random
import shutil
import signal
import threading
import time

import pytest

from e2e.harness import jobs, program
from e2e.harness.program import paceline
from e2e.harness.store import BUCKET
from e2e.harness.store_proxy import Fault, Reply, StoreProxy, unreliable
from e2e.harness.waiting import wait_for

# A checkpoint of 30 MB, so that every part has several pages.
LARGE = {
    "shapes": [(1 << 20,)],
    "steps": 12,
    "model": {"tables": [{"rows": 100_000, "width": 16, "ids": 50}, jobs.TABLES[1]]},
    "strategy": "ps",
    "checkpoint": {"everySteps": 4, "keep": 2},
    "check": {"fraction": 0},
}


def stored(url, **fields):
    return jobs.synthetic(**LARGE | {"storage": {"url": url}} | fields)


def checkpoints(url):
    listed = json.loads(paceline("inspect", url, "--json").stdout)["checkpoints"]
    return {entry["step"]: entry["bytes"] for entry in listed}


def index(store, prefix):
    return json.loads(store.get(f"{prefix}/index").split(b"\n", 1)[1])


def runs_of(store, prefix, folder=""):
    files = [file for file in index(store, prefix)["files"] if file["path"].startswith(folder)]
    return [run["key"] for file in files for run in file.get("runs", [])]


def test_a_job_leaves_its_results_here_and_there_and_each_command_takes_its_url(
    launch, undisturbed, store, proxy, prefix, url, tmp_path
):
    def in_short_pages(request):
        if "list-type" in request.target:
            request.unsigned()
            request.target += "&max-keys=2"

    proxy.rule = in_short_pages
    store.put(f"{prefix}/objects/notes.txt", b"mine")
    run = launch(stored(url, servers=3))
    digest = run.finish()
    assert digest == undisturbed(stored(url))
    assert run.out.events("ended")
    assert not (run.out.path / "checkpoints").exists()
    assert hashlib.sha256(store.get(f"{prefix}/model.safetensors")).hexdigest() == digest
    assert json.loads(store.get(f"{prefix}/result.json")) == run.out.result()
    pages = {key.rpartition(".")[0] for key in store.sizes(prefix) if key.startswith("objects/")}
    assert pages == {*runs_of(store, prefix), "objects/notes"} - {"model.safetensors"}

    assert len(checkpoints(url)) == 2
    assert checkpoints(run.out.path) == checkpoints(url + "/")
    paceline("verify", url)
    assert paceline("export", url, "-o", tmp_path / "exported").stdout.strip() == digest
    paceline("report", url, "-o", tmp_path / "report.html")
    paceline("report", run.out.path)
    assert (tmp_path / "report.html").read_text() == (run.out.path / "report.html").read_text()
    paceline("fetch", url, "--out", tmp_path / "fetched")
    assert (tmp_path / "fetched/model.safetensors").read_bytes() == run.out.model.read_bytes()

    store.delete(f"{prefix}/model.safetensors")
    launch(stored(url)).finish()
    assert store.get(f"{prefix}/model.safetensors") == run.out.model.read_bytes()

    # Another machine finds it finished, and gets the same files.
    again = launch(stored(url), out="again")
    assert again.finish() == digest
    assert "already finished" in again.console()
    assert again.out.ledger() == run.out.ledger()

    def started_from(source, out):
        return launch(jobs.synthetic(**LARGE | {"steps": 1}, initFrom=source), out=out).finish()

    store.put(f"{tmp_path.name}/plain.safetensors", run.out.model.read_bytes())
    expected = started_from(str(run.out.model), "local")
    assert started_from(f"{url}/checkpoints/step-000000012", "checkpoint") == expected
    assert started_from(f"s3://{BUCKET}/{tmp_path.name}/plain.safetensors", "plain") == expected

    paceline("delete", url, "--files")
    assert store.sizes(prefix) == {"objects/notes.txt": 4}
    assert "holds no job" in paceline("delete", url, "--files", status=program.BAD_INPUT).stderr


@pytest.mark.parametrize(
    "fields",
    [{"servers": 4}, {"servers": 3, "stateCopies": 2}, {"strategy": "allreduce", "workers": 3}],
    ids=["resharded", "copies", "allreduce"],
)
def test_a_restore_reads_each_byte_once(launch, undisturbed, proxy, url, fields):
    strategy = {"strategy": fields.get("strategy", "ps")}
    launch(stored(url, steps=4, **strategy)).finish()
    size = checkpoints(url)[4]

    proxy.read = 0
    read_before_the_next_checkpoint = []
    proxy.rule = lambda request: (
        read_before_the_next_checkpoint.append(proxy.read)
        if request.method == "PUT" and request.is_for_a_page
        else None
    )
    assert launch(stored(url, **fields)).finish() == undisturbed(stored(url))
    assert size <= read_before_the_next_checkpoint[0] < 1.05 * size


def test_servers_write_and_read_their_own_parts(by_hand, undisturbed, store, url, monkeypatch):
    spec = stored(url, steps=jobs.ENDLESS, checkpoint={}, parameterServers={"replicas": 2})
    spec["parameterServers"]["partitions"] = 2
    job = by_hand(spec)
    with contextlib.ExitStack() as stack:
        links = {name: stack.enter_context(StoreProxy(store)) for name in job.names}

        def start(name):
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{links[name].address}")
            return job.start(name)

        for name in job.names:
            start(name)
        job.wait_for_step(2)
        for link in links.values():
            link.read = link.written = 0
        paceline("checkpoint", "--coordinator", job.coordinator, "--token-file", job.token_file)
        job.advance(2, "coordinator-0")  # Or there would be nothing to roll back.
        job.signal("ps-1", signal.SIGKILL)
        start("ps-1")
        job.wait_for(lambda: job.out.events("rolled_back"), "a rollback")
        job.advance(2)

        servers = [links["ps-0"], links["ps-1"]]
        for server in servers:
            assert server.written > 14e6
            assert server.read == pytest.approx(server.written, rel=0.02)
        assert links["coordinator-0"].read + links["coordinator-0"].written < 1e6


@pytest.mark.parametrize("rounds", [2, pytest.param(20, marks=pytest.mark.soak)])
@pytest.mark.timeout(900)
def test_it_resumes_from_the_store_alone_after_everything_died_in_mid_checkpoint(
    launch, undisturbed, store, proxy, prefix, url, rounds
):
    chance, spoil = random.Random(rounds), unreliable(rounds)
    saved, caught, killed = [-1], threading.Event(), threading.Event()
    pages_left = [0]

    def catch_a_checkpoint(request):
        """Lets one checkpoint through, and holds some page of the next."""
        if request.method == "PUT" and request.is_for_a_page and newest() > saved[-1]:
            pages_left[0] -= 1
            if pages_left[0] < 0:
                caught.set()
                killed.wait()
                return Fault.LOSE_REQUEST
        return spoil(request)

    def newest():
        paths = [f["path"] for f in index(store, prefix).get("files", [])]
        return max((int(p.split("/")[1][5:]) for p in paths if "/step-" in p), default=-1)

    # Steps do not wait for a checkpoint, so the job has no end until the last round.
    spec = stored(url, steps=1000 * rounds, compute_ms=20)
    for round_number in range(rounds):
        caught.clear(), killed.clear()
        pages_left[0], proxy.rule = chance.randrange(5), catch_a_checkpoint
        run = launch(spec, "--ps", 1 + round_number % 4)
        run.wait_for(caught.is_set, "a checkpoint to be caught half written")
        run.kill_everything()
        killed.set()
        saved.append(newest())
        shutil.rmtree(run.out.path)

    proxy.rule = spoil
    since, run = time.time(), launch(spec, "--ps", 3)
    run.wait_for_trainers([0, 1], since)
    paceline("stop", run.out.path)
    run.expect(program.INTERRUPTED)
    step = max(checkpoints(url))
    run.out.check_ledger(step)
    exported = paceline("export", url, "-o", run.out.path.parent / "model").stdout.strip()
    assert exported == undisturbed(stored(url, steps=step))
    assert sorted(set(saved)) == saved


def test_a_checkpoint_that_has_lost_an_object_is_named_and_passed_over(
    launch, undisturbed, store, prefix, url
):
    launch(stored(url, steps=8)).finish()
    store.delete(f"{prefix}/{runs_of(store, prefix, 'checkpoints/step-000000008')[0]}.1")
    assert "damaged" in paceline("inspect", url, status=program.FAILED).stdout

    run = launch(stored(url))
    assert run.finish() == undisturbed(stored(url))
    assert "step-000000008" in run.console()


def test_a_rollback_cuts_a_ledger_that_is_in_several_objects(launch, store, prefix, url):
    spec = jobs.synthetic(storage={"url": url}, steps=jobs.ENDLESS, compute_ms=1, checkpoint={})
    run = launch(spec)

    def wait_for_objects(count):
        run.wait_for(lambda: len(runs_of(store, prefix, "steps.jsonl")) >= count, "a longer ledger")

    run.wait_for_step(1)
    paceline("checkpoint", run.out.path)
    wait_for_objects(2)
    run.signal("ps-0", signal.SIGKILL)
    (rollback,) = run.wait_for(lambda: run.out.events("rolled_back"), "a rollback")
    run.wait_for_trainers([0, 1], since=rollback["time"])
    paceline("stop", run.out.path)
    run.expect(program.INTERRUPTED)

    (file,) = (file for file in index(store, prefix)["files"] if file["path"] == "steps.jsonl")
    runs = [store.get(f"{prefix}/{r['key']}.0")[: int(r["bytes"])] for r in file.get("runs", [])]
    ledger = b"".join([*runs, base64.b64decode(file.get("tail", ""))])
    assert ledger == (run.out.path / "steps.jsonl").read_bytes()
    paceline("verify", url)


@pytest.mark.parametrize(
    ("reply", "words"),
    [(Reply.error(503, "SlowDown"), "SlowDown"), (Reply(404, b"no such route"), "HTTP 404")],
    ids=["store", "ingress"],
)
def test_a_store_that_is_away_is_named_and_costs_nothing(
    launch, undisturbed, proxy, url, reply, words
):
    spec = jobs.synthetic(storage={"url": url}, heartbeatSeconds=0.5)
    run = launch(spec)
    run.wait_for_step(25)
    proxy.rule = lambda _: reply
    run.wait_for_stall(words)
    proxy.rule = lambda _: None

    assert run.finish() == undisturbed(spec)
    assert run.out.result()["rollbacks"] == 0


def test_a_living_coordinator_keeps_its_files_and_a_replaced_one_can_change_nothing(
    launch, undisturbed, store, prefix, url
):
    spec = jobs.synthetic(storage={"url": url}, steps=600, compute_ms=2)
    first = launch(spec, "--set", "spec.model.synthetic.computeMilliseconds=200", out="first")
    first.wait_for_step(2)
    rival = launch(spec, out="rival")
    assert "another coordinator is using" in rival.expect(program.BAD_INPUT)

    coordinator, frozen = first["coordinator-0"].process, first.processes()
    for process in frozen:
        process.signal(signal.SIGSTOP)
    assert launch(spec, out="second").finish() == undisturbed(spec)
    before = store.get(f"{prefix}/index"), store.sizes(prefix)

    for process in frozen:
        if process != first.launcher:  # Which would start another coordinator.
            process.signal(signal.SIGCONT)
    wait_for(lambda: not coordinator.alive, "the old coordinator to give up")
    assert "another coordinator has taken over" in first.describe()
    assert store.get(f"{prefix}/index") == before[0]
    assert store.sizes(prefix).items() >= before[1].items()
    paceline("verify", url)


def test_files_that_are_not_the_jobs_are_never_overwritten(launch, store, proxy, prefix, url):
    def refusal(spec, out):
        return launch(spec, out=out).expect(program.BAD_INPUT)

    short = jobs.synthetic(steps=2)
    store.put(f"{prefix}/mine/model.safetensors", b"mine")
    assert "would overwrite" in refusal(short | {"storage": {"url": f"{url}/mine"}}, "mine")
    assert store.sizes(prefix) == {"mine/model.safetensors": 4}

    in_bucket = short | {"storage": {"url": f"{url}/job"}}
    launch(short, out="folder").finish()
    assert "has no storage.url" in refusal(in_bucket, "folder")
    run = launch(in_bucket, out="bucket")
    run.finish()
    assert f"storage.url is {url}/job" in refusal(short, "bucket")
    assert "spec.seed" in refusal(in_bucket | {"seed": 2}, "other")
    store.delete(f"{prefix}/job/index")
    assert "no longer has" in refusal(in_bucket, "bucket")
    run.out.check_success()

    assert "NoSuchBucket" in refusal(short | {"storage": {"url": "s3://missing/job"}}, "missing")

    def ignoring_conditions(request):
        request.unsigned()
        request.headers = {k: v for k, v in request.headers.items() if not k.startswith("If-")}

    proxy.rule = ignoring_conditions
    assert "ignores conditional writes" in refusal(
        short | {"storage": {"url": f"{url}/lax"}}, "lax"
    )
