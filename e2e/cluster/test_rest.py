"""The REST job API, and the commands that are its client."""

import json

import jsonschema
import pytest
import yaml

from e2e.cluster import specs
from e2e.cluster.accounts import rule, token_with
from e2e.cluster.namespace import fresh_namespace
from e2e.cluster.training_job import TrainingJob
from e2e.harness.jobs import manifest
from e2e.harness.program import BAD_INPUT, FAILED, ROOT

OPENAPI = json.loads((ROOT / "operator/api/openapi.json").read_text())
JOBS = "/v1/namespaces/{namespace}/jobs"
JOB = JOBS + "/{name}"
ROUTES = [
    (method.upper(), path)
    for path, methods in OPENAPI["paths"].items()
    for method in methods
    if path.startswith("/v1/") and method != "parameters"
]
PAUSED = specs.short(suspend=True)
BODIES = {("POST", JOBS): manifest(PAUSED, "new"), ("POST", JOB + "/scale"): {"workers": 3}}


def check_against_openapi(method, route, response):
    answer = OPENAPI["paths"][route][method.lower()]["responses"][str(response.status)]
    if "$ref" in answer:
        answer = OPENAPI["components"]["responses"][answer["$ref"].rpartition("/")[2]]
    if "application/json" in answer["content"]:
        schema = answer["content"]["application/json"]["schema"]
        jsonschema.Draft4Validator(schema | {"components": OPENAPI["components"]}).validate(
            response.json()
        )


@pytest.fixture
def call(operator, namespace, token):
    """Calls a route, and checks the status and that the OpenAPI document foresaw the answer."""

    def call(status, method, route, body=None, *, query="", name="job", **options):
        place = {"namespace": options.pop("namespace", namespace), "name": name}
        path = route.format(**place, piece=0, file="result.json") + query
        body = BODIES.get((method, route)) if body is None else body
        response = operator.api.request(method, path, body, **{"token": token} | options)
        assert response.status == status, (method, path, response)
        check_against_openapi(method, route, response)
        return response

    return call


def test_each_route_does_its_job(call, cluster, namespace, operator):
    assert operator.api.request("GET", "/openapi.json").json() == OPENAPI
    spec = specs.unschedulable(suspend=True, scheduling={"minWorkers": 3})
    made = call(
        201, "POST", JOBS, yaml.dump(manifest(spec)), content_type="application/yaml"
    ).json()
    assert made["metadata"]["annotations"]["paceline.dev/submitted-by"].startswith("system:")
    call(201, "POST", JOBS)
    job = TrainingJob(cluster, namespace, "job")
    job.wait_for_state("Suspended")
    assert call(200, "GET", JOB).json()["status"]["state"] == "Suspended"

    first = call(200, "GET", JOBS, query="?limit=1").json()
    second = call(200, "GET", JOBS, query=f"?limit=1&continue={first['continue']}").json()
    assert [page["items"][0]["metadata"]["name"] for page in (first, second)] == ["job", "new"]
    assert "continue" not in second

    call(200, "POST", JOB + "/scale", "workers: 3")
    call(200, "POST", JOB + "/resume")
    job.wait_for(lambda: "worker-2" in job.pods(), "three workers")
    call(200, "POST", JOB + "/suspend")
    job.wait_for_state("Suspended")
    call(200, "DELETE", JOB)
    assert cluster.get(job.path) is None


def test_yaml_answers_hold_the_same_data(call, cluster, namespace, operator, token):
    texts = ["true", "no", "1e3", "", "~", "null", "a: b", "2026-01-01", "two\nlines", "é", "x #y"]
    body = manifest(PAUSED)
    body["metadata"]["annotations"] = {f"note-{i}": text for i, text in enumerate(texts)}
    call(201, "POST", JOBS, body)
    TrainingJob(cluster, namespace, "job").wait_for_state("Suspended")
    path = JOB.format(namespace=namespace, name="job")
    answer = operator.api.request("GET", path, token=token, accept="application/yaml")
    assert answer.text.startswith("apiVersion:")
    assert yaml.safe_load(answer.text) == call(200, "GET", JOB).json()


def test_a_token_without_rights_is_refused_on_every_route(call, submit, cluster, namespace):
    job = submit(PAUSED)
    nobody = token_with(cluster, namespace)
    assert len(ROUTES) == 14
    for method, route in ROUTES:
        call(401, method, route, token=None)
        call(401, method, route, token="made-up")
        assert "may not" in call(403, method, route, token=nobody).json()["error"]
    assert cluster.get(job.path)["metadata"]["generation"] == 1


def test_rights_in_one_namespace_show_no_other(call, cluster):
    with fresh_namespace(cluster) as other:
        job = TrainingJob.create(cluster, other, PAUSED)
        for method, route in ROUTES:
            call(403, method, route, namespace=other)
        assert call(200, "GET", JOBS).json() == {"items": []}
        smuggled = manifest(PAUSED) | {"metadata": {"name": "new", "namespace": other}}
        call(400, "POST", JOBS, smuggled)
        call(400, "GET", JOB, name=f"..%2F..%2F{other}%2Ftrainingjobs%2Fjob")
        assert cluster.get(job.path)["metadata"]["generation"] == 1


def test_each_route_needs_its_own_right(call, submit, cluster, namespace):
    submit(PAUSED)
    for right, allowed in (
        (rule("trainingjobs", "get", resourceNames=["job"]), [("GET", JOB)]),
        (rule("trainingjobs", "*", resourceNames=["another"]), []),
        (rule("trainingjobs", "list"), [("GET", JOBS)]),
        (rule("trainingjobs/scale", "patch"), [("POST", JOB + "/scale")]),
        (rule("pods/log", "get"), []),
    ):
        narrow = token_with(cluster, namespace, right)
        for route in ROUTES:
            call(200 if route in allowed else 403, *route, token=narrow)


def test_bad_requests_get_a_reason(call, submit):
    submit(PAUSED)
    misspelt = json.dumps(manifest(PAUSED), indent=1).replace("batchSize", "batchsize")
    for status, reason, method, route, options in (
        (400, "did you mean batchSize", "POST", JOBS, {"body": misspelt}),
        (400, "body:1", "POST", JOBS, {"body": "{"}),
        (400, "metadata.name", "POST", JOBS, {"body": manifest(PAUSED, "a" * 49)}),
        (400, "metadata.name", "POST", JOBS, {"body": manifest(PAUSED, "Not_DNS")}),
        (400, "from 1 to 4096", "POST", JOB + "/scale", {"body": {"workers": 0}}),
        (400, "from 1 to 4096", "POST", JOB + "/scale", {"body": "[3]"}),
        (400, "cannot name", "GET", JOB, {"name": ".."}),
        (400, "labelSelector", "GET", JOBS, {"query": "?labelSelector=a"}),
        (400, "limit must be", "GET", JOBS, {"query": "?limit=0"}),
        (400, "continue", "GET", JOBS, {"query": "?continue=a%26watch%3D1"}),
        (400, "role must be", "GET", JOB + "/logs", {"query": "?role=ps,a!=b"}),
        (400, "after must be", "GET", JOB + "/logs/follow", {"query": "?after=x"}),
        (400, "has 0 pieces", "PUT", JOB + "/upload/{piece}", {"body": "x"}),
        (404, "no job absent", "GET", JOB + "/files", {"name": "absent"}),
        (404, "not found", "GET", JOB, {"name": "absent"}),
        (404, "not found", "POST", JOB + "/suspend", {"name": "absent"}),
        (404, "no pod for ps-7", "GET", JOB + "/logs", {"query": "?role=ps&index=7"}),
        (409, "already exists", "POST", JOBS, {"body": manifest(PAUSED)}),
        (413, "262144", "POST", JOBS, {"body": " " * (256 * 1024 + 1)}),
    ):
        assert reason in call(status, method, route, **options).json()["error"]


def test_a_claim_beside_the_job_is_never_dropped_in_silence(call, cli, tmp_path):
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}
    text = yaml.safe_dump_all([claim, manifest(PAUSED)])
    assert "also has PersistentVolumeClaim/data" in call(400, "POST", JOBS, text).json()["error"]

    (tmp_path / "job.yaml").write_text(text)
    said = cli("submit", "-f", tmp_path / "job.yaml")
    assert "PersistentVolumeClaim/data is not a job, and was not submitted" in said
    call(200, "GET", JOB)


def test_a_job_that_the_api_returned_can_be_submitted_again(call, submit):
    submit(PAUSED).wait_for_state("Suspended")
    first = call(200, "GET", JOB).json()
    first["metadata"]["name"] = "again"
    again = call(201, "POST", JOBS, first).json()
    assert again["spec"] == first["spec"]
    assert "status" not in again


@pytest.mark.usefixtures("containers")
def test_the_commands_see_a_job_through(cli, tmp_path, undisturbed):
    file = tmp_path / "job.json"
    file.write_text(json.dumps(manifest(specs.short())))
    assert undisturbed(specs.short()) in cli("submit", "-f", file, "--wait")
    assert "already exists" in cli("submit", "-f", file, status=BAD_INPUT)
    assert cli("list").splitlines()[1].split()[1:4] == ["job", "Succeeded", "150/150"]
    assert json.loads(cli("status", "job"))["state"] == "Succeeded"
    assert "the job has succeeded" in cli("logs", "job")
    assert len(cli("logs", "job", "--role=worker", "--tail=1").splitlines()) == 1
    assert "may not list" in cli("list", "--all-namespaces", status=BAD_INPUT)

    cli("scale", "job", "--workers=3")
    cli("suspend", "job")
    (job,) = json.loads(cli("list", "--json"))["items"]
    assert (job["spec"]["workers"]["replicas"], job["spec"]["suspend"]) == (3, True)
    cli("resume", "job")
    assert "has succeeded" in cli("resume", "job", status=BAD_INPUT)
    cli("delete", "job")
    assert "not found" in cli("status", "job", status=BAD_INPUT)
    assert "cannot name" in cli("delete", "../x", status=BAD_INPUT)

    bad_pod = "spec.workers.template={spec: 1}"
    assert "must be a mapping" in cli(
        "submit", "-f", file, "--set", bad_pod, "--wait", status=FAILED
    )
