"""A script whose gradients depend on the trainer is made repeatable, or stopped with the cause."""

import pytest

torch = pytest.importorskip("torch")

import paceline  # noqa: E402
from e2e.harness import program  # noqa: E402
from e2e.harness.run import failure  # noqa: E402
from e2e.python.programs import unrepeatable  # noqa: E402

FIELDS = {"servers": 0, "microBatches": 4}


@pytest.mark.parametrize(
    ("script", "arguments", "words", "first_difference"),
    [
        (unrepeatable.keeps_a_teacher, {}, ["teacher", "keep="], 2),
        (unrepeatable.warms_up_by_counting, {}, ["lr is 0.005", "count by job.step"], 1),
        (unrepeatable.rescales_a_buffer, {}, ["step 5", "buffer 0.scale", "attribute 0.peak"], 5),
        (unrepeatable.rescales_a_buffer, {"loops": "steps"}, ["buffer 0.scale", "0.peak"], 5),
        (unrepeatable.reads_on_from_a_position, {}, ["data of samples", "keeps a position"], 1),
    ],
    ids=["teacher", "warm-up", "rescaling", "rescaling in two loops", "position"],
)
def test_it_is_stopped_before_a_step_that_differs(
    start, script, arguments, words, first_difference
):
    run = start(script, arguments, workers=1, servers=0, microBatches=1)
    status = program.FAILED if script is unrepeatable.warms_up_by_counting else program.BAD_INPUT
    message = failure(run, status)
    assert [each for each in words if each not in message] == [], message
    assert run.out.step() < first_difference


def test_trainers_that_split_the_data_differently_are_stopped(start):
    run = start(unrepeatable.splits_without_a_seed, **FIELDS)
    message = failure(run, program.BAD_INPUT)
    assert "in the data of samples" in message
    assert "a generator that has no seed" in message
    assert len(run.out.trainers()) <= 1
    assert run.out.events("quarantined") == []


def test_a_datasets_own_generators_are_seeded_for_each_sample(start):
    one = start(unrepeatable.augments, workers=1, **FIELDS)
    two = start(unrepeatable.augments, {"num_workers": 1}, out="two", **FIELDS)
    assert one.finish() == two.finish()


@pytest.mark.usefixtures("no_last_words")
def test_those_generators_draw_anew_for_each_sample_and_keep_their_state():
    dataset, model = unrepeatable.Augmented(), torch.nn.Linear(6, 1)
    state = dataset.rng.bit_generator.state
    job = paceline.distribute(model, torch.optim.SGD(model.parameters()))
    draws = set()
    for x, _ in job.batches(dataset, 30, epochs=2):
        draws |= set(x[:, 0].tolist())
        job.weight(0)
    assert len(draws) == 180
    assert dataset.rng.bit_generator.state == state


def test_a_cache_is_neither_refused_nor_warned_of_nor_checked_all_the_time(start):
    run = start(unrepeatable.caches, workers=1, **FIELDS)
    run.finish()
    result = run.out.result()
    assert (result["mismatches"], result["repeatable"]) == (0, True)
    assert result["checkedMicroBatches"] < 50
    assert "warning" not in run.console()


def test_unlike_processors_go_on_and_the_result_says_so(start):
    if torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        pytest.skip("this processor has only the plainest kernels")
    run = start(unrepeatable.rounds_otherwise, **FIELDS)
    run.finish()
    result = run.out.result()
    assert (result["mismatches"], result["repeatable"]) == (0, False)
    assert "DEFAULT" in result["notRepeatableBecause"]
    assert "not repeatable" in run.console()
