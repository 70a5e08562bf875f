import contextlib
import functools
import os
import subprocess
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import pytest

from e2e.cluster.accounts import ALL_JOB_RIGHTS, token_with
from e2e.cluster.backend import NOT_TESTED
from e2e.cluster.harness import Cluster, UnavailableError
from e2e.cluster.namespace import describe, fresh_namespace
from e2e.cluster.operator import Operator, from_chart, on_host
from e2e.cluster.training_job import TrainingJob
from e2e.harness.program import PROGRAM, SUCCEEDED

_FAILED = pytest.StashKey[bool]()


@contextlib.contextmanager
def _required_in_ci() -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        if os.environ.get("CI") == "true":
            pytest.fail(str(error), pytrace=False)
        pytest.skip(str(error))


@pytest.fixture(scope="package")
def cluster() -> Iterator[Cluster]:
    """A real API server with its controllers. Pods may never run: see `containers`."""
    with contextlib.ExitStack() as stack:
        with _required_in_ci():
            started = stack.enter_context(Cluster.start())
        yield started


@pytest.fixture(scope="module")
def own_cluster() -> Iterator[Callable[..., Cluster]]:
    """Starts a further cluster, with those options of `e2e/cluster/cluster up` and the image."""
    with contextlib.ExitStack() as stack:

        def start(*options: str) -> Cluster:
            with _required_in_ci():
                if os.environ.get("PACELINE_TEST_CLUSTER") == "existing":
                    raise UnavailableError("this needs a cluster of our own")
                started = stack.enter_context(Cluster.start(*options))
                started.load_image()
            return started

        yield start


@pytest.fixture(scope="package")
def containers(cluster: Cluster) -> Cluster:
    """The cluster, able to run pods from `cluster.image`."""
    with _required_in_ci():
        cluster.load_image()
    return cluster


@pytest.fixture(scope="module")
def operator(cluster: Cluster, request: pytest.FixtureRequest) -> Iterator[Operator]:
    """From the chart or, where no containers run, as a process of the host."""
    if cluster.runs_containers:
        request.getfixturevalue("containers")
    with from_chart(cluster) if cluster.runs_containers else on_host(cluster) as running:
        yield running


@pytest.fixture
def submit(cluster: Cluster, operator: Operator, namespace: str) -> Callable[..., TrainingJob]:
    return functools.partial(TrainingJob.create, cluster, namespace)


@pytest.fixture
def token(cluster: Cluster, namespace: str) -> str:
    return token_with(cluster, namespace, *ALL_JOB_RIGHTS)


@pytest.fixture
def cli(operator: Operator, namespace: str, token: str, tmp_path: Path) -> Callable[..., str]:
    """Runs a command of the job API, and returns all that it prints."""
    authority = tmp_path / "operator.crt"
    authority.write_text(operator.certificates()["ca.crt"])
    variables = {"SERVER": operator.url, "API_TOKEN": token, "API_CA": str(authority)}

    def cli(*arguments: object, status: int = SUCCEEDED) -> str:
        done = subprocess.run(
            operator.cluster.command(PROGRAM, *arguments, "-n", namespace),
            env=os.environ | {f"PACELINE_{name}": value for name, value in variables.items()},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return cli


@pytest.fixture
def namespace(cluster: Cluster, request: pytest.FixtureRequest) -> Iterator[str]:
    """A fresh `restricted` namespace, whose contents are printed if the test fails."""
    with fresh_namespace(cluster) as name:
        yield name
        if request.node.stash.get(_FAILED, False):
            print(describe(cluster, name))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        item.stash[_FAILED] = True
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reasons = (report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    ours = Counter(reason[reason.index(NOT_TESTED) :] for reason in reasons if NOT_TESTED in reason)
    if ours:
        terminalreporter.write_sep("*", "SKIPPED", red=True, bold=True)
        for reason, count in ours.items():
            terminalreporter.write_line(f"{reason} (tests: {count})", red=True, bold=True)
        terminalreporter.write_sep("*", red=True, bold=True)
