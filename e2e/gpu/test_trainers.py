"""Hugging Face's Trainer and Lightning's. They know no pretend device, so for the stand-in their
models stay on the CPU."""

import importlib

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

from e2e.gpu import places  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402

FIELDS = {"microBatches": 2, "checkpoint": {"everySteps": 5}, "backoffLimit": 2}
ON_A_GPU = {"transformers": {"use_cpu": False}, "lightning": {"accelerator": "gpu"}}


def train(place, library, **arguments):
    if place == "cuda":
        places.settle(place)
        arguments = ON_A_GPU[library] | arguments
    importlib.import_module(f"e2e.python.programs.with_{library}").train(**arguments)


@pytest.fixture
def run_script(start_in, keep, tmp_path, library):
    pytest.importorskip(library)

    def run_script(folder, workers, **arguments):
        (tmp_path / folder).mkdir()
        arguments |= {"library": library, "out": "trained", "workers": workers}
        run = keep(start_in(tmp_path / folder, train, arguments, workers=workers, **FIELDS))
        run.patience = 200
        return run.finish()

    return run_script


@pytest.mark.parametrize(
    ("library", "name"), [("transformers", "causal"), ("lightning", "classifier")]
)
def test_a_job_agrees_with_the_stock_trainer(
    place, run_script, tmp_path, monkeypatch, library, name
):
    monkeypatch.chdir(tmp_path)
    place.reference()
    train(place.name, library, name=name, out="stock", is_stock=True)
    run_script("job", 2, name=name)

    def weights(folder):
        if library == "lightning":
            return torch.load(folder / "last.pt", map_location="cpu")
        return load_file(folder / "final/model.safetensors")

    check_close(weights(tmp_path / "job/trained"), weights(tmp_path / "stock"))


@pytest.mark.parametrize(
    ("library", "name", "options"),
    [
        ("transformers", "classifier", {"bf16": True}),
        ("transformers", "lora", {"fp16": True}),
        ("lightning", "classifier", {"precision": "16-mixed"}),
        ("lightning", "gan", {}),
    ],
    ids=["transformers-bf16", "transformers-lora-fp16", "lightning-fp16", "lightning-gan"],
)
def test_the_same_bits_on_two_ranks_with_a_death(run_script, tmp_path, name, options):
    arguments = {"name": name, "dropout": 0.1, **options}
    digest = run_script("calm", 1, **arguments)
    assert run_script("killed", 2, faults={"chief": [8]}, **arguments) == digest
    assert (tmp_path / "killed/died-chief-8").exists()
