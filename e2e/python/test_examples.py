"""Each example ends where a plain loop does, after 50 steps with short batches among them."""

import functools
import gzip
import importlib
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import paceline
from e2e import reference
from e2e.harness.program import ROOT

torch = pytest.importorskip("torch")

from e2e.python import example_loops as loops  # noqa: E402
from e2e.python.example_loops import Plan  # noqa: E402
from examples import cnn, language_model, recommender  # noqa: E402

TOLERANCE = 1e-4


def each_strategy(*, quick):
    """The others are left to `make soak`."""
    others = {"ps", "allreduce", "hybrid"} - {quick}
    slow = [pytest.param(each, marks=pytest.mark.soak) for each in sorted(others)]
    return pytest.mark.parametrize("strategy", [quick, *slow])


@functools.cache
def plain(name, data, plan):
    return getattr(loops, f"train_{name}")(data, plan)


@pytest.fixture(autouse=True)
def _one_thread():
    """As in a trainer, since their number can change the rounding."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def clothes(tmp_path_factory):
    """The start of Fashion-MNIST."""
    folder = tmp_path_factory.mktemp("clothes")
    pixels, labels = reference.read_images(cnn.DATA, "t10k")
    images = (255 * pixels).round().reshape(-1, 28, 28)
    for part, some in (("train", slice(0, 203)), ("t10k", slice(203, 403))):
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            content = reference.idx_bytes(array[some].astype(np.uint8))
            (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    return folder


@pytest.fixture(scope="module")
def fortunes(tmp_path_factory):
    path = tmp_path_factory.mktemp("fortunes") / "text"
    path.write_bytes(language_model.DATA.read_bytes()[:4000])
    return path


@pytest.fixture(scope="module")
def ratings(tmp_path_factory):
    path, generator = tmp_path_factory.mktemp("ratings") / "ratings.csv", np.random.default_rng(0)
    lines = ["movieId,title,genres,userId,rating"]
    for user, movie in generator.integers(60, size=(403, 2)):
        genres = "|".join(["Drama", "Comedy", "Western"][: movie % 4])
        lines.append(f'{movie},"Good, the Bad",{genres},{user},{1 + user % 3 + movie % 4 / 2}')
    path.write_text("\n".join(lines))
    return path


def flags(data, plan):
    return [f"--data={data}", f"--steps={plan.steps}", f"--batch-size={plan.batch_size}"]


@pytest.fixture
def run_example(launch, tmp_path):
    """Runs an example to its end, and checks that every worker had a part in it."""

    def run_example(name, data, plan, *arguments, workers, strategy="auto", patience=200):
        (arrivals := tmp_path / "arrivals").mkdir()
        run = launch(
            None,
            *("--workers", workers, "--set", f"spec.seed={plan.seed}"),
            *("--set", f"spec.microBatches={plan.micro_batches}"),
            *("--set", f"spec.strategy={strategy}"),
            *(("--ps", 2) if strategy in ("ps", "hybrid") else ()),
            *("--", sys.executable, Path(__file__).with_name("together.py"), arrivals, workers),
            *(ROOT / f"examples/{name}.py", *flags(data, plan), *arguments),
        )
        run.patience = patience
        run.finish()
        assert run.out.trainers() == set(range(workers))
        assert min(line["samples"] for line in run.out.ledger()) < plan.batch_size
        return run.out

    return run_example


def check_weights(weights, expected):
    assert weights.keys() == expected.keys()
    assert all(weights[name].shape == expected[name].shape for name in expected)
    gaps = {name: np.abs(weights[name] - expected[name]).max() for name in expected}
    print(f"The largest difference is {max(gaps.values()):.1e}")
    assert {name: gap for name, gap in gaps.items() if not gap <= TOLERANCE} == {}


def state_of(model):
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def check_job(out, weights, losses):
    check_weights(load_file(out.model), weights)
    assert [line["loss"] for line in out.ledger()] == pytest.approx(losses, abs=TOLERANCE)
    assert np.mean(losses[-10:]) < 0.9 * np.mean(losses[:10])


def check_accuracy(out, predict, clothes):
    pixels, labels = reference.read_images(clothes, "t10k")
    expected = np.mean(np.argmax(predict(pixels), axis=1) == labels)
    # Weights that differ by rounding may break a tie the other way.
    assert out.result()["metrics"]["testAccuracy"] == pytest.approx(expected, abs=1.5 / len(labels))


def classifier(model):
    return lambda pixels: model.eval()(torch.tensor(pixels).view(-1, 1, 28, 28)).detach().numpy()


def test_the_cnn_on_four_workers(run_example, clothes):
    plan = Plan(batch_size=32, micro_batches=4, seed=1)
    out = run_example("cnn", clothes, plan, workers=4)
    model, losses = loops.train_cnn(clothes, plan)
    check_job(out, state_of(model), losses)
    check_accuracy(out, classifier(model), clothes)


@each_strategy(quick="ps")
def test_the_residual_network_on_two_workers(run_example, clothes, strategy):
    plan = Plan(batch_size=16, micro_batches=2, seed=2)
    out = run_example("resnet", clothes, plan, workers=2, strategy=strategy)
    model, losses = plain("resnet", clothes, plan)
    check_job(out, state_of(model), losses)
    check_accuracy(out, classifier(model), clothes)


@each_strategy(quick="allreduce")
def test_the_language_model_on_several_workers(run_example, fortunes, strategy):
    plan = Plan(batch_size=10, micro_batches=4, seed=3)
    workers = 3 if strategy == "allreduce" else 2
    out = run_example("language_model", fortunes, plan, workers=workers, strategy=strategy)
    model, losses = plain("language_model", fortunes, plan)
    check_job(out, state_of(model), losses)
    assert max(line["gradNorm"] for line in out.ledger()) > 0.25, "nothing was clipped"


@each_strategy(quick="hybrid")
def test_the_encoder_decoder_on_one_worker(run_example, fortunes, strategy):
    plan = Plan(batch_size=25, micro_batches=3, seed=4)
    out = run_example("encoder_decoder", fortunes, plan, workers=1, strategy=strategy)
    model, losses = plain("encoder_decoder", fortunes, plan)
    check_job(out, state_of(model), losses)


def test_the_word_model_on_two_workers(run_example, fortunes):
    plan = Plan(batch_size=8, micro_batches=2, seed=7)
    out = run_example("word_model", fortunes, plan, workers=2, strategy="hybrid")
    model, losses = loops.train_word_model(fortunes, plan)
    check_job(out, state_of(model), losses)


def test_the_recommender_on_one_worker(run_example, ratings):
    plan = Plan(batch_size=32, micro_batches=3, seed=8)
    out = run_example("recommender", ratings, plan, f"--test={ratings}", workers=1)
    model, losses = loops.train_recommender(ratings, plan)

    weights = {name: value for name, value in load_file(out.model).items() if ".ids" not in name}
    for name in ("users.weight", "movies.weight"):
        table = paceline.open_table(out.model, name, seed=plan.seed, std=0.05)
        weights[name], _ = table.lookup(np.arange(100))
    check_weights(weights, state_of(model))
    error = recommender.error_of(model, recommender.load(ratings))
    assert out.result()["metrics"]["testRmse"] == pytest.approx(error, abs=TOLERANCE)
    assert error < 0.5 * losses[0] ** 0.5


def test_each_place_of_the_language_models_batches_reads_on_in_the_text(fortunes):
    tokens, targets = language_model.load(fortunes, streams=10).tensors

    def read(windows):
        return bytes(torch.cat([windows[place::10] for place in range(10)]).flatten().tolist())

    text, length = fortunes.read_bytes(), tokens.numel()
    assert len(text) - length <= language_model.WINDOW
    assert (read(tokens), read(targets)) == (text[:length], text[1 : length + 1])


def run_alone(name, monkeypatch, plan, *arguments):
    example = importlib.import_module(f"examples.{name}")
    monkeypatch.setattr(sys, "argv", [example.__file__, *arguments])
    torch.manual_seed(plan.seed)
    return example.main()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("cnn", "clothes"),
        ("resnet", "clothes"),
        ("language_model", "fortunes"),
        ("encoder_decoder", "fortunes"),
        ("word_model", "fortunes"),
    ],
)
def test_an_example_trains_alone(name, data, request, monkeypatch, capsys):
    data, plan = request.getfixturevalue(data), Plan(batch_size=18, micro_batches=1)
    trained = run_alone(name, monkeypatch, plan, *flags(data, plan))
    assert "after 50 steps" in capsys.readouterr().out.lower()
    model, _ = getattr(loops, f"train_{name}")(data, plan)
    check_weights(state_of(trained), state_of(model))


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_fine_tuning_on_two_workers(run_example, fortunes, tmp_path):
    from transformers import AutoModelForCausalLM

    plan, saved = Plan(batch_size=4, micro_batches=2, seed=5), tmp_path / "saved"
    arguments = "--tokens=10", f"--save={saved}"
    out = run_example("fine_tune", fortunes, plan, *arguments, workers=2, patience=800)
    model, losses = loops.train_distilgpt2(fortunes, plan, length=10)
    check_job(out, state_of(model), losses)
    check_weights(state_of(AutoModelForCausalLM.from_pretrained(saved)), state_of(model))


@pytest.mark.slow
def test_fine_tuning_runs_alone(fortunes, monkeypatch, capsys):
    plan = Plan(batch_size=2, micro_batches=1, steps=2)
    run_alone("fine_tune", monkeypatch, plan, *flags(fortunes, plan), "--tokens=16")
    assert "After 2 steps it writes: A wise man once said" in capsys.readouterr().out


@pytest.mark.slow
def test_the_keras_model_on_three_workers(run_example, clothes):
    plan = Plan(batch_size=32, micro_batches=3, seed=6)
    out = run_example("keras_model", clothes, plan, workers=3)
    model, losses = loops.train_keras_model(clothes, plan)
    check_job(out, {variable.path: variable.numpy() for variable in model.variables}, losses)
    check_accuracy(out, lambda pixels: model(255 * pixels), clothes)


FIT_A_SLOPE = """
job = paceline.arrays.distribute({"slope": tensorflow.zeros(())}, paceline.arrays.SGD(lr=0.25))
for _ in job.batches(1, steps=3):
    slope = tensorflow.Variable(job.weights["slope"].copy())
    with tensorflow.GradientTape() as tape:
        loss = (slope - 8) ** 2
    job.push({"slope": tape.gradient(loss, slope)})
"""


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["tensorflow, paceline.arrays", "paceline.arrays, tensorflow"])
def test_tensorflow_may_be_imported_before_or_after(launch, imports):
    run = launch(None, "--workers", 1, "--", sys.executable, "-c", f"import {imports}{FIT_A_SLOPE}")
    run.patience = 200
    run.finish()
    assert load_file(run.out.model)["slope"] == 4 + 2 + 1


def run_and_save_what_is_kept(name, arguments):
    """It goes slowly while the test has faults to come."""
    distribute, kept = paceline.distribute, {}

    def noting(model, optimizers, keep):
        kept.update(keep)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            kept[f"optimizer {len(kept)}"] = optimizer
        for part in model.children():
            part.register_forward_hook(pace)
        return distribute(model, optimizers, keep=keep)

    def pace(*_):
        if Path("slowly").exists():
            time.sleep(0.01)

    paceline.distribute, sys.argv[1:] = noting, arguments
    importlib.import_module(f"examples.{name}").main()
    states = {
        key: each if isinstance(each, dict) else each.state_dict() for key, each in kept.items()
    }
    torch.save(states, draft := f"draft-{os.getpid()}")
    os.rename(draft, "kept.pt")


@pytest.mark.soak
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("name", "servers"), [("image_recipe", 0), ("gan", 0), ("gan", 2)])
def test_the_same_bits_and_kept_state_through_any_fault(start, clothes, tmp_path, name, servers):
    def begin(workers, servers):
        arguments = {
            "name": name,
            "arguments": [f"--data={clothes}", "--steps=400", "--batch-size=12"],
        }
        fields = {"microBatches": 3, "checkpoint": {"everySteps": 7}, "out": f"on-{workers}"}
        run = start(
            run_and_save_what_is_kept, arguments, workers=workers, servers=servers, **fields
        )
        run.patience = 200
        return run

    def results(run):
        digest = run.finish()
        leaves, _ = torch.utils._pytree.tree_flatten(torch.load(tmp_path / "kept.pt"))
        (tmp_path / "kept.pt").unlink()
        return digest, [leaf.tolist() if torch.is_tensor(leaf) else leaf for leaf in leaves]

    expected = results(begin(1, 0))
    for workers in (2, 3):
        (tmp_path / "slowly").touch()
        run = begin(workers, servers)
        run.wait_for_trainers(range(workers))
        for role in ("worker-0", "coordinator-0", *(["ps-1"] if servers else [])):
            run.wait_for_replacement(run.signal(role, signal.SIGKILL))
            run.wait_for_step(run.out.step() + 3)
        for number in range(workers):
            for trainer in run[f"worker-{number}"].process.family()[1:]:
                trainer.kill_if_alive()
        run.wait_for_trainers(range(workers), since=time.time())
        run.interrupt()
        (tmp_path / "slowly").unlink()
        assert results(begin(workers, servers)) == expected


@pytest.mark.parametrize("name", ["image_recipe", "gan"])
def test_a_recipe_trains_alone(name, clothes, monkeypatch, capsys):
    plan = Plan(batch_size=18, micro_batches=1, steps=15)
    run_alone(name, monkeypatch, plan, *flags(clothes, plan))
    assert "steps" in capsys.readouterr().out.splitlines()[-1]
