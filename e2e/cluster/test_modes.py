"""A job whose trainers do not keep in step."""

import pytest

from e2e.cluster import specs

pytestmark = [pytest.mark.usefixtures("containers"), pytest.mark.timeout(600)]


def test_an_async_job_loses_a_worker_and_is_suspended(submit):
    spec = specs.slow(workers=2, mode="async")
    del spec["parameterServers"]
    job = submit(spec)
    job.wait_for_progress(workers=2)
    before = job.pod_uids()
    assert sorted(before) == ["coordinator-0", "ps-0", "worker-0", "worker-1"]

    job.kubectl("delete", "pod", job.pod_name("worker-0"), "--force", "--grace-period=0")
    job.wait_for_replacement("worker-0", before["worker-0"])
    step = job.wait_for_progress(workers=2)["step"]
    after = job.pod_uids()
    assert [name for name in after if after[name] != before.get(name)] == ["worker-0"]

    job.edit(suspend=True)
    saved = job.wait_for_state("Suspended")["checkpointStep"]
    assert saved >= step
    job.edit(suspend=False)
    assert job.wait_for_progress(workers=2)["strategy"] == "ps"
    log = job.kubectl("logs", job.pod_name("coordinator-0"))
    assert f"starts from the checkpoint of step {saved}" in log

    job.edit(model=specs.HURRY)
    assert job.wait_for_state("Succeeded")["step"] == spec["steps"]
