"""What a step asks of the device once the job is under way."""

import json
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places, pretend  # noqa: E402

FIRST, LAST = 5, 15


def train(place, loops):
    device = places.settle(place)
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    job = paceline.distribute(model, optimizer)
    library, counts = places.stand_in(), {}

    def body(x):
        counts[job.step] = {
            "allocations": library.paceline_stand_in_allocations(),
            "waits": library.paceline_stand_in_waits(),
            "reads": pretend.reads,
        }
        model(x.to(device)).square().mean().backward()

    data = torch.randn(4 * LAST, 8)
    if loops == 1:
        for x in job.batches(data, 4):
            body(x)
            optimizer.step()
    else:
        for step in job.steps(data, 4):
            for x in step:
                body(x)
            optimizer.step()
            optimizer.zero_grad()
    each_step = {k: (v - counts[FIRST][k]) / (LAST - FIRST) for k, v in counts[LAST].items()}
    Path("counts").write_text(json.dumps(each_step | {"at first": counts[FIRST]["allocations"]}))


@pytest.mark.parametrize(("loops", "waits", "reads"), [(1, 2, 1), (2, 2, 0)])
def test_a_steady_step_allocates_nothing_and_seldom_waits(
    place, start, tmp_path, loops, waits, reads
):
    """`waits` are for the device library's events, and `reads` for PyTorch's values.

    One wait is for the gradient. The other is for an upload, of which a resident model has none.
    """
    if place.is_real or not pretend.IS_POSSIBLE:
        pytest.skip("only the stand-in counts")
    start(train, {"loops": loops}, microBatches=1, check={"fraction": 0}).finish()

    counts = json.loads((tmp_path / "counts").read_text())
    assert counts.pop("at first") > 0
    assert counts == {"allocations": 0, "waits": waits, "reads": reads}
