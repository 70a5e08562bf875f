"""A mistake costs no job and no files, and the job says what it was."""

import pytest

from e2e.cluster import specs

pytestmark = [pytest.mark.usefixtures("containers"), pytest.mark.timeout(600)]


def limited(**limits):
    return specs.main_container(resources={"limits": limits})


def program(script, **fields):
    return {"workers": {"replicas": 1, "command": ["sh", "-c", script]} | fields}


def test_a_job_outlasts_wrong_edits_and_ends_with_the_same_weights(submit, undisturbed):
    spec = specs.slow(backoffLimit=0)
    job = submit(spec)
    job.wait_for_progress()
    before = job.pod_uids()

    as_root = specs.main_container(securityContext={"runAsUser": 0})
    for cause, workers in (
        ("must be a mapping", {"template": {"spec": 1}}),
        ("nodeSelektor", {"template": {"spec": {"nodeSelektor": {}}}}),
        ("violates PodSecurity", as_root),
    ):
        job.edit(workers=workers)
        assert "has not been applied" in job.wait_for_message(cause)["message"]
        job.wait_for_progress()
        assert job.pod_uids() == before
        job.edit(workers={"template": None})

    job.edit(coordinator=limited(memory="16Mi"))
    assert job.wait_for_message("waits for another")["state"] == "Restarting"
    job.edit(coordinator=limited(memory="1Gi"))
    job.wait_for_progress()
    job.edit(model=specs.HURRY)
    assert job.wait_for_state("Succeeded")["weightsDigest"] == undisturbed(spec)


def test_a_failed_job_keeps_its_logs_and_goes_on_once_it_is_mended(submit, cli, undisturbed):
    spec = specs.slow()
    job = submit(spec)
    step = job.wait_for_progress()["step"]
    job.edit(activeDeadlineSeconds=1)
    job.wait_for_state("Failed")
    job.wait_until_nothing_runs()
    for role in ("coordinator", "ps", "worker"):
        assert "serving gRPC" in cli("logs", "job", f"--role={role}")

    job.edit(activeDeadlineSeconds=None, model=specs.HURRY)
    cli("resume", "job")
    job.wait_for(lambda: job.status()["state"] != "Failed", "the job to start again")
    assert job.wait_for_state("Succeeded")["weightsDigest"] == undisturbed(spec)
    resumed_at = cli("logs", "job").partition("starts from the checkpoint of step ")[2].split()[0]
    assert int(resumed_at) >= step


def test_a_worker_that_fills_its_disk_spends_retries(submit):
    small = limited(**{"ephemeral-storage": "10Mi"})
    fills = program("head -c 30M /dev/zero >/tmp/ballast; sleep 600", **small)
    job = submit(fills | {"backoffLimit": 1})
    status = job.wait_for_state("Failed")
    assert "ephemeral local storage" in status["message"]
    assert status["restarts"] == 1


def test_a_trainer_that_runs_out_of_memory_is_said_to(submit):
    job = submit(program("exec tail /dev/zero", **limited(memory="200Mi")) | {"backoffLimit": 0})
    assert "ran out of memory" in job.wait_for_state("Failed")["message"]


def test_plain_containers_run_where_pods_must_be_restricted(submit, cluster):
    plain = {"image": cluster.image, "command": ["true"]}
    pod = {"initContainers": [plain | {"name": "init"}], "containers": [plain | {"name": "beside"}]}
    job = submit(specs.short(workers={"replicas": 1, "template": {"spec": pod}}))
    job.wait_for_state("Succeeded")


@pytest.mark.parametrize("security", [{}, {"runAsUser": 4321}], ids=["ours", "the template's"])
def test_a_user_that_the_image_lacks_has_a_name_and_a_home(submit, security):
    tells = 'test -w "$HOME" && echo "$USER is at home"; exit 3'
    main = specs.main_container(securityContext=security)
    job = submit(program(tells, **main) | {"backoffLimit": 0})
    assert job.wait_for_state("Failed")["message"].endswith("paceline is at home")
