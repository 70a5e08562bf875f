"""HTTP and gRPC on every role, with and without the job's token."""

import json
import re

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from e2e.harness import jobs, wire
from e2e.harness.program import INTERRUPTED

ROLES = ["coordinator-0", "ps-0", "ps-1", "worker-1"]
each_role = pytest.mark.parametrize("name", ROLES)


def channel_to(role):
    return grpc.insecure_channel(role.grpc, [("grpc.enable_http_proxy", 0)])


def bearer(token):
    return [("authorization", f"Bearer {token}")] if token else []


def wrong_tokens(role):
    right = role.token
    return ["", right[:-1], right + "0", right[:-1] + chr(ord(right[-1]) ^ 1)]


@each_role
def test_probes_and_metrics_need_no_token(endless, name):
    role = endless[name]
    assert role.request("GET", "/healthz", token="").status == 200
    assert role.request("GET", "/readyz", token="").status == 200

    text = role.request("GET", "/metrics", token="").text
    assert "# TYPE paceline_step gauge" in text
    assert role.token not in text
    assert role.metric("paceline_ready") == role.metric("paceline_generation") == 1
    step = role.metric("paceline_step")
    endless.wait_for(lambda: role.metric("paceline_step") > step, "the metric to follow the steps")


@each_role
def test_status_says_who_answers(endless, name):
    role, step = endless[name], endless.out.step()
    endless.wait_for(lambda: role.status()["step"] > step, "the status to follow the steps")

    status = role.status()
    assert f"{status['role']}-{status['index']}" == name
    assert status["ready"] is True
    assert (status["endpoints"]["http"], status["endpoints"]["grpc"]) == (role.http, role.grpc)


def test_the_coordinator_describes_the_job_and_its_members(endless):
    coordinator = endless["coordinator-0"]
    status = coordinator.status()
    assert (status["state"], status["steps"], status["workers"]) == ("Running", jobs.ENDLESS, 2)
    assert status["loss"] > 0
    assert coordinator.metric("paceline_loss") > 0
    assert coordinator.metric("paceline_workers") == 2

    members = coordinator.request("GET", "/v1/members").json()["members"]
    assert {f"{m['role']}-{m['index']}": (m["connected"], m["http"]) for m in members} == {
        name: (True, endless[name].http) for name in ("ps-0", "ps-1", "worker-0", "worker-1")
    }


def test_rest_takes_a_checkpoint_scales_and_stops(launch):
    run = launch(jobs.synthetic(steps=jobs.ENDLESS, checkpoint={}))
    run.wait_for_step(5)
    coordinator = run["coordinator-0"]

    response = coordinator.request("POST", "/v1/checkpoint")
    step = response.json()["step"]
    assert (response.status, step >= 5) == (202, True)
    run.wait_for(lambda: coordinator.status()["checkpointStep"] >= step, "the checkpoint")
    saved = run.out.checkpoints()[-1]
    assert saved >= step
    run.wait_for(lambda: coordinator.metric("paceline_checkpoint_step") == saved, "its metric")

    assert coordinator.request("POST", "/v1/scale", '{"workers": 3}').status == 202
    run.wait_for_trainers([2])

    assert coordinator.request("POST", "/v1/stop").status == 202
    run.expect(INTERRUPTED)
    assert run.out.checkpoints()[-1] > saved


@pytest.mark.parametrize(
    "body", ["", "{", "[]", '{"workers": 0}', '{"workers": -1}', '{"workers": 4097}', '{"w": 3}']
)
def test_a_bad_scale_request_is_refused_with_a_reason(endless, body):
    response = endless["coordinator-0"].request("POST", "/v1/scale", body)
    assert response.status == 400
    assert response.json()["error"]


def test_unknown_paths_and_methods_are_told_apart(endless):
    assert endless["coordinator-0"].request("GET", "/v1/nothing").status == 404
    assert endless["coordinator-0"].request("GET", "/v1/stop").status == 405
    assert endless["ps-0"].request("POST", "/v1/stop").status == 404


@each_role
def test_grpc_health_and_reflection_are_enough_to_call_a_role(endless, name):
    role = endless[name]
    with channel_to(role) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.SERVING

        database = ProtoReflectionDescriptorDatabase(channel)
        services = database.get_services()
        assert "paceline.pb.Process" in services
        assert ("paceline.pb.Job" in services) == (name == "coordinator-0")
        service = descriptor_pool.DescriptorPool(database).FindServiceByName("paceline.pb.Process")
        reply = message_factory.GetMessageClass(service.methods_by_name["GetStatus"].output_type)
        call = channel.unary_unary("/paceline.pb.Process/GetStatus")
        assert reply.FromString(call(b"", metadata=bearer(role.token))).endpoints.grpc == role.grpc


def assert_unmoved(run):
    run.advance(5)
    status = run.status()
    assert (status["state"], status["checkpointStep"], status["workers"]) == ("Running", 0, 2)


def test_a_wrong_token_gets_nothing_over_http(endless):
    requests = [(name, "GET", "/v1/status") for name in ROLES]
    requests += [("coordinator-0", "GET", "/v1/members")]
    requests += [
        ("coordinator-0", "POST", f"/v1/{verb}") for verb in ("checkpoint", "stop", "scale")
    ]
    for name, method, path in requests:
        for token in wrong_tokens(endless[name]):
            response = endless[name].request(method, path, '{"workers": 1}', token=token)
            assert (response.status, list(response.json())) == (401, ["error"]), (name, path)
    assert_unmoved(endless)


def pull(run, job_offset=0, generation=1):
    job = json.loads((run.out.path / "job").read_text().partition("\n")[2])["job"]
    return wire.pull(int(job["id"]) ^ job_offset, generation, chunk=1)


def test_a_wrong_token_gets_nothing_over_grpc(endless):
    def refused(call, *arguments, **options):
        with pytest.raises(grpc.RpcError) as refusal:
            next(iter(call(*arguments, timeout=30, **options)))
        return refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED

    methods = [(name, "Process/GetStatus") for name in ROLES]
    methods += [
        ("coordinator-0", f"Job/{m}") for m in ("ListMembers", "Checkpoint", "Stop", "Scale")
    ]
    for token in wrong_tokens(endless["ps-0"]):
        for name, method in methods:
            with channel_to(endless[name]) as channel:
                call = channel.unary_unary(f"/paceline.pb.{method}")
                assert refused(call, b"", metadata=bearer(token)), (name, method)
        for name in ("coordinator-0", "ps-0"):
            with channel_to(endless[name]) as channel:
                call = channel.stream_stream("/paceline.pb.Links/Open")
                assert refused(call, iter([wire.field(1, pull(endless))]), metadata=bearer(token))
    assert_unmoved(endless)


def test_only_the_right_token_job_and_generation_get_weights_over_tcp(endless):
    server = endless["ps-1"]
    address, greeting = server.status()["endpoints"]["tcp"], wire.greeting(server.token)

    with wire.connect(address) as connection, connection.makefile("rb") as answer:
        connection.sendall(greeting + pull(endless))
        _, _, payload_bytes, _ = wire.HEADER.unpack(answer.read(wire.HEADER.size))
        assert payload_bytes == jobs.MODEL_BYTES / 2

    attempts = [wire.greeting(token) + pull(endless) for token in wrong_tokens(server)]
    attempts += [pull(endless), greeting + pull(endless, job_offset=1)]
    attempts += [greeting + pull(endless, generation=2)]
    for attempt in attempts:
        with wire.connect(address) as connection:
            wire.send(connection, attempt)
            assert wire.read_until_closed(connection) == b""
    assert_unmoved(endless)


def test_the_token_is_in_no_log_or_command_line(endless):
    token = endless["coordinator-0"].token
    assert re.fullmatch(r"\S{32,}", token)
    for log in endless.logs():
        assert token not in log.read_text()
    for process in endless.processes():
        with open(f"/proc/{process.pid}/cmdline") as arguments:
            assert token not in arguments.read()
