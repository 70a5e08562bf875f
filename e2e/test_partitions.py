"""Each role is in a network namespace of its own, and one is cut off for a while."""

import contextlib
import time

import pytest

from e2e.harness import jobs
from e2e.harness.namespaces import Network

pytestmark = pytest.mark.usefixtures("needs_namespaces")

NAMES = ["coordinator-0", "ps-0", "ps-1", "worker-0", "worker-1"]


@pytest.mark.parametrize(
    ("victim", "transport"),
    [("worker-0", "auto"), ("ps-0", "auto"), ("ps-1", "grpc"), ("coordinator-0", "auto")],
)
def test_a_partition_that_heals_changes_nothing(undisturbed, by_hand, victim, transport):
    spec = jobs.synthetic(transport=transport)
    digest = undisturbed(spec)
    with contextlib.closing(Network(NAMES)) as network, network.inside("hub"):
        job = by_hand(spec, hosts=network.hosts)
        for name in NAMES:
            with network.inside(name):
                job.start(name)
        job.wait_for_trainers([0, 1])
        job.wait_for_step(25)
        assert job["ps-0"].metric("paceline_link_bytes_total", transport="shm") == 0

        network.cut_off(victim)
        if victim.startswith("ps"):
            job.wait_for_stall(victim)
        else:
            job.advance(3)
            ledger, cut = job.out.step(), time.time()
            job.advance(20)
            if victim == "coordinator-0":
                assert job.out.step() == ledger
            else:
                assert job.out.trainers(since=cut) == {1}
        network.heal(victim)
        job.note_fault()

        assert job.finish() == digest
