"""Hugging Face's Trainer as a job, against the stock one alone."""

import functools

import pytest
from safetensors.torch import load_file

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # noqa: E402

import paceline.transformers  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.libraries import FAULTS, check_agree, run_job, without_replays  # noqa: E402
from e2e.python.programs import with_transformers as scripts  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("no_last_words", "like_a_trainer")]


def weights_of(folder):
    (path,) = folder.glob("*model.safetensors")
    return load_file(path)


def checkpoints_in(folder):
    return sorted(each.name for each in folder.iterdir() if "checkpoint-" in each.name)


def check_like_stock(folder, stock):
    check_close(weights_of(folder / "final"), weights_of(stock / "final"))
    check_agree(scripts.logs_of(folder), scripts.logs_of(stock))
    assert checkpoints_in(folder) == checkpoints_in(stock)


@pytest.fixture
def run_script(start):
    return functools.partial(run_job, start, scripts.train)


@pytest.mark.parametrize("name", ["causal", "classifier", "lora", "translator", "streamed"])
def test_a_job_agrees_with_the_stock_trainer(run_script, tmp_path, name):
    stock = scripts.train(name, "stock", is_stock=True)
    _, out = run_script(name, "ours", 2)
    check_like_stock(tmp_path / "ours", tmp_path / "stock")
    assert out.result()["step"] == stock.state.global_step
    assert out.result()["metrics"]["eval_loss"] == pytest.approx(
        stock.state.log_history[-1]["eval_loss"], abs=1e-4
    )
    if name == "classifier":
        assert (stock.state.global_step, stock.state.best_global_step) == (28, 16)
        loaded = type(stock.model).from_pretrained(tmp_path / "ours/checkpoint-16")
        check_close(load_file(out.model), loaded.state_dict())


def test_a_loss_that_is_a_sum_is_the_whole_batchs(run_script, tmp_path):
    scripts.train("summed", "stock", is_stock=True)
    run_script("summed", "ours", 1)
    check_close(weights_of(tmp_path / "ours/final"), weights_of(tmp_path / "stock/final"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["causal", "classifier", "lora"])
def test_the_same_bits_and_logs_on_any_workers_with_kills(run_script, tmp_path, name):
    digest, _ = run_script(name, "calm", 1, dropout=0.1)
    expected = scripts.logs_of(tmp_path / "calm")
    for workers in (1, 2, 3):
        for mark in tmp_path.glob("died-*"):
            mark.unlink()
        folder = tmp_path / f"on-{workers}"
        arguments = {"dropout": 0.1, "faults": FAULTS, "report_to": ["tensorboard"]}
        assert run_script(name, folder.name, workers, resume="last", **arguments)[0] == digest
        assert (tmp_path / "died-chief-8").exists()
        assert without_replays(scripts.logs_of(folder)) == without_replays(expected)
        assert checkpoints_in(folder) == checkpoints_in(tmp_path / "calm")

        (run,) = (folder / "runs").iterdir()
        points = (
            EventAccumulator(str(run), purge_orphaned_data=False).Reload().Scalars("train/loss")
        )
        losses = [
            (each["step"], pytest.approx(each["loss"])) for each in expected if "loss" in each
        ]
        assert sorted({(each.step, each.value) for each in points}) == losses


def test_a_new_chief_saves_what_the_last_one_died_before_saving(run_script, tmp_path):
    run_script("causal", "calm", 1, save_total_limit=None)
    _, out = run_script("causal", "ours", 2, save_total_limit=None, faults={"chief": [8]})
    assert out.result()["rollbacks"] == 0
    saved, expected = (tmp_path / each / "checkpoint-8" for each in ("ours", "calm"))
    assert (saved / "model.safetensors").read_bytes() == (
        expected / "model.safetensors"
    ).read_bytes()
    states = [torch.load(each / "optimizer.pt")["state"] for each in (saved, expected)]
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_job_that_goes_back_to_its_start_passes_over_its_own_checkpoints(run_script, tmp_path):
    digest, _ = run_script("causal", "calm", 1)
    arguments = {"faults": {"chief": [10]}, "resume": "last", "report_to": ["tensorboard"]}
    again, out = run_script("causal", "ours", 1, {"checkpoint": {"everySteps": 99}}, **arguments)
    assert (again, out.result()["rollbacks"]) == (digest, 1)
    assert len(list((tmp_path / "ours/runs").iterdir())) == 1


def test_each_resumes_from_the_others_checkpoint(run_script, tmp_path):
    scripts.train("causal", "stock", is_stock=True)
    run_script("causal", "ours", 2, resume="stock/checkpoint-16")
    check_close(weights_of(tmp_path / "ours/final"), weights_of(tmp_path / "stock/final"))

    scripts.train("causal", "alone")
    scripts.train("causal", "again", is_stock=True, resume="alone/checkpoint-16")
    check_close(weights_of(tmp_path / "again/final"), weights_of(tmp_path / "stock/final"))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("classifier", {"gradient_accumulation_steps": 3}),
        ("causal", {"label_smoothing_factor": 0.1, "eval_on_start": True}),
        ("causal", {"num_train_epochs": 1.5, "dataloader_drop_last": True, "optim": "adafactor"}),
        ("causal", {"lr_scheduler_type": "reduce_lr_on_plateau", "eval_strategy": "epoch"}),
        ("causal", {"dataloader_num_workers": 1, "save_strategy": "epoch"}),
    ],
)
def test_alone_it_is_the_stock_trainer(tmp_path, name, arguments):
    scripts.train(name, "stock", is_stock=True, **arguments)
    scripts.train(name, "ours", **arguments)
    check_like_stock(tmp_path / "ours", tmp_path / "stock")


def train_among_gpus(**arguments):
    """A trainer sees all its machine's GPUs, which Transformers would wrap in a DataParallel."""
    prepare = transformers.TrainingArguments.__post_init__

    def among_gpus(args):
        prepare(args)
        args._n_gpu = 4

    transformers.TrainingArguments.__post_init__ = among_gpus
    scripts.train(**arguments)


def test_a_trainer_that_sees_several_gpus_uses_its_own(start, tmp_path):
    scripts.train("summed", "stock", is_stock=True)
    run_job(start, train_among_gpus, "summed", "ours", 1)
    check_close(weights_of(tmp_path / "ours/final"), weights_of(tmp_path / "stock/final"))


def test_bfloat16(run_script, tmp_path):
    scripts.train("causal", "stock", is_stock=True, bf16=True)
    digests = {run_script("causal", f"on-{n}", n, bf16=True)[0] for n in (1, 2)}
    assert len(digests) == 1
    check_agree(scripts.logs_of(tmp_path / "on-2"), scripts.logs_of(tmp_path / "stock"), 0.05)


def test_mlflow_sees_one_run(run_script, tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address := f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    client = mlflow.MlflowClient(address)
    assert not client.search_runs(["0"])
    run_script("causal", "ours", 2, report_to=["mlflow"], faults={"chief": [8], "pause": 0.1})
    (run,) = client.search_runs(["0"])
    steps = {each.step for each in client.get_metric_history(run.info.run_id, "loss")}
    assert (run.info.status, steps) == ("FINISHED", set(range(1, 25)))


def test_predictions_are_the_stock_trainers():
    stock, ours = (scripts.train("causal", f"{n}", is_stock=n == 0, max_steps=1) for n in range(2))
    expected, got = (each.predict(scripts.sentences(9, 2)) for each in (stock, ours))
    assert got.predictions == pytest.approx(expected.predictions, abs=1e-4)
    assert (got.label_ids == expected.label_ids).all()


@pytest.mark.parametrize(
    ("name", "value"), [("deepspeed", "zero.json"), ("fsdp", True), ("auto_find_batch_size", True)]
)
def test_what_cannot_be_honoured_is_refused_by_name(name, value):
    args = transformers.TrainingArguments("out")
    setattr(args, name, value)
    with refused(f"{name}=.* cannot be honoured"):
        paceline.transformers.Trainer(scripts.llama(0), args)


def test_a_release_that_lacks_a_method_is_refused(monkeypatch):
    monkeypatch.delattr(transformers.Trainer, "_maybe_log_save_evaluate")
    with refused("has no _maybe_log_save_evaluate.*It supports"):
        paceline.transformers.Trainer(scripts.llama(0))
