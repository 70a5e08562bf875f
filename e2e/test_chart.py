"""What the Helm chart renders. e2e/cluster has the tests that install it."""

import json
import subprocess

import pytest
import yaml

from e2e.harness.program import ROOT

PEER = {"namespaceSelector": {"matchLabels": {"team": "ml"}}}
OPERATOR_RIGHTS = {
    "trainingjobs": {"list", "watch", "delete"},
    "trainingjobs/status": {"update"},
    "trainingjobs/finalizers": {"update"},
    "pods": {"list", "watch", "create", "delete", "patch"},
    "pods/log": {"get"},
    "services": {"list", "watch", "create", "patch"},
    "persistentvolumeclaims": {"list", "watch", "create", "patch", "delete"},
    "secrets": {"create"},
    "events": {"create"},
    "resourcequotas": {"list"},
    "poddisruptionbudgets": {"create", "patch"},
    "networkpolicies": {"create", "patch"},
    "podgroups": {"create", "patch"},
}
API_RIGHTS = {"trainingjobs": {"list", "watch", "delete", "get", "create", "patch"}}
API_RIGHTS |= {"pods": OPERATOR_RIGHTS["pods"] | {"get"}}
HOME_RIGHTS = {
    "leases": {"create"},
    "leases named paceline-operator": {"get", "update"},
    "secrets named paceline-operator-authority": {"get"},
    "configmaps named paceline-operator-authority": {"create", "patch"},
}
REVIEW_RIGHTS = {"tokenreviews": {"create"}, "subjectaccessreviews": {"create"}}


def helm(values, release="release", namespace="home", flags=()):
    command = ["scripts/helm", "template", release, "helm/paceline", "-n", namespace, "-f", "-"]
    options = {"cwd": ROOT, "capture_output": True, "text": True}
    return subprocess.run([*command, *flags], input=json.dumps(values), check=False, **options)


def render(values=None, **options):
    done = helm(values or {}, **options)
    assert done.returncode == 0, done.stderr
    return [document for document in yaml.safe_load_all(done.stdout) if document]


def of_kind(objects, kind):
    return [document for document in objects if document["kind"] == kind]


def pod(objects):
    (deployment,) = of_kind(objects, "Deployment")
    return deployment["spec"]["template"]


def arguments(objects):
    return pod(objects)["spec"]["containers"][0]["args"]


def verbs(roles):
    granted = {}
    for rule in (rule for role in roles for rule in role["rules"]):
        for resource in rule.get("resources") or rule["nonResourceURLs"]:
            key = " named ".join([resource, *rule.get("resourceNames", [])])
            granted.setdefault(key, set()).update(rule["verbs"])
    return granted


def rights(objects, kind):
    """What the operator's account is given through Roles, or through ClusterRoles."""
    account = pod(objects)["spec"]["serviceAccountName"]
    subject = {"kind": "ServiceAccount", "name": account, "namespace": "home"}
    bindings = of_kind(objects, f"{kind}Binding")
    bound = {binding["roleRef"]["name"] for binding in bindings if subject in binding["subjects"]}
    return verbs(role for role in of_kind(objects, kind) if role["metadata"]["name"] in bound)


@pytest.mark.parametrize(
    ("values", "blamed"),
    [
        ({"replicaCount": 2}, "replicaCount"),
        ({"image": {"name": "x"}}, "name"),
        ({"image": {"tag": ""}}, "tag"),
        ({"image": {"tag": 1.10}}, "tag"),
        ({"image": {"repository": "a b"}}, "repository"),
        ({"image": {"pullPolicy": "Sometimes"}}, "pullPolicy"),
        ({"imagePullSecrets": ["plain"]}, "imagePullSecrets"),
        ({"replicas": -1}, "replicas"),
        ({"namespaced": "yes"}, "namespaced"),
        ({"storage": {"size": "10GB"}}, "size"),
        ({"api": {"tls": {"secret": "x"}}}, "secret"),
        ({"api": {"service": {"type": "ExternalName"}}}, "type"),
        ({"networkPolicy": {"apiFrom": [{}]}}, "apiFrom"),
        ({"runAsUser": 0}, "runAsUser"),
        ({"logFormat": "xml"}, "logFormat"),
        ({"monitoring": {"podMonitor": {"enabled": True}}}, "podMonitor"),
        ({"monitoring": {"podMonitors": {"interval": "5m"}}}, "interval"),
        ({"monitoring": {"alerts": {"stalledMinutes": "10m"}}}, "stalledMinutes"),
        ({"monitoring": {"dashboards": {"labels": {"grafana_dashboard": 1}}}}, "labels"),
        ({"encryption": "off"}, "encryption"),
        ({"gangScheduler": {"kind": "kueue"}}, "kind"),
    ],
    ids=str,
)
def test_a_bad_value_is_refused_by_name(values, blamed):
    done = helm(values)
    assert done.returncode != 0
    assert blamed in done.stderr


@pytest.mark.parametrize("api", [True, False])
@pytest.mark.parametrize("namespaced", [True, False])
def test_the_operator_has_exactly_the_rights_that_it_uses(namespaced, api):
    objects = render({"namespaced": namespaced, "api": {"enabled": api}})
    on_jobs = OPERATOR_RIGHTS | (API_RIGHTS if api else {})
    assert rights(objects, "Role") == HOME_RIGHTS | (on_jobs if namespaced else {})
    assert rights(objects, "ClusterRole") == REVIEW_RIGHTS | ({} if namespaced else on_jobs)
    assert "*" not in json.dumps(of_kind(objects, "Role") + of_kind(objects, "ClusterRole"))


def test_a_namespaced_release_has_nothing_cluster_wide_but_the_reviews_and_its_metrics():
    objects = render({"namespaced": True})
    outside = [o for o in objects if o["metadata"].get("namespace") != "home"]
    assert sorted(o["kind"] for o in outside) == [*["ClusterRole"] * 2, "ClusterRoleBinding"]
    assert verbs(of_kind(outside, "ClusterRole")) == REVIEW_RIGHTS | {"/metrics": {"get"}}
    assert "--namespace=home" in arguments(objects)


def test_viewers_only_read_and_no_user_writes_the_status():
    roles = of_kind(render(), "ClusterRole")

    def added_to(name):
        label = f"rbac.authorization.k8s.io/aggregate-to-{name}"
        return verbs(role for role in roles if role["metadata"]["labels"].get(label) == "true")

    assert set().union(*added_to("view").values()) == {"get", "list", "watch"}
    assert added_to("edit") == added_to("admin")
    assert added_to("edit").keys() == {"trainingjobs", "trainingjobs/scale"}
    assert "create" in added_to("edit")["trainingjobs"]


def test_two_releases_share_no_cluster_scoped_name():
    def names(release, namespace):
        objects = render(release=release, namespace=namespace)
        return {o["metadata"]["name"] for o in objects if "namespace" not in o["metadata"]}

    assert names("a-b", "c")
    assert not names("a-b", "c") & names("a", "b-c")
    assert not names("c", "a-b") & names("b-c", "a")
    assert not names("a", "b") & names("a", "c")


def test_values_become_the_operators_arguments():
    objects = render(
        {
            "image": {"repository": "example.com:5000/ml", "tag": "1.10", "pullPolicy": "Always"},
            "imagePullSecrets": [{"name": "one"}, {"name": "two"}],
            "storage": {"size": "1Ti", "className": "fast"},
            "api": {"tls": {"secretName": "certificate", "names": ["api.example.com"]}},
            "gangScheduler": {"kind": "volcano", "schedulerName": "ours"},
            "networkPolicy": {"metricsFrom": [PEER]},
            "encryption": "none",
        }
    )
    spec = pod(objects)["spec"]
    directory = spec["containers"][0]["volumeMounts"][0]["mountPath"]
    assert spec["volumes"][0]["secret"] == {"secretName": "certificate"}
    assert spec["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]
    assert arguments(objects) == [
        "operator",
        "--image=example.com:5000/ml:1.10",
        "--image-pull-policy=Always",
        "--image-pull-secret=one",
        "--image-pull-secret=two",
        "--lease-namespace=home",
        "--lease-name=paceline-operator",
        "--storage-size=1Ti",
        "--storage-class=fast",
        "--gang-scheduler=volcano",
        "--scheduler-name=ours",
        "--metrics-from=" + json.dumps([PEER], separators=(",", ":")),
        "--host=::",
        "--http-port=8081",
        "--api-port=8080",
        "--tls-name=api.example.com",
        "--require-tls=false",
        f"--tls-cert={directory}/tls.crt",
        f"--tls-key={directory}/tls.key",
    ]


def test_the_operator_logs_json_only_on_request():
    def variables(values):
        return pod(render(values))["spec"]["containers"][0].get("env", [])

    assert variables({"logFormat": "json"}) == [{"name": "PACELINE_LOG_FORMAT", "value": "json"}]
    assert variables({}) == []


def test_scheduling_values_reach_the_pod():
    values = {
        "priorityClassName": "high",
        "nodeSelector": {"pool": "true"},
        "tolerations": [{"key": "a: b", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "topologySpreadConstraints": [{"topologyKey": "zone"}],
    }
    spec = pod(render(values))["spec"]
    assert {name: spec[name] for name in values} == values


def test_names_that_look_like_other_things_stay_text():
    values = {"api": {"tls": {"secretName": "1e3"}}, "networkPolicy": {"enabled": True}}
    objects = render(values, release="true", namespace="123")
    assert {o["metadata"].get("namespace", "123") for o in objects} == {"123"}
    assert pod(objects)["metadata"]["labels"]["app.kubernetes.io/instance"] == "true"
    assert pod(objects)["spec"]["volumes"][0]["secret"]["secretName"] == "1e3"


def test_the_service_has_its_fixed_name_and_selects_only_the_operator():
    objects = render()
    (service,) = of_kind(objects, "Service")
    labels = pod(objects)["metadata"]["labels"]
    assert service["metadata"]["name"] == "paceline-api"
    assert [port["port"] for port in service["spec"]["ports"]] == [8080]
    assert service["spec"]["selector"].items() <= labels.items()
    assert labels["app.kubernetes.io/name"] == "paceline"
    assert "paceline.dev/job" not in labels


def test_without_the_api_nothing_serves_it():
    objects = render({"api": {"enabled": False, "tls": {"secretName": "unused"}}})
    assert not of_kind(objects, "Service")
    assert not [flag for flag in arguments(objects) if flag.startswith(("--api", "--tls"))]


def test_the_operators_policy_admits_only_the_listed_peers_to_each_port():
    def peers(**values):
        (policy,) = of_kind(render({"networkPolicy": values}), "NetworkPolicy")
        rules = policy["spec"].get("ingress", [])
        return {rule["ports"][0]["port"]: rule.get("from", "anybody") for rule in rules}

    monitoring = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}
    }
    assert peers() == {8080: "anybody", 8081: [monitoring]}
    assert peers(apiFrom=[PEER], metricsFrom=[]) == {8080: [PEER]}
    assert peers(apiFrom=[], metricsFrom=[PEER]) == {8081: [PEER]}
    assert peers(apiFrom=[], metricsFrom=[]) == {}


def test_without_policies_the_operator_makes_none_and_may_not():
    objects = render({"networkPolicy": {"enabled": False}})
    assert not of_kind(objects, "NetworkPolicy")
    assert "--network-policy=false" in arguments(objects)
    assert "networkpolicies" not in rights(objects, "ClusterRole")


def test_the_plain_manifests_are_the_chart_without_helms_labels():
    def by_name(objects):
        return {(o["kind"], o["metadata"]["name"]): o for o in objects if o}

    text = helm({}, release="paceline", namespace="paceline", flags=["--include-crds"]).stdout
    labels = ("helm.sh/chart:", "app.kubernetes.io/managed-by:", "app.kubernetes.io/instance:")
    lines = [line for line in text.splitlines() if not line.strip().startswith(labels)]
    namespace, *plain = yaml.safe_load_all((ROOT / "deploy/paceline.yaml").read_text())
    assert (namespace["kind"], namespace["metadata"]["name"]) == ("Namespace", "paceline")
    assert by_name(plain) == by_name(yaml.safe_load_all("\n".join(lines)))
