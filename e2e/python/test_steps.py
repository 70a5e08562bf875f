"""Scripts with two loops give plain PyTorch's results, and the same bits whatever happens."""

import contextlib
import sys

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import program  # noqa: E402
from e2e.harness.manual import blocks  # noqa: E402
from e2e.python.programs import recipes  # noqa: E402

ALL = [
    *("classifier", "gan", "phases", "sharpness_aware"),
    *("contrastive", "scaled", "recommender", "sampled"),
]
FIELDS = {"microBatches": 4, "checkpoint": {"everySteps": 5}}


def check_close(made, expected):
    torch.testing.assert_close(made, expected, rtol=1e-4, atol=2e-5)


def check_like_plain_pytorch(run, folder, name, **options):
    """Returns the model's digest."""
    digest = run.finish()
    (reference := folder / "plain").mkdir(exist_ok=True)
    with contextlib.chdir(reference):
        weights, expected = recipes.in_plain_pytorch(name, **options)
    check_close(load_file(run.out.model), dict(weights))
    made = list(folder.glob("made-*"))
    assert made
    for path in made:
        check_close(torch.load(path), expected)
        path.unlink()
    for path in reference.iterdir():
        check_close(torch.load(folder / path.name), torch.load(path))
    program.paceline("verify", run.out.path)
    return digest


@pytest.mark.parametrize("name", ALL)
def test_alone_it_is_a_plain_loop(name, tmp_path):
    with contextlib.chdir(tmp_path):
        model, made = getattr(recipes, name)(paceline.distribute)
        check_close((model.state_dict(), made), recipes.in_plain_pytorch(name))


def kills_case(name, servers=0, *marks, **options):
    return pytest.param(name, servers, options, marks=marks, id=f"{name}-{servers}-{options}")


@pytest.mark.parametrize(
    ("name", "servers", "options"),
    [
        *(kills_case(name) for name in ("classifier", "phases")),
        kills_case("gan", 2, clamps=False),
        kills_case("recommender", 1),
        *(kills_case(name, 0, pytest.mark.soak) for name in ALL[1:] if name != "phases"),
        *(kills_case(name, 2, pytest.mark.soak) for name in ("scaled", "sampled")),
        kills_case("sampled", 0, pytest.mark.soak, two_loops=False),
        kills_case("sampled", 0, pytest.mark.soak, two_loops=False, keep={}),
    ],
)
def test_the_same_bits_when_all_trainers_die(start, tmp_path, name, servers, options):
    calm = start(
        recipes.train, {"name": name, **options}, out="calm", workers=1, servers=0, **FIELDS
    )
    digest = check_like_plain_pytorch(calm, tmp_path, name, **options)

    arguments = {"name": name, "trainers": 3, "kill": [(18, 2)], **options}
    run = start(recipes.train, arguments, workers=2, servers=servers, **FIELDS)
    assert check_like_plain_pytorch(run, tmp_path, name, **options) == digest
    assert (tmp_path / "died-18-0").exists()


def test_the_manuals_code_runs(launch):
    script, _arrays = blocks(program.ROOT / "docs/python.md", "python")
    run = launch(None, "--workers", 2, "--", sys.executable, "-c", script)
    run.finish()

    assert run.out.result()["metrics"]["accuracy"] > 0.95
    logs = "".join(log.read_text() for log in run.out.path.glob("logs/trainer-*"))
    assert logs.count(f"Stopped after {run.out.result()['step']} steps") == 1
