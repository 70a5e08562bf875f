"""Scripts in the styles of well-known recipes get plain PyTorch's results, or are refused."""

import contextlib

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import program  # noqa: E402
from e2e.python.programs import styles_running  # noqa: E402

pytestmark = pytest.mark.soak

ACCEPTED = [
    *("language.small_gpt", "language.word_lstm", "language.adversarial_embeddings"),
    *("language.adapters", "vision.helpers_and_meters", "vision.trainer_class"),
    *("vision.pruning", "vision.self_distillation"),
    *("generative.gradient_penalty", "generative.diffusion_of_known_length"),
    *("research.q_learning", "research.consolidation", "research.gradient_surgery"),
    *("research.lookahead_curriculum", "research.adam_then_lbfgs", "research.lbfgs_made_later"),
    "one_loop.tutorial",
]
REFUSED = {
    "generative.annealed_vae": ["adds a sum over samples", "Divide every term"],
    "generative.vae_summed_by_hand": ["adds a sum over samples", "Divide every term"],
    "generative.diffusion": ["by next()", "steps=N"],
    "one_loop.warm_up_by_hand": ["depends on global_step", "Use job.step"],
    "one_loop.mean_teacher": ["is an average of the weights", "job.steps("],
    "one_loop.accumulation": ["without optimizer.step()", "job.steps()"],
    "one_loop.tutorial_with_class_weights": ["different denominators", "Divide every term"],
}
FIELDS = {"microBatches": 4, "servers": 0, "checkpoint": {"everySteps": 5}}


def check_close(made, expected):
    torch.testing.assert_close(made, expected, rtol=1e-4, atol=2e-5)


def run_here(name, distribute, folder):
    folder.mkdir()
    with contextlib.chdir(folder):
        model, made = styles_running.script(name)(distribute)
    return dict(model.state_dict()), made


def check_job(run, folder, weights, expected):
    """Returns the model's digest."""
    digest = run.finish()
    check_close(load_file(run.out.model), weights)
    made = list(folder.glob("made-*"))
    assert made
    for path in made:
        check_close(torch.load(path), expected)
        path.unlink()
    return digest


@pytest.mark.usefixtures("no_last_words")
@pytest.mark.parametrize("name", ACCEPTED)
def test_alone_it_is_plain_pytorch(name, tmp_path):
    expected = run_here(name, styles_running.without_paceline, tmp_path / "plain")
    check_close(run_here(name, paceline.distribute, tmp_path / "alone"), expected)


@pytest.mark.parametrize("name", ACCEPTED)
def test_a_job_is_plain_pytorch_also_when_all_trainers_die(start, tmp_path, name):
    expected = run_here(name, styles_running.without_paceline, tmp_path / "plain")
    calm = start(styles_running.train, {"name": name}, out="calm", workers=1, **FIELDS)
    digest = check_job(calm, tmp_path, *expected)

    arguments = {"name": name, "trainers": 3, "kill": [(18, 2)]}
    killed = start(styles_running.train, arguments, out="killed", workers=2, **FIELDS)
    assert check_job(killed, tmp_path, *expected) == digest
    assert (tmp_path / "died-18-1").exists()


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_with_what_to_write(start, name):
    run = start(styles_running.train, {"name": name}, workers=1, **FIELDS)
    run.expect(program.BAD_INPUT)

    message = run.out.result()["message"]
    assert [each for each in REFUSED[name] if each not in message] == []
