"""What needs no job to be seen: most refusals, the warning, and the job's own calls."""

import copy
import pickle
import warnings

import pytest

torch = pytest.importorskip("torch")

from torch import nn, optim  # noqa: E402
from torch.nn.utils import clip_grad_norm_, clip_grad_value_  # noqa: E402
from torch.optim import lr_scheduler  # noqa: E402
from torch.utils import data  # noqa: E402

import paceline  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402

DATA = data.TensorDataset(torch.linspace(-1, 1, 20).view(10, 2))

pytestmark = pytest.mark.usefixtures("no_last_words")


def sgd(model):
    return optim.SGD(model.parameters(), lr=0.1)


class Script:
    def __init__(self, model=None, **options):
        self.model = nn.Linear(2, 1) if model is None else model
        self.optimizer = sgd(self.model)
        self.job = paceline.distribute(self.model, self.optimizer, **options)

    def backward(self):
        self.model(DATA.tensors[0]).mean().backward()

    def step(self):
        self.backward()
        self.optimizer.step()

    def loop(self, *actions, steps=3):
        for _ in self.job.batches(DATA, 4, steps=steps):
            for action in actions or [Script.step]:
                action(self)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda parameters: optim.Adam(parameters, differentiable=True), "differentiable"),
        (lambda _: [], "needs an optimizer"),
        (lambda _: optim.SGD, "takes a torch.optim.Optimizer"),
    ],
)
def test_optimizers_that_no_job_can_run(make, words):
    model = nn.Linear(2, 1)
    with refused(words):
        paceline.distribute(model, make(list(model.parameters())))


@pytest.mark.parametrize("name", ["ASGD", "Adadelta", "Adafactor", "RAdam", "Rprop"])
def test_any_other_optimizer_steps_as_it_does_in_pytorch(name):
    model = nn.Linear(2, 1)
    twin = copy.deepcopy(model)
    optimizer, twins = (getattr(optim, name)(each.parameters()) for each in (model, twin))
    for (x,) in paceline.distribute(model, optimizer).batches(DATA, 4):
        for each, its_optimizer in ((model, optimizer), (twin, twins)):
            each(x).square().mean().backward()
            its_optimizer.step()
            its_optimizer.zero_grad()

    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)


def with_buffer(tensor):
    model = nn.Linear(2, 1)
    model.register_buffer("extra", tensor)
    return model


def tied_by_data():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight.data = model[0].weight.data
    return model


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nn.Linear(2, 1).double(), r"weight is float64.*model.float\(\)"),
        (lambda: nn.Embedding(2, 1, sparse=True).bfloat16(), "weight is bfloat16.*need float32"),
        (lambda: with_buffer(torch.zeros(2, dtype=torch.complex128)), "cannot hold extra"),
        (lambda: with_buffer(torch.eye(2).to_sparse()), "cannot hold extra.*dense"),
        (lambda: nn.Linear(2, 1, device="meta"), "on meta.*CPU"),
        (lambda: nn.LazyLinear(1), "run the model once"),
        (tied_by_data, "0.weight and 1.weight .* same memory"),
    ],
)
def test_models_that_no_job_can_hold(make, words):
    with refused(words):
        Script(make())


def test_bad_arguments_of_distribute():
    model = nn.Linear(2, 1)
    optimizer = sgd(model)
    with refused("ModuleDict"):
        paceline.distribute([model], optimizer)
    for limit in (0, -1, float("inf"), float("nan")):
        with refused("clip_grad_norm must be above 0"):
            paceline.distribute(model, optimizer, clip_grad_norm=limit)
    with refused("job.once"):
        paceline.distribute(model, optimizer, scheduler=lr_scheduler.ReduceLROnPlateau(optimizer))
    with refused("scheduler's optimizer must be given"):
        paceline.distribute(model, optimizer, scheduler=lr_scheduler.StepLR(sgd(model), 1))


@pytest.mark.parametrize(
    ("dataset", "options", "words"),
    [
        (iter(range(3)), {}, "cannot read a range_iterator again"),
        ({1, 2}, {}, "cannot read a set again"),
        (data.DataLoader(DATA), {}, "the DataLoader's dataset"),
        ([], {}, "length must be a whole number from 1"),
        (DATA, {"sampler": range(3), "shuffle": True}, "either sampler= or shuffle="),
        (DATA, {"batch_sampler": [[1]], "shuffle": True}, "batch_sampler= takes no"),
        (DATA, {"batch_size": 0}, "batch_size must be"),
        (DATA, {"batch_size": None}, "batch_size must be"),
        (DATA, {"epochs": 1.5}, "epochs must be"),
        (DATA, {"steps": -1}, "steps must be"),
        (DATA, {"epochs": 1, "steps": 1}, "not both"),
        (DATA, {"batch_size": 11, "drop_last": True}, "leaves no batch"),
    ],
)
def test_bad_arguments_of_batches(dataset, options, words):
    with refused(words):
        Script().job.batches(dataset, **options)


def add_group(script):
    script.optimizer.add_param_group({"params": [nn.Parameter(torch.ones(1))]})


def halve_rate(script):
    script.optimizer.param_groups[0]["lr"] /= 2


BODIES = {
    "never steps": ([Script.backward], "without optimizer.step.*microBatches"),
    "steps twice": ([Script.step, Script.step], "twice.*Add the losses up"),
    "steps first": ([lambda s: s.optimizer.step(), Script.backward], "gradients after"),
    "goes backward again": ([Script.step, Script.backward], "gradients after"),
    "changes the rate late": ([Script.step, halve_rate], "Give the scheduler to distribute"),
    "adds parameters": ([add_group, Script.step], "requires_grad_"),
    "adds a hook": ([lambda s: s.optimizer.register_step_pre_hook(print), Script.step], "hooks"),
    "adds a buffer": (
        [lambda s: s.model.register_buffer("late", torch.ones(1)), Script.step],
        "buffer late is new",
    ),
    "calls once": ([lambda s: s.job.once(int)], "put it between two loops"),
    "loops": ([Script.loop], "put it between two loops"),
    "weighs less than nothing": ([lambda s: s.job.weight(-1)], "finite number from 0"),
    "weighs NaN": ([lambda s: s.job.weight(float("nan"))], "finite number from 0"),
    "carries code": (
        [lambda s: s.job.carry.update(f=lambda: 1), Script.step],
        "it holds a function",
    ),
}


@pytest.mark.parametrize("body", BODIES)
def test_a_body_that(body):
    actions, words = BODIES[body]
    with refused(words):
        Script().loop(*actions)


BETWEEN = {
    "steps": (Script.step, "belongs in the body"),
    "weighs": (lambda s: s.job.weight(1), "belongs in the body"),
    "reads the carry": (lambda s: s.job.carry["h"], r"only clear\(\) it"),
    "adds parameters": (lambda s: (add_group(s), s.loop()), "requires_grad_"),
    "logs in a call": (lambda s: s.job.once(lambda: s.job.log(a=1)), "log them after it"),
    "returns code": (lambda s: s.job.once(lambda: lambda: 1), "it holds a function"),
    "changes the rate in a call": (lambda s: s.job.once(lambda: halve_rate(s)), "after the call"),
}


@pytest.mark.parametrize("action", BETWEEN)
def test_a_program_that_between_loops(action):
    act, words = BETWEEN[action]
    script = Script()
    script.loop()
    with refused(words):
        act(script)


@pytest.mark.parametrize("use", [Script.loop, lambda s: s.job.once(int), lambda s: s.job.is_chief])
def test_break(use):
    script = Script()
    for _ in script.job.batches(DATA):
        script.step()
        break
    with refused("left before its end.*steps=.*job.once"):
        use(script)


def test_an_exception_that_leaves_a_call_ends_the_job():
    script = Script()
    with pytest.raises(ZeroDivisionError):
        script.job.once(lambda: 1 / 0)
    with refused("catch it inside the function"):
        script.loop()


@pytest.mark.parametrize("set_to_none", [False, True])
def test_two_optimizers_may_clear_gradients_but_not_compute_more(set_to_none):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    first, second = map(sgd, model)
    job = paceline.distribute(model, [first, second])
    with refused("takes a pass for each update"):
        for (x,) in job.batches(DATA):
            model(x).mean().backward()
            first.step()
            first.zero_grad(set_to_none)
            if job.step == 3:
                second.zero_grad(set_to_none)
                model(x).mean().backward()
            second.step()
            second.zero_grad(set_to_none)
    assert job.step == 3


@pytest.mark.parametrize(
    ("clip", "words"),
    [
        (lambda m: clip_grad_norm_(m.parameters(), 2), "clip_grad_norm=2"),
        (lambda m: clip_grad_norm_(m.weight, 1), "all trained parameters"),
        (lambda m: clip_grad_norm_(m.parameters(), 1, norm_type="inf"), "Euclidean"),
        (lambda m: clip_grad_value_(m.parameters(), clip_value=2), "clip_grad_value=2"),
    ],
)
def test_clipping_that_is_not_the_jobs(clip, words):
    script = Script(clip_grad_norm=1, clip_grad_value=1)
    with refused(words):
        script.loop(Script.backward, lambda s: clip(s.model))


def test_clipping_may_measure_and_clip_other_tensors_and_is_itself_again_after_the_loop():
    script, other = Script(clip_grad_norm=0.5), nn.Parameter(torch.ones(1))

    def clip(tensor, limit):
        tensor.grad = torch.full((1,), 3.0)
        assert clip_grad_norm_(tensor, limit) == 3
        return tensor.grad.item()

    for _ in script.job.batches(DATA, steps=1):
        assert clip(other, 1) == pytest.approx(1)
        assert clip(script.model.bias, float("inf")) == clip(script.model.bias, 0.5) == 3
        script.optimizer.step()
    assert clip(script.model.bias, 0.5) == pytest.approx(0.5)


def test_a_given_scheduler_is_stepped_only_plainly_and_in_the_body():
    model = nn.Linear(2, 1)
    optimizer = sgd(model)
    scheduler = lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 5)
    job = paceline.distribute(model, optimizer, scheduler=scheduler)
    pickle.dumps(scheduler.state_dict())
    with refused("Leave out one that you step between loops"):
        scheduler.step()
    with refused("no argument"):
        for _ in job.batches(DATA):
            scheduler.step(0.5)


def test_a_scheduler_between_loops_gets_no_warning():
    script = Script()
    scheduler = lr_scheduler.StepLR(script.optimizer, 1)
    for _ in script.job.batches(DATA, steps=1):
        script.job.weight(0)  # As in a trainer that was dealt nothing.
    with warnings.catch_warnings(action="error"):
        scheduler.step()


def test_the_scale_is_the_jobs():
    scaler = torch.amp.GradScaler("cpu")
    with refused("init_scale"):
        Script(scaler=scaler).loop(lambda _: scaler.update(2.0))


def test_loops_continue_one_count_of_steps_and_epochs():
    script, seen = Script(), []
    for options in ({"steps": 2}, {"steps": 0}, {"steps": 2}, {"epochs": 1, "drop_last": True}):
        for batch in script.job.batches(range(10), 4, **options):
            seen.append((script.job.step, script.job.epoch, batch.tolist()))
            script.step()

    first, second = [0, 1, 2, 3], [4, 5, 6, 7]
    assert seen == [
        *[(1, 0, first), (2, 0, second), (3, 0, [8, 9])],
        *[(4, 1, first), (5, 2, first), (6, 2, second)],
    ]
    assert (script.job.step, script.job.is_chief) == (6, True)


def test_a_call_returns_any_tensor():
    grid = torch.arange(12.0, requires_grad=True).view(3, 4)
    tensors = [
        *(grid * 2, grid.t(), grid[:1, 2], grid[1, 1], grid[:0], grid.bfloat16(), grid > 3),
        *(torch.ones(1).expand(5), torch.randn(2, dtype=torch.complex64).conj()),
    ]

    returned = Script().job.once(lambda: {"tensors": tensors})

    torch.testing.assert_close(returned, {"tensors": tensors}, rtol=0, atol=0)
    assert not any(tensor.requires_grad for tensor in returned["tensors"])


def test_with_a_worker_init_fn_every_batch_comes_from_a_worker_that_ran_it():
    class Shifted(data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return index + self.shift

    def open_in_worker(_):
        dataset.shift = 100

    script, dataset, seen = Script(), Shifted(), []
    for batch in script.job.batches(dataset, 2, num_workers=1, worker_init_fn=open_in_worker):
        seen += batch.tolist()
        script.step()
    assert seen == list(range(100, 106))
