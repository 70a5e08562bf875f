"""Nothing readable leaves loopback, and nobody has to make a certificate for that."""

import contextlib
import dataclasses
import json
import ssl
import subprocess

import grpc
import pytest

from e2e.harness import jobs, wire
from e2e.harness.by_hand import LOOPBACK, ByHand
from e2e.harness.capture import capture, runs_of_weights, tap
from e2e.harness.namespaces import Network
from e2e.harness.process import JOB_NAME
from e2e.harness.program import BAD_INPUT, paceline

SHORT = {"steps": 10, "compute_ms": 1}


@pytest.fixture
def hosts(needs_namespaces, by_hand):
    """Starts a job with a network namespace for each role. The test is on their bridge."""
    with contextlib.ExitStack() as stack:

        def hosts(spec):
            network = stack.enter_context(contextlib.closing(Network(ByHand.names_of(spec))))
            stack.enter_context(network.inside("hub"))
            job = by_hand(spec, hosts=network.hosts)

            def start(name, **options):
                with network.inside(name):
                    return job.start(name, **options)

            return job, start

        yield hosts


@pytest.mark.parametrize(
    ("fields", "readable"),
    [
        ({}, False),
        ({"transport": "grpc"}, False),
        ({"servers": 0}, False),
        ({"encryption": "none"}, True),
    ],
    ids=str,
)
def test_a_capture_holds_the_token_and_the_weights_only_if_the_job_says_so(
    hosts, undisturbed, fields, readable
):
    job, start = hosts(jobs.synthetic(**SHORT, **fields))
    with capture(tap("hub")) as packets:
        for name in job.names:
            start(name)
        digest = job.finish()

    assert digest == undisturbed(jobs.synthetic(**SHORT))
    model = job.out.path / "model.safetensors"
    assert len(packets) > 10 * model.stat().st_size
    assert (job.token_file.read_text().strip().encode() in packets) == readable
    assert (runs_of_weights(model, packets) > 0) == readable


@pytest.mark.parametrize("encryption", ["auto", "always"])
def test_loopback_is_encrypted_only_if_the_job_says_so(needs_namespaces, launch, encryption):
    network = Network(["host"])
    with contextlib.closing(network), network.inside("host"), capture(tap("lo")) as packets:
        run = launch(jobs.synthetic(**SHORT, transport="tcp", encryption=encryption))
        run.finish()
    model = run.out.path / "model.safetensors"
    assert len(packets) > 10 * model.stat().st_size
    assert (runs_of_weights(model, packets) > 0) == (encryption == "auto")


def test_other_hosts_get_tls_1_3_or_nothing_but_the_probes(hosts):
    job, start = hosts(jobs.synthetic())
    server = start("ps-0")
    tensors = job.status("ps-0")["endpoints"]["tcp"]

    for address in (server.grpc, server.http, tensors):
        with job.trust().wrap_socket(wire.connect(address), server_hostname=JOB_NAME) as connection:
            assert connection.version() == "TLSv1.3"
        older = job.trust()
        older.maximum_version = ssl.TLSVersion.TLSv1_2
        with pytest.raises((ssl.SSLError, ConnectionError)):
            older.wrap_socket(wire.connect(address), server_hostname=JOB_NAME)

    plain = dataclasses.replace(server, tls=None)
    assert plain.request("GET", "/healthz", token="").status == 200
    for path in ("/metrics", "/v1/status"):
        refusal = plain.request("GET", path, token="")
        assert (refusal.status, "https://" in refusal.text) == (400, True)
    with wire.connect(tensors) as connection:
        wire.send(connection, wire.greeting(server.token))
        assert wire.read_until_closed(connection) == b""
    assert_refuses_plain_grpc(server)


def test_a_short_token_is_refused_off_loopback(hosts):
    job, start = hosts(jobs.synthetic())
    job.token_file.write_text("sixteen-letters!")
    coordinator = start("coordinator-0")
    assert job.exit_status(coordinator) == BAD_INPUT
    assert "at least 32 random characters" in job.log(coordinator)
    assert not job.out.path.exists()


def assert_refuses_plain_grpc(role):
    with grpc.insecure_channel(role.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE


def certificate(folder, name):
    """Self-signed, so it is its own authority."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-addext", f"subjectAltName=IP:{LOOPBACK}", "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, ["--tls-cert", cert, "--tls-key", key, "--tls-ca", cert]


@pytest.mark.sanitize
@pytest.mark.parametrize("transport", ["grpc", "tcp"])
def test_roles_with_certificates_of_their_own_talk_to_nobody_without_tls(
    undisturbed, by_hand, tmp_path, transport
):
    cert, flags = certificate(tmp_path, "job")
    other, _ = certificate(tmp_path, "other")
    job = by_hand(jobs.synthetic(**SHORT, transport=transport, encryption="none"), flags=flags)
    for name in ("coordinator-0", "ps-0", "ps-1"):
        job.start(name)
        job.status(name)

    ask = ["status", "--coordinator", job.coordinator, "--token-file", job.token_file]
    assert json.loads(paceline(*ask, "--tls-ca", cert).stdout)["state"] == "Starting"
    assert "--tls-ca" in paceline(*ask, "--tls-ca", other, status=BAD_INPUT).stderr
    assert "--tls-ca" in paceline(*ask, status=BAD_INPUT).stderr
    assert_refuses_plain_grpc(job["ps-0"])

    job.start("worker-0")
    assert job.finish() == undisturbed(jobs.synthetic(**SHORT))


def test_a_key_that_is_not_the_certificates_is_refused(by_hand, tmp_path):
    _, flags = certificate(tmp_path, "job")
    flags[3] = certificate(tmp_path, "other")[1][3]
    job = by_hand(jobs.synthetic(), flags=flags)
    server = job.start("ps-0")
    assert job.exit_status(server) == BAD_INPUT
    assert "cannot use that certificate" in job.log(server)


def test_the_job_api_is_sent_no_token_in_plain_text(needs_namespaces, monkeypatch):
    monkeypatch.setenv("PACELINE_API_TOKEN", "a" * 48)
    with contextlib.closing(Network(["api"])) as network, network.inside("hub"):
        server = f"http://{network.hosts['api']}:8080"
        assert "unencrypted" in paceline("list", "--server", server, status=BAD_INPUT).stderr
