"""The examples with a Trainer or a stream learn from their real data."""

import json
import statistics
import sys

import pytest

from e2e.harness.program import ROOT

pytest.importorskip("torch")

pytestmark = pytest.mark.usefixtures("like_a_trainer")


@pytest.fixture
def run_example(launch):
    def run_example(name, *arguments):
        script = ROOT / f"examples/{name}.py"
        run = launch(None, "--workers", 2, "--", sys.executable, script, *arguments)
        run.patience = 600
        run.finish()
        return run.out

    return run_example


def test_pretraining_beats_the_frequencies_of_the_bytes(run_example):
    losses = [line["loss"] for line in run_example("pretrain", "--steps=60").ledger()]
    assert statistics.mean(losses[-10:]) < 3.0  # The text's bytes alone have an entropy of 3.3.


@pytest.mark.integration
def test_the_lightning_classifier(run_example, tmp_path):
    out = run_example("lightning_classifier", "--steps=469")
    assert out.result()["metrics"]["accuracy"] > 0.84
    assert len(list(tmp_path.glob("lightning_logs/version_0/checkpoints/*.ckpt"))) == 1


@pytest.mark.integration
@pytest.mark.timeout(900)
def test_lora_with_the_trainer(run_example, tmp_path):
    from peft import AutoPeftModelForCausalLM

    run_example("lora_trainer", "--steps=20", "--batch-size=4", f"--save={tmp_path}/lora")
    history = json.loads((tmp_path / "lora/trainer_state.json").read_text())["log_history"]
    first, *_, last = [line["eval_loss"] for line in history if "eval_loss" in line]
    assert last < first
    loaded = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "lora")
    assert all(each.any() for name, each in loaded.named_parameters() if "lora_B" in name)
