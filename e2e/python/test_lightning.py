"""Lightning's Trainer as a job, against the stock one alone."""

import functools

import pytest

torch = pytest.importorskip("torch")
pl = pytest.importorskip("lightning.pytorch")

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # noqa: E402

import paceline.lightning  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.libraries import FAULTS, check_agree, run_job, without_replays  # noqa: E402
from e2e.python.programs import with_lightning as scripts  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("no_last_words", "like_a_trainer")]


def checkpoints_in(folder):
    return sorted(str(each.relative_to(folder)) for each in folder.rglob("*.ckpt"))


def check_same_weights(folder, stock):
    check_close(torch.load(folder / "last.pt"), torch.load(stock / "last.pt"))


def check_like_stock(folder, stock):
    check_same_weights(folder, stock)
    check_agree(scripts.logs_of(folder), scripts.logs_of(stock))
    assert checkpoints_in(folder) == checkpoints_in(stock)


@pytest.fixture
def run_script(start):
    return functools.partial(run_job, start, scripts.train)


@pytest.mark.parametrize(
    ("name", "micro_batches"),
    [("causal", 3), ("classifier", 2), ("classifier", 7), ("gan", 3), ("streamed", 3)],
)
def test_a_job_agrees_with_the_stock_trainer(run_script, tmp_path, name, micro_batches):
    stock = scripts.train(name, "stock", is_stock=True)
    _, out = run_script(name, "ours", 2, {"microBatches": micro_batches})
    check_like_stock(tmp_path / "ours", tmp_path / "stock")
    assert out.result()["step"] == stock.global_step
    if name == "classifier":
        assert stock.current_epoch == 8
        assert out.result()["metrics"]["distance"] == 32


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["causal", "classifier", "gan"])
def test_the_same_bits_and_logs_on_any_workers_with_kills(run_script, tmp_path, name):
    digest, _ = run_script(name, "calm", 1, dropout=0.1)
    expected = scripts.logs_of(tmp_path / "calm")
    for workers in (1, 2, 3):
        for mark in tmp_path.glob("died-*"):
            mark.unlink()
        folder = tmp_path / f"on-{workers}"
        assert (
            run_script(name, folder.name, workers, dropout=0.1, faults=FAULTS, resume="last")[0]
            == digest
        )
        assert (tmp_path / "died-chief-8").exists()
        assert without_replays(scripts.logs_of(folder)) == without_replays(expected)
        assert checkpoints_in(folder) == checkpoints_in(tmp_path / "calm")

        (run,) = (folder / "board").iterdir()
        points = EventAccumulator(str(run), purge_orphaned_data=False).Reload().Scalars("epoch")
        assert {each.step for each in points} == {
            line["step"] for line in expected if "epoch" in line
        }


def test_a_new_chief_saves_what_the_last_one_died_before_saving(run_script, tmp_path):
    run_script("classifier", "calm", 1, max_epochs=2)
    _, out = run_script("classifier", "ours", 2, max_epochs=2, faults={"chief": [8]})
    assert out.result()["rollbacks"] == 0
    paths = (next((tmp_path / each).rglob("epoch=0-*.ckpt")) for each in ("ours", "calm"))
    saved, expected = (torch.load(each, weights_only=False) for each in paths)
    assert saved["global_step"] == expected["global_step"]
    for part in ("state_dict", "optimizer_states"):
        torch.testing.assert_close(
            *(
                each[part] if part == "state_dict" else each[part][0]["state"]
                for each in (saved, expected)
            ),
            rtol=0,
            atol=0,
        )


def test_each_resumes_from_the_others_checkpoint(run_script, tmp_path):
    def last_of(folder):
        return str(next((tmp_path / folder).rglob("*.ckpt")))

    scripts.train("gan", "whole", is_stock=True)
    scripts.train("gan", "stock", is_stock=True, max_epochs=2)
    run_script("gan", "ours", 2, resume=last_of("stock"))
    check_same_weights(tmp_path / "ours", tmp_path / "whole")
    check_agree(scripts.logs_of("ours"), scripts.logs_of("whole")[-8:])

    scripts.train("gan", "alone", max_epochs=2)
    scripts.train("gan", "again", is_stock=True, resume=last_of("alone"))
    check_same_weights(tmp_path / "again", tmp_path / "whole")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("causal", {"accumulate_grad_batches": 3, "max_steps": 7}),
        ("causal", {"limit_train_batches": 0.5, "limit_val_batches": 2}),
        ("causal", {"val_check_interval": 5, "check_val_every_n_epoch": None}),
        ("classifier", {"min_epochs": 10, "check_val_every_n_epoch": 1}),
        ("gan", {"max_steps": 10}),
    ],
)
def test_alone_it_is_the_stock_trainer(tmp_path, name, arguments):
    scripts.train(name, "stock", is_stock=True, **arguments)
    scripts.train(name, "ours", **arguments)
    check_like_stock(tmp_path / "ours", tmp_path / "stock")


@pytest.mark.parametrize("name", ["classifier", "gan"])
def test_bfloat16(run_script, name):
    digests = {run_script(name, f"on-{n}", n, precision="bf16-mixed")[0] for n in (1, 2)}
    assert len(digests) == 1


def test_mlflow_sees_one_run(run_script, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    client = mlflow.MlflowClient("sqlite:///mlflow.db")
    experiment = client.create_experiment("lightning_logs")
    run_script("causal", "ours", 2, mlflow=True, faults={"chief": [8]})
    (run,) = client.search_runs([experiment])
    steps = {each.step for each in client.get_metric_history(run.info.run_id, "loss_step")}
    assert (run.info.status, steps) == ("FINISHED", set(range(24)))


@pytest.mark.parametrize(
    ("name", "value"),
    [("strategy", "fsdp"), ("strategy", "deepspeed"), ("devices", 4), ("max_time", "00:01:00:00")],
)
def test_what_cannot_be_honoured_is_refused_by_name(name, value):
    with refused(f"{name}=.* cannot be honoured"):
        paceline.lightning.Trainer(**{name: value})


def test_a_hook_that_changes_its_batch_is_refused():
    class Mixes(pl.Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            batch[0].mul_(2)

    with refused("on_after_batch_transfer"):
        scripts.train("gan", "out", callbacks=[Mixes()])


def test_a_release_that_lacks_a_method_is_refused(monkeypatch):
    monkeypatch.delattr(pl.loops._TrainingEpochLoop, "on_advance_end")
    with refused("has no fit_loop.epoch_loop.on_advance_end.*It supports"):
        paceline.lightning.Trainer()
