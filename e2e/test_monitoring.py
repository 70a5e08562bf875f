"""The dashboards, rules and scrape configuration. e2e/cluster runs them against a job."""

import itertools
import json
import re

import jsonschema
import pytest
import yaml

from e2e.cluster.monitoring import DASHBOARDS, FILES, promtool, queries
from e2e.harness.program import ROOT
from e2e.test_chart import of_kind, render

ENABLED = {"podMonitors": {"enabled": True}, "alerts": {"enabled": True}}
VARIABLES = {"namespace": "ml", "job": "a", "__rate_interval": "5m", "__interval": "1m"}
GRAFANA = yaml.safe_load((ROOT / "e2e/grafana.schema.yaml").read_text())
CONFIG = yaml.safe_load((FILES / "prometheus.yaml").read_text())
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())

each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=DASHBOARDS)


def test_promtool_passes_the_rules_and_their_tests():
    promtool("check", "rules", "--lint=all", "--lint-fatal", FILES / "alerts.yaml")
    promtool("test", "rules", FILES / "alerts_test.yaml")


def test_each_alert_is_documented_and_tested_both_firing_and_quiet():
    tests = yaml.safe_load((FILES / "alerts_test.yaml").read_text())["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for t in tests for c in t["alert_rule_test"]}
    alerts = {rule["alert"] for rule in RULES["groups"][0]["rules"]}
    assert cases == set(itertools.product(alerts, [True, False]))
    assert set(re.findall(r"`(Paceline\w+)`", (ROOT / "docs/monitoring.md").read_text())) == alerts


@each_dashboard
def test_a_dashboard_follows_grafanas_model(dashboard):
    jsonschema.validate(dashboard, GRAFANA)


@each_dashboard
def test_panels_fill_the_grid_without_overlapping(dashboard):
    places = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [(p["y"] + y, p["x"] + x) for p in places for y in range(p["h"]) for x in range(p["w"])]
    assert sorted(cells) == list(itertools.product(range(max(cells)[0] + 1), range(24)))
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(places)


@each_dashboard
def test_variables_are_declared_and_only_ever_a_labels_quoted_value(dashboard):
    source, *choices = dashboard["templating"]["list"]
    assert set(re.findall(r'"uid": "\$\{(\w+)\}"', json.dumps(dashboard))) == {source["name"]}
    # These two labels hold Kubernetes' names, which have no quotes or backslashes.
    label = {"namespace": "namespace", "job": "training_job"}
    matchers = [f'{label[c["name"]]}{"=~" if c["multi"] else "="}"${c["name"]}"' for c in choices]
    unfilled = {name: f"${name}" for name in label}
    for query in queries(dashboard["uid"], VARIABLES | unfilled).values():
        assert "$" not in re.sub("|".join(map(re.escape, matchers)), "", query)


def test_panels_compute_what_their_titles_say(tmp_path):
    def series(metric, values, job="a", **labels):
        labels |= {"namespace": "ml", "training_job": job}
        pairs = ", ".join(f'{name}="{value}"' for name, value in labels.items())
        return {"series": f"paceline_{metric}{{{pairs}}}", "values": values}

    # A step takes 2 s. Job b, the second replica of the operator and copies of rows must not count.
    inputs = [
        series("step", "0+30x10", role="coordinator"),
        series("planned_steps", "1200x10", role="coordinator"),
        series("steps_total", "0+30x10", role="coordinator"),
        series("steps_total", "0+900x10", job="b", role="coordinator"),
        *[series("steps_total", "0+30x10", role="worker", index=i) for i in (0, 1)],
        series("phase_seconds_total", "0+60x10", role="worker", index=0, phase="compute"),
        series("phase_seconds_total", "0+30x10", role="worker", index=1, phase="compute"),
        series("phase_seconds_total", "0+30x10", role="worker", index=1, phase="wait"),
        *[series("table_rows", "5x10", role="ps", index=i, table="shared") for i in (0, 1)],
        *[series("table_rows", "7x10", role="worker", index=i, table="copied") for i in (0, 1)],
        *[series("operator_job_state", "1x10", state="Running", pod=pod) for pod in "xy"],
    ]
    expected = {
        ("paceline-job", "Done"): {"{}": 0.25},
        ("paceline-job", "State"): {'{state="Running"}': 1},
        ("paceline-job", "Stragglers"): {'{process="None"}': 0},
        ("paceline-job", "Time left"): {"{}": 1800},
        ("paceline-job", "A step of a worker"): {'{phase="compute"}': 1.5, '{phase="wait"}': 0.5},
        ("paceline-job", "Table rows"): {'{table="shared"}': 10, '{table="copied"}': 7},
        ("paceline-fleet", "Running"): {"{}": 1},
    }
    cases = [
        {
            "expr": next(q for name, q in queries(uid, VARIABLES).items() if name[0] == title),
            "eval_time": "10m",
            "exp_samples": [{"labels": labels, "value": v} for labels, v in samples.items()],
        }
        for (uid, title), samples in expected.items()
    ]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": cases}
    (tmp_path / "test.yaml").write_text(yaml.dump({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yaml")


def test_the_chart_ships_the_dashboards_for_the_sidecar():
    maps = of_kind(render(), "ConfigMap")
    shipped = {name: json.loads(text) for m in maps for name, text in m["data"].items()}
    assert shipped == {f"{uid}.json": dashboard for uid, dashboard in DASHBOARDS.items()}
    assert {m["metadata"]["labels"]["grafana_dashboard"] for m in maps} == {"1"}
    assert not of_kind(render({"monitoring": {"dashboards": {"enabled": False}}}), "ConfigMap")


def test_the_prometheus_operators_kinds_come_only_on_request_and_with_their_labels():
    assert not [o for o in render() if o["apiVersion"].startswith("monitoring")]
    labels = {"labels": {"release": "true"}}
    values = {name: given | labels for name, given in ENABLED.items()}
    values["dashboards"] = labels | {"namespace": "grafana", "annotations": {"folder": "a: b"}}
    objects = [
        o
        for o in render({"monitoring": values})
        if o["metadata"]["labels"].get("release") == "true"
    ]
    assert sorted((o["kind"], o["metadata"]["namespace"]) for o in objects) == [
        *[("ConfigMap", "grafana")] * 2,
        *[("PodMonitor", "home")] * 2,
        ("PrometheusRule", "home"),
    ]
    assert of_kind(objects, "ConfigMap")[0]["metadata"]["annotations"] == {"folder": "a: b"}
    assert of_kind(objects, "PrometheusRule")[0]["spec"] == RULES


ACCOUNT_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"


def as_scrape_config(monitor):
    """What the Prometheus Operator makes of a PodMonitor, but for the value of the label `job`."""
    spec, meta = monitor["spec"], "__meta_kubernetes_"
    (endpoint,) = spec["podMetricsEndpoints"]
    assert endpoint["interval"] == CONFIG["global"]["scrape_interval"]
    terms = [f"{key}={value}" for key, value in spec["selector"].get("matchLabels", {}).items()]
    for expression in spec["selector"].get("matchExpressions", []):
        assert expression["operator"] == "Exists"
        terms.append(expression["key"])
    discovery = {"role": "pod", "selectors": [{"role": "pod", "label": ",".join(terms)}]}
    if spec.get("namespaceSelector") != {"any": True}:
        discovery["namespaces"] = {"names": [monitor["metadata"]["namespace"]]}

    filters = [
        ("drop", "pod_phase", "(Failed|Succeeded)"),
        ("keep", "pod_container_port_name", endpoint["port"]),
    ]
    copies = {"namespace": "namespace", "container": "pod_container_name", "pod": "pod_name"}
    relabelling = [{"action": a, "source_labels": [meta + s], "regex": r} for a, s, r in filters]
    relabelling += [{"source_labels": [meta + s], "target_label": t} for t, s in copies.items()]
    for rule in endpoint.get("relabelings", []):
        assert rule["action"] == "replace"
        names = {"sourceLabels": "source_labels", "targetLabel": "target_label", "regex": "regex"}
        relabelling.append({names[key]: value for key, value in rule.items() if key != "action"})
    tls = endpoint["tlsConfig"]
    assert tls["ca"]["configMap"]["name"] == "paceline-operator-authority"
    scrape = {
        "job_name": monitor["metadata"]["name"],
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": relabelling,
        "tls_config": {"ca_file": tls["ca"]["configMap"]["key"], "server_name": tls["serverName"]},
        "honor_labels": endpoint.get("honorLabels"),
        "scheme": endpoint.get("scheme"),
        # A plain Prometheus has the token of its own account.
        "authorization": endpoint.get("authorization") and {"credentials_file": ACCOUNT_TOKEN},
    }
    return {key: value for key, value in scrape.items() if value}


def test_the_plain_configuration_is_the_pod_monitors():
    monitors = of_kind(render({"monitoring": ENABLED}, namespace="paceline"), "PodMonitor")
    assert [as_scrape_config(monitor) for monitor in monitors] == CONFIG["scrape_configs"]


def test_a_namespaced_release_watches_only_its_own_jobs_with_its_own_limits(tmp_path):
    limits = {"stalledMinutes": 71, "restarts": 17, "checkpointMinutes": 73, "stragglerMinutes": 74}
    values = ENABLED | {"alerts": {"enabled": True} | limits}
    objects = render({"namespaced": True, "monitoring": values})
    for monitor in of_kind(objects, "PodMonitor"):
        (discovery,) = as_scrape_config(monitor)["kubernetes_sd_configs"]
        assert discovery["namespaces"] == {"names": ["home"]}

    (rule,) = of_kind(objects, "PrometheusRule")
    (tmp_path / "rules.yaml").write_text(yaml.dump(rule["spec"]))
    promtool("check", "rules", tmp_path / "rules.yaml")
    stalled, loop, checkpoint, straggler, *_ = rules = rule["spec"]["groups"][0]["rules"]
    assert all('namespace="home"' in rule["expr"] for rule in rules)
    assert (stalled["for"], straggler["for"]) == ("71m", "74m")
    assert ">= 17\n" in loop["expr"]
    assert "> 73 * 60\n" in checkpoint["expr"]
