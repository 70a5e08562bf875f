"""DiLoCo, against its definition and through faults."""

import math
import time
from signal import SIGKILL

import pytest

from e2e.harness import jobs
from e2e.harness.modes import ADAM, mode
from e2e.harness.run import final_weights


def test_diloco_equals_its_definition(torch, launch_script):
    """Seven local steps make two rounds and a short one."""

    def script(trainer, adam):
        for task in trainer.train({"w": [1, -2]}, steps=7, groups=[adam]):
            target = math.sin(task.batch) + 2 * task.micro_batch
            task.gradient = {"w": [w - target for w in task.weights["w"]]}

    run = launch_script(script, {"adam": ADAM}, **mode("diloco", period=3))

    centre, replicas = torch.tensor([1.0, -2]), [torch.zeros(2), torch.zeros(2)]
    outer = torch.optim.SGD([centre], lr=0.7, momentum=0.9, nesterov=True)
    inner = [torch.optim.Adam([w], lr=0.1, eps=1e-4) for w in replicas]
    for steps in ([1, 2, 3], [4, 5, 6], [7]):
        for i, w in enumerate(replicas):
            w.copy_(centre)
            for step in steps:
                w.grad = w - (math.sin(step) + 2 * i)
                inner[i].step()
        centre.grad = centre - torch.stack(replicas).mean(0)
        outer.step()
    assert final_weights(run)["w"] == pytest.approx(centre.numpy(), abs=1e-4)
    assert run.out.step() == 3


def diloco(**fields):
    return jobs.synthetic(**mode("diloco", period=3), **fields)


@pytest.mark.parametrize(
    "layout",
    [{"workers": 3, "servers": 3, "transport": "tcp"}, {"trainers": 3, "transport": "grpc"}],
    ids=["3 workers", "6 trainers"],
)
def test_diloco_has_the_same_bytes_on_any_layout(launch, undisturbed, layout):
    spec = diloco(compute_ms=0, steps=20, **layout)
    assert launch(spec).finish() == undisturbed(spec)


def test_diloco_has_the_same_bytes_after_each_role_is_killed(launch, undisturbed):
    run = launch(diloco(compute_ms=15, checkpoint={"everySteps": 3}))
    run.wait_for(lambda: any(run.out.checkpoints()), "a checkpoint")
    for name in ("trainer-0", "worker-1", "ps-0", "ps-1", "coordinator-0"):
        run.wait_for_replacement(run.signal(name, SIGKILL))
        run.wait_for_trainers(range(2), since=time.time())
    assert run.interrupt() < jobs.STEPS
    spec = diloco(workers=1, servers=3, compute_ms=0)
    assert launch(spec).finish() == undisturbed(spec)
