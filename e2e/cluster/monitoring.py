"""The files of deploy/monitoring, and a real Prometheus that runs them beside a cluster.

Debian's Prometheus is built without the discovery of pods. So a scout, which is conda-forge's, does
that part of the shipped configuration. Debian's is given what it finds, and does all the rest.
"""

import contextlib
import copy
import json
import re
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import yaml

from e2e.cluster.accounts import metrics_token
from e2e.cluster.api import Endpoint
from e2e.cluster.backend import UNAVAILABLE_STATUS, UnavailableError
from e2e.cluster.harness import Cluster
from e2e.cluster.operator import Operator
from e2e.harness.process import Json
from e2e.harness.program import ROOT
from e2e.harness.waiting import wait_for

FILES = ROOT / "deploy/monitoring"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FILES.glob("*.json"))}
# No pod of a test has a GPU, so e2e/test_gpu_workers.py feeds this panel instead.
GPU_PANEL = "GPU memory"

_SCRIPT = ROOT / "scripts/prometheus"


def promtool(*arguments: object, text: str = "") -> None:
    """Fails the test if promtool objects."""
    _run("promtool", *arguments, text=text)


def _run(*arguments: object, text: str = "") -> None:
    command = [str(word) for word in (_SCRIPT, *arguments)]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode == UNAVAILABLE_STATUS:
        raise UnavailableError(done.stderr.strip())
    assert done.returncode == 0, done.stdout + done.stderr


def queries(uid: str, values: Mapping[str, str]) -> dict[tuple[str, str], str]:
    """The PromQL of panels and annotations, by title and legend, with the variables filled in."""
    dashboard = DASHBOARDS[uid]
    found = [
        ((panel["title"], target["legendFormat"]), target["expr"])
        for panel in dashboard["panels"]
        for target in panel.get("targets", [])
    ]
    found += [
        (("annotation", mark["name"]), mark["expr"]) for mark in dashboard["annotations"]["list"]
    ]
    assert len(dict(found)) == len(found), "two queries have the same title and legend"
    return {name: fill_in(query, values) for name, query in found}


def fill_in(query: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\$(\w+)", lambda variable: values[variable[1]], query)


@dataclass(frozen=True)
class Prometheus:
    endpoint: Endpoint

    def get(self, path: str, parameters: Mapping[str, object] | None = None) -> Json:
        response = self.endpoint.request("GET", f"/api/v1/{path}?{urlencode(parameters or {})}")
        assert response.status == 200, f"{parameters}: {response}"
        data: Json = response.json()["data"]
        return data

    def now(self, query: str) -> list[tuple[Json, float]]:
        """The labels and the value of each series."""
        result = self.get("query", {"query": query})["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]


@dataclass(frozen=True)
class ScoutedPrometheus(Prometheus):
    scout: Prometheus
    folder: Path

    def follow_pods(self) -> None:
        """Passes on all that the scout has found by now, as it was before any relabelling."""
        found = self.scout.get("targets")
        groups: dict[str, list[Json]] = {}
        for target in found["activeTargets"] + found["droppedTargets"]:
            labels = target["discoveredLabels"]
            meta = {name: value for name, value in labels.items() if name.startswith("__meta_")}
            group = {"targets": [labels["__address__"]], "labels": meta}
            groups.setdefault(labels["job"], []).append(group)
        for name, targets in groups.items():
            (self.folder / "new").write_text(json.dumps(targets))
            (self.folder / "new").replace(self.folder / f"{name}.json")


@contextlib.contextmanager
def prometheus(operator: Operator, folder: Path) -> Iterator[ScoutedPrometheus]:
    """With the shipped configuration, but quicker, and told where the cluster and operator are."""
    config = yaml.safe_load((FILES / "prometheus.yaml").read_text())
    config["rule_files"] = [str(FILES / name) for name in config["rule_files"]]
    cluster = operator.cluster
    for name, certificate in operator.certificates().items():
        (folder / name).write_text(certificate)
    (folder / "token").write_text(metrics_token(cluster, operator.namespace))
    config["scrape_configs"][1]["authorization"]["credentials_file"] = "token"
    scout_config = copy.deepcopy(config)
    for scrape in scout_config["scrape_configs"]:
        (discovery,) = scrape["kubernetes_sd_configs"]
        discovery["kubeconfig_file"] = str(cluster.kubeconfig)
        if "namespaces" in discovery:
            discovery["namespaces"]["names"] = [operator.namespace]

    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "2s"}
    for scrape in config["scrape_configs"]:
        del scrape["kubernetes_sd_configs"]
        files = [str(folder / f"{scrape['job_name']}.json")]
        scrape["file_sd_configs"] = [{"files": files, "refresh_interval": "1s"}]
    # The cluster's network is its own, so no other program has these ports.
    with (
        _serve(cluster, "scout", 9091, scout_config, folder) as scout,
        _serve(cluster, "prometheus", 9090, config, folder) as endpoint,
    ):
        yield ScoutedPrometheus(endpoint, Prometheus(scout), folder)


@contextlib.contextmanager
def local_prometheus(
    address: tuple[str, int], target: str, labels: Mapping[str, str], folder: Path
) -> Iterator[Prometheus]:
    """Scrapes one process of this machine, and gives its series the labels of a pod."""
    scrape = {"job_name": "local", "static_configs": [{"targets": [target], "labels": labels}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
    command = ["setpriv", "--pdeathsig=KILL", *_command("prometheus", address, config, folder)]
    endpoint = Endpoint("localhost", lambda: socket.create_connection(address))
    log = folder / "prometheus.log"
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as program:
        try:
            _await_ready(program.poll, endpoint, log)
            yield Prometheus(endpoint)
        finally:
            program.kill()


@contextlib.contextmanager
def _serve(
    cluster: Cluster, name: str, port: int, config: Json, folder: Path
) -> Iterator[Endpoint]:
    command = _command(name, ("127.0.0.1", port), config, folder)
    endpoint = Endpoint("localhost", lambda: cluster.connect("127.0.0.1", port))
    log = folder / f"{name}.log"
    with log.open("w") as output, cluster.start(*command, output=output) as program:
        _await_ready(program.poll, endpoint, log)
        yield endpoint


def _command(name: str, address: tuple[str, int], config: Json, folder: Path) -> list[str]:
    _run(name, "--version")  # This fetches it, which the cluster's network could not.
    path = folder / f"{name}.yaml"
    path.write_text(yaml.dump(config))
    files = [f"--config.file={path}", f"--storage.tsdb.path={folder / name}"]
    return [str(_SCRIPT), name, *files, "--web.listen-address={}:{}".format(*address)]


def _await_ready(poll: Callable[[], int | None], endpoint: Endpoint, log: Path) -> None:
    def is_ready() -> bool:
        assert poll() is None, log.read_text()
        return endpoint.request("GET", "/-/ready").status == 200

    wait_for(is_ready, "Prometheus", interval=0.1)
