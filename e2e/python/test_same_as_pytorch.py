"""A job ends where one plain PyTorch loop over whole batches does."""

import functools

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.programs import zoo  # noqa: E402

plain = functools.cache(zoo.plain)


@pytest.mark.parametrize(
    ("workers", "servers", "clip"), [(1, 1, False), (2, 3, True), (3, 2, False), (4, 1, True)]
)
def test_every_optimizer_and_kind_of_parameter(start, workers, servers, clip):
    arguments = {"clip": clip, "trainers": workers}
    run = start(zoo.train, arguments, workers=workers, servers=servers, microBatches=4)
    model, losses = plain(clip)
    run.finish()

    check_close(load_file(run.out.model), model.state_dict())
    assert [line["loss"] for line in run.out.ledger()] == pytest.approx(losses, rel=1e-5)
    assert run.out.trainers() == set(range(workers))
    assert "warning" not in (run.out.path / "logs/trainer-0.log").read_text().lower()


@pytest.mark.parametrize("clip", [False, True])
def test_alone(monkeypatch, tmp_path, clip):
    monkeypatch.chdir(tmp_path)
    check_close(zoo.train(clip).state_dict(), plain(clip)[0].state_dict())


def test_the_reference_tells_the_cases_apart():
    start, end, clipped = zoo.Zoo().model, plain(False)[0], plain(True)[0]

    def distance(one, other):
        pairs = zip(one.parameters(), other.parameters(), strict=True)
        return max((a - b).abs().max() for a, b in pairs if a.numel())

    assert min(distance(start[name], end[name]) for name in start) > 0.01
    assert distance(end, clipped) > 0.01
    assert torch.equal(start["odd"].unused, end["odd"].unused)
    for name in ("zero_gradient", "rare", "thawed.weight"):
        assert not torch.equal(start["odd"].get_parameter(name), end["odd"].get_parameter(name))
