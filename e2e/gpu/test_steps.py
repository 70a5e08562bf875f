"""Scripts with two loops: as in plain PyTorch, and the same bytes when their trainers die."""

import contextlib

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

from e2e.python.programs import recipes  # noqa: E402

FIELDS = {"microBatches": 4, "checkpoint": {"everySteps": 5}}


@pytest.mark.parametrize(
    ("name", "fields", "options"),
    [
        pytest.param("classifier", {}, {}, id="allreduce"),
        pytest.param("gan", {}, {}, id="passes", marks=pytest.mark.soak),
        pytest.param("gan", {"servers": 1}, {"clamps": False}, id="hybrid", marks=pytest.mark.soak),
        pytest.param(
            "gan",
            {"strategy": "ps", "servers": 2},
            {"clamps": False},
            id="ps",
            marks=pytest.mark.soak,
        ),
    ],
)
def test_the_same_bits_whichever_trainers_die(start_in, keep, tmp_path, name, fields, options):
    def train(folder, workers, **faults):
        (tmp_path / folder).mkdir()
        arguments = {"name": name, "trainers": workers, **options, **faults}
        run = start_in(
            tmp_path / folder, recipes.train, arguments, workers=workers, **FIELDS | fields
        )
        return keep(run).finish(), run.out

    digest, calm = train("calm", 1)
    with contextlib.chdir(tmp_path):
        expected, _ = recipes.in_plain_pytorch(name, **options)
    torch.testing.assert_close(load_file(calm.model), dict(expected), rtol=1e-3, atol=1e-4)

    assert train("killed", 2, kill=[(8, 1), (18, 2)])[0] == digest
    assert (tmp_path / "killed/died-18-0").exists()
