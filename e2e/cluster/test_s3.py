"""A job whose files are in a real S3 server, and on no claim."""

import hashlib

import pytest

from e2e.cluster import specs
from e2e.harness.store import BUCKET, Store

# The cluster's own address, which its pods reach.
HOST = "10.244.0.1"


@pytest.mark.soak
@pytest.mark.usefixtures("containers", "needs_minio")
def test_it_outlives_its_coordinator_and_a_server(
    cluster, submit, namespace, cli, undisturbed, monkeypatch, tmp_path
):
    with cluster.inside(lambda: Store(tmp_path / "store", HOST)) as store:
        literals = [f"--from-literal={name}={value}" for name, value in store.variables().items()]
        cluster.kubectl("-n", namespace, "create", "secret", "generic", "keys", *literals)
        storage = {"url": f"s3://{BUCKET}/job", "secretName": "keys"}
        spec = specs.slow(servers=2, storage=storage, steps=1000)
        job = submit(spec)
        for process in ("coordinator-0", "ps-1"):
            job.wait_for_progress()
            uid = job.pod_uids()[process]
            job.kubectl("delete", "pod", job.pod_name(process), "--force", "--grace-period=0")
            job.wait_for_replacement(process, uid)
        job.wait_for_progress()
        job.edit(model=specs.HURRY)
        status = job.wait_for_state("Succeeded")
        assert status["weightsDigest"] == undisturbed(spec)
        assert job.children("persistentvolumeclaims") == []
        assert store.secret not in job.kubectl("get", "trainingjobs,pods,events", "-o", "yaml")

        for name, value in store.variables().items():
            monkeypatch.setenv(name, value)
        cli("fetch", job.name, "--out", tmp_path / "fetched")
        model = (tmp_path / "fetched/model.safetensors").read_bytes()
        assert hashlib.sha256(model).hexdigest() == status["weightsDigest"]
        cli("delete", job.name, "--files")
        assert cluster.inside(lambda: store.sizes("job")) == {}
