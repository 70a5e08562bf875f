"""Jobs without servers, and jobs that do not fit their pods."""

import pytest

from e2e.cluster import specs

pytestmark = [pytest.mark.usefixtures("containers"), pytest.mark.timeout(600)]


def test_an_all_reduce_job_loses_a_worker_without_a_rollback(submit, undisturbed):
    spec = specs.slow(workers=2, steps=300, checkpoint={"everySteps": 1000})
    spec["model"]["synthetic"]["computeMilliseconds"] = 40
    del spec["parameterServers"]
    job = submit(spec)
    job.wait_for_progress(workers=2)
    assert job.wait_for_progress(workers=2)["strategy"] == "allreduce"
    before = job.pod_uids()
    assert sorted(before) == ["coordinator-0", "worker-0", "worker-1"]

    job.edit(parameterServers={"replicas": 2})
    job.kubectl("delete", "pod", job.pod_name("worker-0"), "--force", "--grace-period=0")
    job.wait_for_replacement("worker-0", before["worker-0"])
    job.wait_for_progress(workers=2)
    after = job.pod_uids()
    assert [name for name in after if after[name] != before.get(name)] == ["worker-0"]

    assert job.wait_for_state("Succeeded")["weightsDigest"] == undisturbed(spec)
    log = job.kubectl("logs", job.pod_name("coordinator-0"))
    assert "generation 1 starts" in log
    assert "generation 2 starts" not in log


def test_a_job_that_exceeds_a_pods_limit_is_refused(submit):
    limited = {"spec": {"containers": [{"resources": {"limits": {"memory": "100Mi"}}}]}}
    spec = specs.short(parameterServers={"template": limited})
    spec["model"]["synthetic"]["tensors"] = [{"shape": [8 << 20]}]
    job = submit(spec)
    message = job.wait_for_state("Failed")["message"]
    assert "ps-0 needs" in message
    assert "memory is 100.0 MiB" in message
    assert job.condition("Failed")["reason"] == "BadInput"
    assert job.status()["restarts"] == 0
