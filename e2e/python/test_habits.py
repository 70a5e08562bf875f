"""Habits of scripts that were written for one device."""

import copy
import pickle
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402
from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402

X = torch.linspace(-1, 1, 48).view(12, 4)


class Adapted(nn.Module):
    """A frozen bfloat16 base under a float32 head."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.base = nn.Linear(4, 4).bfloat16().requires_grad_(False)
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.base(x.bfloat16()).float())


def fine_tune(model, batches_of):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    for x in batches_of(optimizer, scheduler):
        torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    return scheduler


def fine_tunes_a_compiled_model():
    model = torch.compile(Adapted(), backend="aot_eager")

    def batches_of(optimizer, scheduler):
        return paceline.distribute(model, optimizer, scheduler=scheduler).batches(X, 4)

    Path("scheduler.pickle").write_bytes(pickle.dumps(fine_tune(model, batches_of)))


def test_a_compiled_model_with_a_frozen_base_and_a_pickled_scheduler(start, tmp_path):
    run = start(fine_tunes_a_compiled_model, workers=1)
    expected = fine_tune(model := Adapted(), lambda *_: X.split(4))
    run.finish()

    check_close(load_file(run.out.model), model.state_dict())
    scheduler = pickle.loads((tmp_path / "scheduler.pickle").read_bytes())
    assert type(scheduler) is type(expected)
    assert scheduler.state_dict() == expected.state_dict()


@pytest.mark.usefixtures("no_last_words")
def test_a_frozen_bfloat16_parameter_cannot_be_thawed():
    model = Adapted()

    def batches_of(optimizer, scheduler):
        job = paceline.distribute(model, optimizer, scheduler=scheduler)
        yield from job.batches(X, 4)
        model.base.requires_grad_()
        yield from job.batches(X, 4)

    with refused("base.weight is bfloat16.*keep it frozen"):
        fine_tune(model, batches_of)


@pytest.mark.filterwarnings("ignore:Seems like `optimizer.step")  # As for any copy.
def test_a_copy_of_a_scheduler_moves_by_itself():
    model = Adapted()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    paceline.distribute(model, optimizer, scheduler=scheduler)

    twin = copy.deepcopy(scheduler)
    twin.optimizer.step()
    twin.step()
    assert (twin.get_last_lr(), scheduler.get_last_lr()) == ([0.5], [1])
