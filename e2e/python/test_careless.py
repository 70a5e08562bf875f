"""A script gets plain PyTorch's result, or is refused in its first run with the way out."""

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

import paceline  # noqa: E402
from e2e.harness import program  # noqa: E402
from e2e.python.comparing import check_close  # noqa: E402
from e2e.python.programs import careless, plain  # noqa: E402
from e2e.python.programs.recipes import data, learn  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402


@pytest.mark.parametrize("script", careless.REFUSED, ids=lambda script: script.__name__)
def test_it_is_refused(start, script):
    words, fields = careless.REFUSED[script]
    run = start(script, microBatches=4, checkpoint={"everySteps": 5}, **fields)
    run.expect(program.BAD_INPUT)

    message = run.out.result()["message"]
    assert [each for each in words if each not in message] == []
    assert not run.out.model.exists()


def test_harmless_habits_are_not(start):
    run = start(careless.has_harmless_habits, workers=1, servers=0, microBatches=4)
    run.finish()
    check_close(load_file(run.out.model), careless.harmless(plain.distribute).state_dict())


@pytest.mark.parametrize(
    ("keep", "words"),
    [
        ({"count": 3}, "Put numbers and strings in a dict"),
        ({"state": {"next": lambda: 0}}, r"keep\['state'\] cannot be saved: it holds a function"),
        ({"files": [open]}, r"keep\['files'\] cannot be saved"),
        ([torch.zeros(1)], "a name for each thing"),
    ],
)
def test_what_cannot_be_kept_is_refused_at_once(keep, words):
    with refused(words):
        paceline.distribute(*careless.adam(), keep=keep)


def steps_in_the_inner_loop(job, model, optimizer, step):
    for _ in step:
        optimizer.step()


def clips_in_the_inner_loop(job, model, optimizer, step):
    for _ in step:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)


def leaves_the_inner_loop(job, model, optimizer, step):
    next(iter(step))


def reads_the_loss_too_soon(job, model, optimizer, step):
    print(step.logged["loss"])


def calls_once(job, model, optimizer, step):
    job.once(print)


def learns_while_it_evaluates(job, model, optimizer, step):
    job.evaluate(data(), lambda _: model[0].bias.data.add_(1), batch_size=90)


def adds_a_new_parameter(job, model, optimizer, step):
    learn(job, model, step)
    optimizer.add_param_group({"params": torch.nn.Parameter(torch.ones(1))})
    optimizer.step()


@pytest.mark.usefixtures("no_last_words")
@pytest.mark.parametrize(
    ("outer_body", "words"),
    [
        (steps_in_the_inner_loop, "Move it after that loop"),
        (clips_in_the_inner_loop, "would clip one micro-batch"),
        (leaves_the_inner_loop, "left before its end"),
        (reads_the_loss_too_soon, "only after the inner loop"),
        (calls_once, "belongs between two loops"),
        (learns_while_it_evaluates, "changed the weights"),
        (adds_a_new_parameter, "was not in the model"),
    ],
)
def test_a_misplaced_call_is_refused_alone_too(outer_body, words):
    model, optimizer = careless.adam()
    job = paceline.distribute(model, optimizer)
    with refused(words):
        for step in job.steps(data(), 16, accumulate=2):
            outer_body(job, model, optimizer, step)


@pytest.mark.usefixtures("no_last_words")
def test_an_exception_is_not_taken_for_a_break():
    job = paceline.distribute(*careless.adam())
    with pytest.raises(ZeroDivisionError):
        for step in (each for each in job.steps(data(), 16)):
            print(1 / (step.number - 2))
    with refused("left by an exception"):
        job.once(print)


@pytest.mark.parametrize("is_held", [False, True])
def test_a_break_is_seen_through_a_wrapper(is_held):
    job, held = paceline.distribute(*careless.adam()), []

    def wrapped():
        steps = enumerate(each for each in job.steps(data(), 16))
        held.extend([steps] * is_held)
        return steps

    for number, step in wrapped():
        list(step)
        if number == 2:
            break
    assert job.once(lambda: job.step) == 3
