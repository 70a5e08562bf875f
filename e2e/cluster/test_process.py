"""The operator as a process: its credentials, its lease, its watches and its TLS."""

import functools
import os
import signal
import ssl
import subprocess

import pytest
import yaml

from e2e.cluster import specs
from e2e.cluster.accounts import ALL_JOB_RIGHTS, rule, token_with
from e2e.cluster.api import Endpoint
from e2e.cluster.namespace import fresh_namespace
from e2e.cluster.operator import from_chart, on_host
from e2e.cluster.training_job import TrainingJob
from e2e.harness.program import BAD_INPUT, PROGRAM, SUCCEEDED
from e2e.harness.waiting import wait_for

PAUSED = specs.short(suspend=True)


def make_certificate(folder):
    """Signed by itself, for 127.0.0.1."""
    folder.mkdir(exist_ok=True)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    return folder / "tls.crt", folder / "tls.key"


def test_one_replica_leads_and_a_frozen_leader_stands_down(cluster, namespace):
    replica = functools.partial(
        on_host, cluster, f"--namespace={namespace}", lease_namespace=namespace
    )
    with replica() as first:
        wait_for(lambda: first.metric("leader"), "the first to lead")
        with replica() as second:
            job = TrainingJob.create(cluster, namespace, PAUSED)
            job.wait_for_state("Suspended")
            assert second.metric("kubernetes_requests_total", client="reconcile") == 0

            first.program.signal(signal.SIGSTOP)
            written = TrainingJob.create(cluster, namespace, PAUSED, "later")
            written.wait_for_state("Suspended")
            first.program.signal(signal.SIGCONT)
            wait_for(lambda: "no longer leading" in first.log(), "the first to notice")
            assert (first.metric("leader"), second.metric("leader")) == (0, 1)
            assert first.metric("kubernetes_requests_total", client="reconcile", method="PUT") == 1

            second.program.signal(signal.SIGTERM)
            assert second.program.wait() == SUCCEEDED
            wait_for(lambda: first.metric("leader"), "the first to lead again")


def test_an_expired_watch_is_followed_by_a_paged_list(cluster, namespace):
    with on_host(cluster) as operator:
        operator.program.signal(signal.SIGSTOP)
        # A restarted server has no history from before its start.
        cluster.restart_api_server()
        jobs = [TrainingJob.create(cluster, namespace, PAUSED, f"job-{i}") for i in range(150)]
        cluster.restart_api_server()
        operator.program.signal(signal.SIGCONT)
        wait_for(lambda: operator.metric("jobs", state="Suspended") >= len(jobs), "every job")
        assert "too old resource version" in operator.log()


def test_a_rotated_token_is_picked_up(cluster, namespace, tmp_path):
    if not cluster.is_ours:
        pytest.skip("the kubeconfig of another cluster may be anything")
    leases = rule("leases", "*") | {"apiGroups": ["coordination.k8s.io"]}
    kinds = ("pods", "services", "persistentvolumeclaims", "secrets", "configmaps", "trainingjobs")
    rights = [leases, *(rule(kind, "*") for kind in kinds)]
    rights.append(rule("trainingjobs/status", "update"))
    token_file = tmp_path / "token"
    token_file.write_text(token_with(cluster, namespace, *rights))
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"tokenFile": "token"}
    (tmp_path / "config").write_text(yaml.dump(config))
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    old = next(
        a["metadata"]["name"]
        for a in cluster.get(accounts)["items"]
        if a["metadata"]["name"] != "default"
    )

    flags = (f"--kubeconfig={tmp_path}/config", f"--namespace={namespace}")
    with on_host(cluster, *flags, lease_namespace=namespace) as operator:
        cluster.api("DELETE", f"{accounts}/{old}")
        wait_for(lambda: "Unauthorized" in operator.log(), "a refusal")
        token_file.write_text(token_with(cluster, namespace, *rights))
        TrainingJob.create(cluster, namespace, PAUSED).wait_for_state("Suspended")


def test_the_api_serves_tls_and_follows_a_renewed_certificate(cluster, namespace, tmp_path):
    certificate, key = make_certificate(tmp_path / "served")
    stranger, _ = make_certificate(tmp_path / "stranger")
    token = token_with(cluster, namespace, *ALL_JOB_RIGHTS)

    with on_host(cluster, f"--tls-cert={certificate}", f"--tls-key={key}") as operator:
        host, port = operator.api_address

        def list_trusting(authority):
            flags = [f"--server=https://{host}:{port}", f"--tls-ca={authority}", "-n", namespace]
            # Even what the system trusts is no match for --tls-ca.
            variables = {"PACELINE_API_TOKEN": token, "SSL_CERT_FILE": str(certificate)}
            command = cluster.command(PROGRAM, "list", *flags)
            return subprocess.run(command, env=os.environ | variables, check=False).returncode

        assert list_trusting(certificate) == SUCCEEDED
        assert list_trusting(stranger) == BAD_INPUT

        make_certificate(tmp_path / "served")
        context = ssl.create_default_context(cafile=certificate)
        renewed = Endpoint.over_tls(host, port, context, cluster.connect)
        assert renewed.request("GET", "/openapi.json").json()["paths"]


def test_a_namespaced_release_runs_only_its_own_namespace(containers):
    cluster = containers
    with (
        from_chart(cluster, "--set=namespaced=true") as operator,
        fresh_namespace(cluster) as other,
    ):
        outside = TrainingJob.create(cluster, other, PAUSED)
        TrainingJob.create(cluster, operator.namespace, specs.short()).wait_for_state("Succeeded")
        assert outside.status() == {}
        token = token_with(cluster, other, *ALL_JOB_RIGHTS)
        refusal = operator.api.request("GET", f"/v1/namespaces/{other}/jobs", token=token)
        assert (refusal.status, "serves only" in refusal.text) == (403, True)
