"""Prometheus watches one job that has tables, a slow worker and a killed one."""

import contextlib
import json
import math
import re
import time
from urllib.parse import urlsplit

import pytest

from e2e.cluster import monitoring, specs
from e2e.cluster.monitoring import DASHBOARDS, fill_in, promtool
from e2e.cluster.namespace import describe, fresh_namespace
from e2e.cluster.training_job import TrainingJob
from e2e.harness import jobs
from e2e.harness.waiting import wait_for

pytestmark = pytest.mark.timeout(600)

PROCESSES = {"coordinator-0", "ps-0", "worker-0", "worker-1", "worker-2"}


@pytest.fixture(scope="module")
def prometheus(containers, operator, tmp_path_factory):
    if not containers.is_ours:
        pytest.skip("an existing cluster's pods cannot be scraped from here")
    folder = tmp_path_factory.mktemp("prometheus")
    with monitoring.prometheus(operator, folder) as running:
        yield running


@pytest.fixture(scope="module")
def job(cluster, prometheus):
    spec = specs.slow(workers=3, steps=jobs.ENDLESS, strategy="ps", logFormat="json")
    spec["model"]["synthetic"] |= {"tables": jobs.TABLES, "slowTrainers": [1], "slowdown": 20}
    spec["model"]["synthetic"]["computeMilliseconds"] = 30
    with fresh_namespace(cluster) as namespace:
        job = TrainingJob.create(cluster, namespace, spec)
        try:
            job.wait_for_progress(workers=3)
            wait_until_all_are_scraped(prometheus, job)
            killed = job.pod_uids()["worker-2"]
            job.kubectl("delete", "pod", job.pod_name("worker-2"), "--force", "--grace-period=0")
            job.wait_for_replacement("worker-2", killed)
            wait_until_all_are_scraped(prometheus, job)
            yield job
        finally:
            print(describe(cluster, namespace))


def wait_until_all_are_scraped(prometheus, job):
    def scraped():
        prometheus.follow_pods()
        ready = prometheus.now(f'paceline_ready{{namespace="{job.namespace}"}} == 1')
        return {f"{labels['role']}-{labels['index']}": labels["pod"] for labels, _ in ready}

    pods = {process: job.pod_name(process) for process in PROCESSES}
    job.wait_for(lambda: scraped() == pods, "a scrape of every pod")


def variables(job):
    intervals = {"__rate_interval": "10s", "__interval": "2s"}
    return {"namespace": job.namespace, "job": job.name} | intervals


@pytest.mark.parametrize("uid", DASHBOARDS)
def test_every_query_of_every_panel_has_data(prometheus, job, uid):
    def has_data(query, instant):
        if instant:
            return any(math.isfinite(value) for _, value in prometheus.now(query))
        span = {"start": time.time() - 600, "end": time.time(), "step": 2}
        result = prometheus.get("query_range", {"query": query} | span)["result"]
        return any(math.isfinite(float(v)) for series in result for _, v in series["values"])

    panels = DASHBOARDS[uid]["panels"]
    instant = {p["title"] for p in panels if any(t["instant"] for t in p.get("targets", []))}
    queries = monitoring.queries(uid, variables(job))
    empty = {name: query for name, query in queries.items() if name[0] != monitoring.GPU_PANEL}
    assert len(empty) > 20

    def all_have_had_data():
        for name in [name for name in empty if has_data(empty[name], name[0] in instant)]:
            del empty[name]
        return not empty

    with contextlib.suppress(TimeoutError):
        wait_for(all_have_had_data, "data", interval=1)
    assert empty == {}


@pytest.mark.parametrize("uid", DASHBOARDS)
def test_the_variables_offer_the_job(prometheus, job, uid):
    values = variables(job)
    _source, *choices = DASHBOARDS[uid]["templating"]["list"]
    for choice in choices:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", choice["query"]).groups()
        offered = prometheus.get(f"label/{label}/values", {"match[]": fill_in(series, values)})
        assert offered == [values[choice["name"]]]


def test_the_panels_name_the_slow_worker_and_the_killed_one(prometheus, job):
    queries = monitoring.queries("paceline-job", variables(job))

    def panel(title):
        (query,) = [query for name, query in queries.items() if name[0] == title]
        return prometheus.now(query)

    slow = [({"process": "worker-1", "cause": "slow"}, 1)]
    job.wait_for(lambda: panel("Stragglers") == slow, "the straggler")
    job.wait_for(lambda: panel("State") == [({"state": "Running"}, 1)], "its state")
    slowest, _ = max(panel("Time for a micro-batch"), key=lambda series: series[1])
    assert slowest == {"index": "1", "trainer": "1"}
    ((restarted, count),) = job.wait_for(lambda: panel("Restarts"), "the restart")
    assert (restarted["component"], count) == ("worker", 1)


def test_the_rules_run_and_await_a_persistent_straggler(prometheus, job):
    def rules():
        (group,) = prometheus.get("rules")["groups"]
        return group["rules"]

    def pending():
        return {
            (rule["name"], alert["labels"]["training_job"], alert["labels"].get("process"))
            for rule in rules()
            for alert in rule["alerts"]
        }

    job.wait_for(lambda: pending() == {("PacelinePersistentStraggler", "job", "worker-1")}, "it")
    assert {rule["health"] for rule in rules()} == {"ok"}


def test_promtool_passes_the_metrics_of_every_role_and_the_operator(operator, prometheus, job):
    def living_targets():
        """Prometheus takes a while to forget a pod that is gone."""
        prometheus.follow_pods()
        targets = prometheus.get("targets")["activeTargets"]
        of_jobs = {each["labels"]["pod"] for each in targets if "role" in each["labels"]}
        return targets if of_jobs == {job.pod_name(process) for process in PROCESSES} else None

    roles = []
    for target in job.wait_for(living_targets, "its pods alone to be the targets"):
        host, port = target["labels"]["instance"].split(":")
        is_a_job = "role" in target["labels"]
        trust = ("paceline-job", "jobs.crt") if is_a_job else ("paceline-operator", "ca.crt")
        response = operator.over_tls(host, int(port), *trust).request(
            "GET",
            "/metrics?" + urlsplit(target["scrapeUrl"]).query,
            token=None if is_a_job else (prometheus.folder / "token").read_text(),
        )
        assert response.status == 200
        assert "\npaceline_" in response.text
        promtool("check", "metrics", text=response.text)
        roles.append(target["labels"].get("role", "operator"))
    assert sorted(roles) == ["coordinator", "operator", "operator", "ps", *["worker"] * 3]


def test_every_pod_logs_json_from_its_first_line(job):
    for process in PROCESSES:
        lines = job.kubectl("logs", job.pod_name(process)).splitlines()
        assert {type(json.loads(line)) for line in lines} == {dict}, process


def test_the_operator_reports_a_job_without_pods_until_it_is_deleted(cluster, prometheus, job):
    def reported(metric, condition=""):
        series = f'paceline_operator_job_{metric}{{namespace="{job.namespace}"}}{condition}'
        return prometheus.now(f"max by (training_job, state) ({series})")

    job.edit(suspend=True)
    step = job.wait_for_state("Suspended")["step"]
    suspended = [({"training_job": "job", "state": "Suspended"}, 1)]
    job.wait_for(lambda: reported("state", " == 1") == suspended, "its state")
    assert reported("step") == [({"training_job": "job"}, step)]

    job.kubectl("delete", "trainingjob", job.name)
    job.wait_for(lambda: not reported("state") and not reported("step"), "its series to go")
