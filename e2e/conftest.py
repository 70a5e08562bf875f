import contextlib
import copy
import json
import os
import shutil

import pytest

pytest.register_assert_rewrite("e2e.harness")

from e2e import reference  # noqa: E402
from e2e.harness import jobs, namespaces, scripted  # noqa: E402
from e2e.harness import store as stores  # noqa: E402
from e2e.harness.by_hand import ByHand  # noqa: E402
from e2e.harness.output import Output  # noqa: E402
from e2e.harness.puppets import Puppets, obey  # noqa: E402
from e2e.harness.run import Run  # noqa: E402
from e2e.harness.store_proxy import StoreProxy  # noqa: E402


@pytest.fixture
def keep():
    """Ends a job with the test, and prints its logs, which pytest shows after a failure."""
    with contextlib.ExitStack() as stack:

        def keep(job):
            stack.enter_context(job)
            stack.callback(lambda: print(job.describe()))
            return job

        yield keep


@pytest.fixture
def launch(keep, tmp_path):
    """Starts `paceline run`. A test's runs share one directory, unless they name another."""

    def launch(job, *arguments, out="out", **options):
        return keep(Run(job, tmp_path / out, *arguments, scratch=tmp_path, **options))

    return launch


@pytest.fixture
def launch_script(launch, tmp_path):
    """Starts a job whose trainers run `script(trainer, **arguments)` in the test's directory."""

    def launch_script(script, arguments=None, **fields):
        command = scripted.command(script, tmp_path, **arguments or {})
        return launch(scripted.spec(command, **fields))

    return launch_script


@pytest.fixture
def by_hand(keep, tmp_path):
    return lambda spec, **options: keep(ByHand(spec, tmp_path, **options))


@pytest.fixture
def puppets(by_hand, tmp_path):
    def puppets(initial, *, shapes=None, groups=None, **fields):
        command = scripted.command(obey, tmp_path, initial=initial, shapes=shapes, groups=groups)
        period = fields.get("easgd", {}).get("period", 1)
        return Puppets(by_hand(scripted.spec(command, **fields)), tmp_path, period)

    return puppets


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The digest that a job has on one worker and one server, left alone. Each is run once."""
    digests = {}

    def undisturbed(spec):
        plain = copy.deepcopy(spec)
        for field in (
            "transport",
            "encryption",
            "checkpoint",
            "backoffLimit",
            "storage",
            "stepTimeoutSeconds",
        ):
            plain.pop(field, None)
        for field in ("computeMilliseconds", "slowTrainers", "slowdown"):
            plain["model"].get("synthetic", {}).pop(field, None)
        plain["workers"] = plain["parameterServers"] = {"replicas": 1}
        plain["strategy"] = "ps"
        key = json.dumps(plain, sort_keys=True)
        if key not in digests:
            with Run(plain, tmp_path_factory.mktemp("undisturbed") / "out") as run:
                run.expect(0)
                digests[key] = run.finish()
        return digests[key]

    return undisturbed


@pytest.fixture(scope="session")
def _interrupted(tmp_path_factory):
    out = tmp_path_factory.mktemp("interrupted") / "out"
    with Run(jobs.synthetic(servers=3, compute_ms=10), out) as run:
        run.wait_for(lambda: len([step for step in run.out.checkpoints() if step]) > 1, "two saves")
        assert run.interrupt() < jobs.STEPS
    return out


@pytest.fixture
def interrupted(_interrupted, tmp_path):
    """Leaves the default synthetic job, part done on three servers, where `launch` will look."""
    return Output(shutil.copytree(_interrupted, tmp_path / "out"))


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """A job that the module's tests share, and must leave running."""
    spec = jobs.synthetic(steps=jobs.ENDLESS, transport="tcp", checkpoint={})
    with Run(spec, tmp_path_factory.mktemp("endless") / "out") as run:
        run.wait_for_trainers([0, 1])
        yield run


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return reference.write_images(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def needs_namespaces():
    if obstacle := namespaces.obstacle():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"NOT TESTED: this needs root, to make namespaces ({obstacle})")


@pytest.fixture(scope="session")
def needs_minio():
    if obstacle := stores.obstacle():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"NOT TESTED: S3 ({obstacle})")


@pytest.fixture(scope="module")
def store(needs_minio, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with stores.Store(folder) as store:
        yield store
    shutil.rmtree(folder / "data")


@pytest.fixture
def proxy(store, monkeypatch, tmp_path):
    """What the test starts reaches the store through it, and sees none of the user's settings."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    with StoreProxy(store) as proxy:
        for name, value in proxy.variables().items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture
def prefix(tmp_path):
    """A folder of the bucket for this test, whose name needs escaping."""
    return f"{tmp_path.name}/é a+b&c"


@pytest.fixture
def url(proxy, prefix):
    return f"s3://{stores.BUCKET}/{prefix}"
