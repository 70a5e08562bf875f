"""What the API server makes of the CRD and the chart, with no help from the operator."""

import copy
import json

import pytest
import yaml

from e2e.cluster.operator import CHART, install_crd
from e2e.cluster.training_job import MERGE_PATCH
from e2e.harness.jobs import manifest
from e2e.harness.program import BAD_INPUT, ROOT, SUCCEEDED, paceline

DRY_RUN = "?dryRun=All&fieldValidation=Strict"

MLP = {
    "epochs": 1,
    "batchSize": 8,
    "model": {"mlp": {"hidden": [4]}},
    "data": {"idx": {"directory": "/data"}},
    "optimizer": {"sgd": {}},
}
SYNTHETIC = {
    "steps": 1,
    "batchSize": 8,
    "model": {"synthetic": {"tensors": [{"shape": [4]}]}},
    "optimizer": {"adam": {}},
}
TABLE = {"rows": 9, "width": 2, "ids": 3}
GROWING = {"keyed": True, "width": 2, "ids": 3, "distribution": "new"}
TABLES = SYNTHETIC | {"model": {"synthetic": {"tables": [TABLE]}}}
RECOMMENDER = MLP | {
    "model": {"recommender": {"embeddings": [{"column": "user"}], "target": "rating"}},
    "data": {"csv": {"train": "/train.csv"}},
}
MODES = ("async", "easgd", "diloco")
PROGRAM = {"workers": {"command": ["./train", ""]}}
TEMPLATE = {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 1}}}]}}


def edited(spec, changes):
    """A copy of `spec` with a value at each dotted path. None removes the field."""
    spec = copy.deepcopy(spec)
    for path, value in changes.items():
        *parents, name = path.split(".")
        parent = spec
        for key in parents:
            parent = parent.setdefault(key, {})
        if value is None:
            del parent[name]
        else:
            parent[name] = value
    return spec


def label(value):
    bases = {id(MLP): "mlp", id(SYNTHETIC): "synthetic", id(PROGRAM): "program"}
    bases |= {id(TABLES): "tables", id(RECOMMENDER): "recommender"}
    return bases.get(id(value)) or ascii(value)[:70]


@pytest.fixture(scope="module", autouse=True)
def _crd(cluster):
    install_crd(cluster)


@pytest.fixture
def jobs(namespace):
    return f"/apis/paceline.dev/v1alpha1/namespaces/{namespace}/trainingjobs"


@pytest.fixture
def judge(cluster, tmp_path):
    """Checks that the server and `paceline validate` both accept a job, or both blame a field."""
    # A dry run stores nothing, so these many cases need no namespace of their own.
    path = f"/apis/paceline.dev/v1alpha1/namespaces/default/trainingjobs{DRY_RUN}"

    def judge(document, blamed=None):
        answer = cluster.api("POST", path, document)
        assert answer.status in ((400, 422) if blamed else (201,)), answer.text
        (tmp_path / "job.json").write_text(json.dumps(document))
        status = BAD_INPUT if blamed else SUCCEEDED
        local = paceline("validate", "-f", tmp_path / "job.json", status=status)
        if blamed:
            assert blamed in answer.json()["message"]
            assert blamed in local.stderr

    return judge


@pytest.fixture
def create(cluster, jobs):
    """Creates a job that an operator would give no pods."""

    def create(spec, name="job"):
        answer = cluster.api("POST", jobs, manifest(spec | {"suspend": True}, name))
        assert answer.status == 201, answer.text
        return answer.json()

    return create


@pytest.fixture
def edit(cluster, jobs, create):
    """The server's answer to replacing a job's spec, as `kubectl replace` would."""

    def edit(spec, changes):
        create(spec)
        new = edited(spec | {"suspend": True}, changes)
        patch = [{"op": "replace", "path": "/spec", "value": new}]
        content_type = "application/json-patch+json"
        return cluster.api("PATCH", f"{jobs}/job{DRY_RUN}", patch, content_type=content_type)

    return edit


@pytest.mark.parametrize(
    ("base", "changes"),
    [
        (MLP, {}),
        (SYNTHETIC, {}),
        (PROGRAM, {}),
        (TABLES, {}),
        (RECOMMENDER, {}),
        *[(MLP, {"strategy": strategy}) for strategy in ("allreduce", "hybrid")],
        (MLP, {"parameterServers.replicas": 0}),
        *[(MLP, {"strategy": "allreduce", "parameterServers.replicas": n}) for n in (0, 2)],
        (MLP, {"parameterServers": {"partitions": 1, "memoryBudget": "16Gi"}}),
        (MLP, {"coordinator": {"memoryBudget": "1G", "diskBudget": "1T"}}),
        *[
            (MLP, {"workers.memoryBudget": size, "storage.size": size})
            for size in ("1.5Gi", ".5Ti", "2.G", "1000k", "2048Ki", "1Pi", "1E", "129e6", 2**30)
        ],
        (RECOMMENDER, {"optimizer": {"adam": {"weightDecay": 0.1, "amsgrad": False}}}),
        (RECOMMENDER, {"model.recommender.numeric": ["é" * 127] * 1024, "data.csv.test": "/t"}),
        (TABLES, {"model.synthetic.tables": [GROWING | {"admitAfter": 2, "evictAfter": 1}] * 256}),
        (SYNTHETIC, {"model.synthetic.tables": [], "optimizer": {"rmsprop": {}}}),
        (MLP, {"seed": 2**63 - 1}),
        (MLP, {"epochs": None, "steps": 10**12}),
        (MLP, {"microBatches": 8}),
        (MLP, {"model.mlp": {}}),
        (MLP, {"workers.command": []}),
        (MLP, {"mode": "sync", "strategy": "ps", "transport": "grpc"}),
        *[(MLP, {"mode": mode}) for mode in MODES],
        (MLP, {"mode": "async", "strategy": "ps", "async": {"push": "delta", "maxStaleness": 0}}),
        (MLP, {"mode": "easgd", "easgd": {"period": 1, "movingRate": 1, "barrier": True}}),
        (MLP, {"mode": "diloco", "diloco": {"outerLr": 1, "outerMomentum": 0}}),
        (RECOMMENDER, {"mode": "async"}),
        (TABLES, {"mode": "async", "async.maxStaleness": 4}),
        (MLP, {"optimizer.sgd": {"nesterov": True, "momentum": 1}}),
        (MLP, {"optimizer.lrScaling": "sqrt", "optimizer.baseBatchSize": 4}),
        (MLP, {"optimizer.schedule": {"warmupSteps": 3, "cosine": {}}}),
        (MLP, {"optimizer.schedule": {}}),
        (MLP, {"optimizer": {"rmsprop": {"alpha": 1}}}),
        (MLP, {"initFrom": "x" * 4095}),
        (MLP, {"stepTimeoutSeconds": 0.5, "backoffLimit": 0}),
        (MLP, {"workers.template": TEMPLATE, "parameterServers.template": TEMPLATE}),
        (MLP, {"coordinator.template": TEMPLATE}),
        (MLP, {"storage.claimName": "runs.of-mine"}),
        (MLP, {"storage": {"size": "20Gi", "storageClassName": "fast"}}),
        (MLP, {"activeDeadlineSeconds": 1, "ttlSecondsAfterFinished": 0, "cleanPodPolicy": "all"}),
        (MLP, {"profile": {}, "logFormat": "text"}),
        (MLP, {"profile": {"steps": [7], "range": {"from": 20, "to": 20}}, "logFormat": "json"}),
        (SYNTHETIC, {"model.synthetic.tensors": [{}] * 65536}),
        (PROGRAM, {"workers.upload": {"sha256": "ab", "bytes": 1}, "workers.requirements": "r"}),
        (PROGRAM, {"microBatches": 4096, "workers.replicas": 4096}),
    ],
    ids=label,
)
def test_the_server_and_the_program_both_accept(judge, base, changes):
    judge(manifest(edited(base, changes)))


# The last of the changes is to the field that must be blamed.
@pytest.mark.parametrize(
    ("base", "changes"),
    [
        (MLP, {"batch_size": 8}),
        (MLP, {"optimizer.sgd.rate": 1}),
        (MLP, {"seed": -1}),
        (MLP, {"seed": 2**63}),
        (MLP, {"batchSize": 0}),
        (MLP, {"batchSize": "8"}),
        (MLP, {"batchSize": 1.5}),
        (MLP, {"batchSize": 1048577}),
        (MLP, {"transport": "TCP"}),
        (MLP, {"suspend": "true"}),
        (MLP, {"workers.replicas": 0}),
        (MLP, {"workers.template": []}),
        (MLP, {"parameterServers.replicas": 257}),
        (MLP, {"stepTimeoutSeconds": 0}),
        (MLP, {"ttlSecondsAfterFinished": -1}),
        (MLP, {"cleanPodPolicy": "none"}),
        (MLP, {"initFrom": ""}),
        (MLP, {"initFrom": "a\0b"}),
        (MLP, {"initFrom": "x" * 4096}),
        (MLP, {"initFrom": "é" * 2048}),
        (MLP, {"model.mlp.hidden": [4, 0]}),
        (MLP, {"model.mlp.hidden": [1] * 1025}),
        (MLP, {"data.idx.directory": None}),
        (MLP, {"model": {}}),
        (MLP, {"data": {}}),
        (MLP, {"optimizer": {}}),
        (MLP, {"optimizer": {"sgd": {}, "adam": {}}}),
        (MLP, {"optimizer.schedule": {"step": {"everySteps": 1}, "cosine": {}}}),
        (MLP, {"model": None}),
        (MLP, {"data": None}),
        (MLP, {"optimizer": None}),
        (MLP, {"batchSize": None}),
        (MLP, {"steps": 1}),
        (MLP, {"microBatches": 9}),
        (MLP, {"optimizer.sgd.nesterov": True}),
        (MLP, {"optimizer.sgd": {"nesterov": True, "momentum": 1}, "optimizer.sgd.dampening": 1}),
        (MLP, {"optimizer.lrScaling": "linear"}),
        (MLP, {"storage.claimName": "Runs"}),
        (MLP, {"storage.url": "s3://key:secret@bucket/job"}),
        (MLP, {"storage.url": "s3://bucket/job", "storage.size": "1Gi"}),
        (MLP, {"storage.claimName": "a..b"}),
        (MLP, {"storage.size": "20GB"}),
        (MLP, {"storage.size": "0Gi"}),
        (MLP, {"storage.claimName": "runs", "storage.size": "1Gi"}),
        (MLP, {"storage.claimName": "runs", "storage.storageClassName": "fast"}),
        (MLP, {"logFormat": "xml"}),
        (MLP, {"workers.upload": {"sha256": "ab", "bytes": 1}}),
        (PROGRAM, {"workers.requirements": "requirements.txt"}),
        (MLP, {"profile.range.from": 3, "profile.range.to": 2}),
        *[(MLP, {block: {}}) for block in MODES],
        (MLP, {"mode": "async", "easgd": {}}),
        (MLP, {"mode": "async", "async.maxStaleness": -1}),
        *[(MLP, {"mode": mode, f"{mode}.period": 0}) for mode in ("easgd", "diloco")],
        *[(MLP, {"mode": "easgd", "easgd.movingRate": rate}) for rate in (0, 1.5)],
        *[(MLP, {"mode": mode, "strategy": "allreduce"}) for mode in MODES],
        (MLP, {"mode": "async", "strategy": "hybrid"}),
        (MLP, {"mode": "diloco", "parameterServers.replicas": 0}),
        (TABLES, {"mode": "easgd", "model.synthetic.tables": [TABLE]}),
        (TABLES, {"mode": "async", "async.push": "delta", "model.synthetic.tables": [TABLE]}),
        (RECOMMENDER, {"mode": "diloco", "model.recommender": RECOMMENDER["model"]["recommender"]}),
        (SYNTHETIC, {"optimizer.adam.beta1": 1}),
        (SYNTHETIC, {"model.synthetic.tensors": []}),
        (SYNTHETIC, {"model.synthetic.slowTrainers": [2**31]}),
        (SYNTHETIC, {"steps": None, "epochs": 1}),
        (SYNTHETIC, {"data": MLP["data"]}),
        (SYNTHETIC, {"model.synthetic.tensors": None}),
        (TABLES, {"model.synthetic.tensors": [{}] * 65536, "model.synthetic.tables": [TABLE]}),
        *[(MLP, {"strategy": s, "parameterServers.replicas": 0}) for s in ("ps", "hybrid")],
        (MLP, {"parameterServers.partitions": 0}),
        *[
            (MLP, {"workers.memoryBudget": size})
            for size in ("16GB", "16", 16, -(2**30), 1.5, "0.5M", "500m", "2000K", "1e3M", "1,5Gi")
        ],
        (MLP, {"data.idx": None, "data.csv": {"train": "/train.csv"}}),
        (RECOMMENDER, {"data.csv": None, "data.idx": {"directory": "/data"}}),
        (RECOMMENDER, {"data": None}),
        (RECOMMENDER, {"data.csv.train": None}),
        (RECOMMENDER, {"model.recommender.target": None}),
        (RECOMMENDER, {"model.recommender.embeddings": []}),
        (RECOMMENDER, {"model.recommender.embeddings": [{"column": "é" * 128}]}),
        *[
            (base, {"optimizer": {}, f"optimizer.{field}": value})
            for base in (RECOMMENDER, TABLES)
            for field, value in [
                ("adamw", {}),
                ("rmsprop", {}),
                ("sgd.momentum", 0.5),
                ("adam.amsgrad", True),
            ]
        ],
        (PROGRAM, {"workers.command": ["", "x"]}),
        *[(PROGRAM, {field: value}) for field, value in (MLP | {"steps": 1}).items()],
    ],
    ids=label,
)
def test_the_server_and_the_program_both_blame_the_field(judge, base, changes):
    judge(manifest(edited(base, changes)), blamed=f"spec.{list(changes)[-1]}")


@pytest.mark.parametrize(
    ("table", "field"),
    [
        ({"width": 2, "ids": 3}, "rows"),
        (GROWING | {"rows": 9}, "rows"),
        (GROWING | {"keyed": False}, "distribution"),
        (TABLE | {"admitAfter": 2}, "admitAfter"),
        (TABLE | {"evictAfter": 2}, "evictAfter"),
    ],
    ids=label,
)
def test_both_blame_the_field_of_a_table(judge, table, field):
    spec = edited(TABLES, {"model.synthetic.tables": [TABLE, table]})
    judge(manifest(spec), blamed=f"spec.model.synthetic.tables[1].{field}")


def test_a_job_needs_a_spec_and_a_length(judge):
    judge(edited(manifest(MLP), {"spec": None}), blamed="spec")
    judge(manifest(edited(MLP, {"epochs": None})), blamed="needs epochs or steps")


@pytest.mark.parametrize("name", ["trainingjob.yaml", "trainingjob-gpu.yaml"])
def test_the_example_is_accepted(judge, name):
    judge(yaml.safe_load((ROOT / "deploy" / name).read_text()))


@pytest.mark.parametrize("name", ["a", "a-1", "x" * 48])
def test_a_name_that_leaves_room_for_suffixes_is_accepted(judge, name):
    judge(manifest(MLP, name))


@pytest.mark.parametrize("name", ["x" * 49, "1st", "a.b", "Job", "a-"])
def test_any_other_name_is_refused(judge, name):
    judge(manifest(MLP, name), blamed="metadata.name")


@pytest.mark.parametrize(
    ("spec", "path", "value"),
    [
        (MLP, "seed", 1),
        (MLP | {"seed": 1}, "seed", None),
        (MLP, "epochs", 2),
        (MLP, "batchSize", 9),
        (MLP, "microBatches", 2),
        (MLP | {"microBatches": 2}, "microBatches", None),
        (MLP, "strategy", "ps"),
        (MLP, "mode", "async"),
        (MLP | {"mode": "easgd"}, "easgd", {"period": 5}),
        (MLP | {"mode": "easgd", "easgd": {"period": 4}}, "easgd.period", 5),
        (MLP, "initFrom", "/model"),
        (MLP, "workers.threads", 2),
        (MLP, "model.mlp.hidden", [4, 4]),
        (MLP, "model.mlp.hidden", None),
        (MLP, "data.idx.directory", "/other"),
        (MLP, "optimizer.sgd.lr", 0.5),
        (MLP, "optimizer", {"adam": {}}),
        (MLP, "optimizer.schedule", {"cosine": {}}),
        (MLP, "storage", {"claimName": "runs"}),
        (MLP | {"storage": {"size": "1Gi"}}, "storage", None),
        (MLP | {"storage": {"size": "1Gi"}}, "storage.size", "2Gi"),
        (SYNTHETIC, "model.synthetic.tensors", [{"shape": [5]}]),
        (SYNTHETIC, "model.synthetic.gradient", "fixed"),
        (TABLES, "model.synthetic.tables", [TABLE | {"ids": 4}]),
        (RECOMMENDER, "model.recommender.embeddings", [{"column": "user", "width": 8}]),
        (RECOMMENDER, "data.csv.train", "/other.csv"),
        (PROGRAM, "workers.command", ["./other"]),
        (PROGRAM, "gpu", {}),
        (PROGRAM | {"gpu": {}}, "gpu", None),
        (PROGRAM | {"gpu": {}}, "gpu.shared", True),
        (PROGRAM | {"gpu": {}}, "gpu.reduction", "nccl"),
    ],
    ids=label,
)
def test_what_makes_the_job_cannot_be_edited(edit, spec, path, value):
    answer = edit(spec, {path: value})
    assert answer.status == 422, answer.text
    assert f"spec.{path}" in answer.json()["message"]
    assert "once the job is created" in answer.json()["message"]


MAY_CHANGE = {
    "transport": "tcp",
    "encryption": "none",
    "scheduling": {"queue": "team", "minWorkers": 2},
    "storage.retain": False,
    "workers": {"replicas": 5, "trainers": 2, "template": TEMPLATE, "memoryBudget": "1Gi"},
    "parameterServers": {"replicas": 3, "template": TEMPLATE, "partitions": 2},
    "coordinator": {"template": TEMPLATE, "diskBudget": "1Gi"},
    "checkpoint": {"everySteps": 5, "keep": 1},
    "backoffLimit": 1,
    "maxSkippedSteps": 5,
    "stepTimeoutSeconds": 5,
    "activeDeadlineSeconds": 1000,
    "ttlSecondsAfterFinished": 1000,
    "cleanPodPolicy": "all",
    "logFormat": "json",
    "profile": {"steps": [7], "range": {"from": 20, "to": 22}},
    "model.synthetic.computeMilliseconds": 1,
    "model.synthetic.slowTrainers": [0],
    "model.synthetic.slowdown": 2,
}


@pytest.mark.parametrize(
    ("spec", "changes"),
    [
        (SYNTHETIC, MAY_CHANGE | {"suspend": False}),
        (edited(SYNTHETIC, MAY_CHANGE), dict.fromkeys(MAY_CHANGE)),
        (MLP, {"seed": 0, "workers.threads": 1, "optimizer.sgd": {"lr": 1e-3, "momentum": 0.0}}),
        (edited(SYNTHETIC, {"model.synthetic.tensors": [{}] * 65536}), {"workers.replicas": 3}),
        (PROGRAM | {"gpu": {}}, {"gpu.timeoutSeconds": 5}),
    ],
    ids=["added", "removed", "defaults written out", "the largest model", "the GPUs' timeout"],
)
def test_the_rest_can_be_edited(edit, spec, changes):
    answer = edit(spec, changes)
    assert answer.status == 200, answer.text


def test_a_template_is_kept_whole(create):
    stored = create(edited(MLP, {"workers.template": TEMPLATE}))
    assert stored["spec"]["workers"]["template"] == TEMPLATE


def test_servers_that_were_left_out_stay_left_out(create):
    """An empty `parameterServers` would mean one server, and so another strategy."""
    assert "parameterServers" not in create(MLP)["spec"]


def test_trainers_that_were_left_out_stay_left_out(create):
    """Or a limit of four GPUs could not mean four trainers."""
    assert "trainers" not in create(PROGRAM)["spec"]["workers"]


def test_kubectl_scales_a_job_that_never_mentioned_workers(cluster, namespace, jobs, create):
    create(MLP)
    assert cluster.get(f"{jobs}/job/scale")["spec"] == {"replicas": 2}
    cluster.kubectl("scale", "-n", namespace, "tj/job", "--replicas=4")
    refused = cluster.kubectl("scale", "-n", namespace, "tj/job", "--replicas=0", check=False)
    assert "spec.workers.replicas" in refused.stderr
    assert cluster.get(f"{jobs}/job")["spec"]["workers"]["replicas"] == 4


def test_a_user_cannot_submit_a_status(cluster, jobs):
    answer = cluster.api("POST", jobs + DRY_RUN, manifest(MLP) | {"status": {"state": "Succeeded"}})
    assert answer.status == 201, answer.text
    assert "status" not in answer.json()


def test_kubectl_get_shows_the_status(cluster, namespace, jobs, create):
    create(MLP)
    # An operator leaves a job that has ended as it is.
    status = {"state": "Failed", "step": 70, "workers": 0, "restarts": 3, "loss": 0.25}
    status |= {"message": "why", "conditions": [{"type": "Failed", "status": "True"}]}
    answer = cluster.api(
        "PATCH", f"{jobs}/job/status", {"status": status}, content_type=MERGE_PATCH
    )
    assert answer.status == 200, answer.text

    def table(*flags):
        lines = cluster.kubectl("get", "tj", "-n", namespace, *flags).stdout.splitlines()
        row = dict(zip(*map(str.split, lines), strict=True))
        assert row.pop("AGE")
        return row

    narrow = {"NAME": "job", "STATE": "Failed", "STEP": "70", "WORKERS": "0", "RESTARTS": "3"}
    assert table() == narrow
    assert table("-o", "wide") == narrow | {"LOSS": "0.25", "MESSAGE": "why"}


@pytest.mark.parametrize(
    "settings",
    [[], ["namespaced=true", "api.tls.secretName=tls", "networkPolicy.enabled=true"]],
    ids=["defaults", "options"],
)
def test_the_chart_is_valid_and_its_pods_are_restricted(cluster, namespace, settings):
    flags = [f"--set={setting}" for setting in settings]
    text = cluster.helm("template", "release", str(CHART), "-n", namespace, *flags).stdout
    cluster.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f", "-", input=text)

    (deployment,) = [o for o in yaml.safe_load_all(text) if o and o["kind"] == "Deployment"]
    spec = deployment["spec"]["template"]["spec"]
    cluster.kubectl("create", "serviceaccount", "-n", namespace, spec["serviceAccountName"])
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "operator"}, "spec": spec}
    pods = f"/api/v1/namespaces/{namespace}/pods{DRY_RUN}"
    answer = cluster.api("POST", pods, pod)
    assert answer.status == 201, answer.text
    # The namespace does enforce the level.
    assert spec["containers"][0].pop("securityContext")["readOnlyRootFilesystem"]
    assert "restricted" in cluster.api("POST", pods, pod).json()["message"]
