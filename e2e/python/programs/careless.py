"""Scripts that a job cannot give plain PyTorch's result, and so must refuse."""

import collections
import copy
import itertools
import os

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import swa_utils

import paceline
from e2e.python import calls
from e2e.python.programs.recipes import data, learn, network

REFUSED = {}  # The words that each one's error must have.


def refused_with(*words, servers=0, workers=1):
    def register(script):
        REFUSED[script] = (words, {"servers": servers, "workers": workers})
        return script

    return register


def one_loop(model, optimizer, after_backward=lambda: None, between=lambda: None):
    job = paceline.distribute(model, optimizer)
    for _ in range(3):
        for x, y in job.batches(data(), 16):
            F.cross_entropy(model(x), y).backward()
            after_backward()
            optimizer.step()
            optimizer.zero_grad()
        between()


def two_loops(model, optimizer, outer_body, **options):
    job = paceline.distribute(model, optimizer, **options)
    for step in job.steps(data(), 16, epochs=3):
        learn(job, model, step)
        outer_body()
        optimizer.step()
        optimizer.zero_grad()


def adam():
    model = network()
    return model, torch.optim.Adam(model.parameters(), lr=0.05)


def average_into(ema, model):
    for old, new in zip(ema.parameters(), model.parameters(), strict=True):
        old.data.mul_(0.999).add_(new.data, alpha=0.001)


@refused_with("ema is an average", 'keep={"ema": ema}')
def averages_in_the_body():
    model, optimizer = adam()
    ema = copy.deepcopy(model)
    one_loop(model, optimizer, lambda: average_into(ema, model))


@refused_with("ema is an average", "for step in job.steps")
def averages_in_a_hook():
    model, optimizer = adam()
    ema = copy.deepcopy(model)
    optimizer.register_step_post_hook(lambda *_: average_into(ema, model))
    one_loop(model, optimizer)


@refused_with("copies its weights to swa", 'keep={"swa": swa}')
def averages_between_loops():
    model, optimizer = adam()
    swa = swa_utils.AveragedModel(model)
    one_loop(model, optimizer, between=lambda: swa.update_parameters(model))


@refused_with("copies its weights to best")
def copies_the_best_between_loops():
    model, optimizer = adam()
    best = {}
    one_loop(model, optimizer, between=lambda: best.update(copy.deepcopy(model.state_dict())))


@refused_with("changed by clamp()", "for batch in step")
def clamps_gradients():
    model, optimizer = adam()
    one_loop(model, optimizer, lambda: [p.grad.data.clamp_(-9, 9) for p in model.parameters()])


@refused_with("follows from its norm")
def normalizes_gradients():
    model, optimizer = adam()

    def normalize():
        norm = sum(p.grad.norm().item() ** 2 for p in model.parameters()) ** 0.5
        for parameter in model.parameters():
            parameter.grad = parameter.grad / norm

    one_loop(model, optimizer, normalize)


@refused_with("holds the state of Adam", "keep={}")
def clears_adam():
    model, optimizer = adam()
    one_loop(model, optimizer, between=lambda: optimizer.state.clear())  # noqa: PLW0108


@refused_with("holds the state of Adam", "keep={}", servers=1)
def reloads_adam():
    model, optimizer = adam()
    fresh = copy.deepcopy(optimizer.state_dict())
    one_loop(model, optimizer, between=lambda: optimizer.load_state_dict(fresh))


@refused_with("changes an optimizer's state", "keep={}")
def resets_its_own_optimizer():
    model = network()
    optimizer = torch.optim.NAdam(model.parameters())

    def reset():
        optimizer.state = collections.defaultdict(dict)

    one_loop(model, optimizer, between=reset)


@refused_with("2.tied is a view of 0.weight", "forward()")
def keeps_a_view():
    model, optimizer = adam()
    model[2].tied = model[0].weight.t()
    one_loop(model, optimizer)


@refused_with("part of the buffer queue", "job.collect")
def keeps_a_queue():
    model, optimizer = adam()
    model.register_buffer("queue", torch.randn(40, 3))

    def enqueue(module, inputs, keys):
        module.queue = torch.cat([keys.detach(), module.queue[: -len(keys)]])

    model.register_forward_hook(enqueue)
    one_loop(model, optimizer)


@refused_with("the inner loop changed keep['ema']", "after the inner loop")
def updates_what_is_kept_in_the_inner_loop():
    model, optimizer = adam()
    ema = swa_utils.AveragedModel(model)
    model.register_forward_hook(lambda *_: ema.update_parameters(model))
    two_loops(model, optimizer, lambda: None, keep={"ema": ema})


@refused_with("differ in keep['seen']", "job.collect", workers=2)
def lets_trainers_differ():
    model, optimizer = adam()
    seen = {}
    calls.meet(2)
    job = paceline.distribute(model, optimizer, keep={"seen": seen})
    for step in job.steps(data(), 16, steps=100_000):
        learn(job, model, step)
        optimizer.step()
        seen["process"] = os.getpid()


@refused_with("holds the gradient of 0.weight", "strategy: allreduce", servers=1)
def reads_a_gradient_on_servers():
    model, optimizer = adam()
    two_loops(model, optimizer, lambda: print(model[0].weight.grad.std()))


@refused_with("changed 0.weight itself", "strategy: ps", servers=1)
def clamps_weights_on_servers():
    model, optimizer = adam()
    two_loops(model, optimizer, lambda: model[0].weight.data.clamp_(-0.1, 0.1))


@refused_with("makes optimizer, a SGD", "between two")
def makes_an_optimizer_in_the_loop():
    model, optimizer = adam()
    job = paceline.distribute(model, optimizer)
    for step in job.steps(data(), 16):
        learn(job, model, step)
        optimizer.step()
        if step.number == 2:
            optimizer = torch.optim.SGD(model.parameters())


def harmless(distribute):
    """Habits that look like some of those above."""
    model, optimizer = adam()
    model.register_buffer("mask", torch.zeros(8, 8), persistent=False)
    job = distribute(model, optimizer)
    total, scratch, mask = 0.0, torch.zeros(16, 6), torch.arange(96).view(16, 6) % 2
    for _ in range(2):
        for x, y in job.batches(data(), 16):
            model.mask[: job.step % 8] = 1
            scratch.copy_(model[0].weight.detach())
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            total += loss.item()
            model[0].weight.grad *= mask
            model[2].weight.grad = model[2].weight.grad / 2 + 0.01 * model[2].weight.detach()
            print(total, nn.utils.get_total_norm([p.grad for p in model.parameters()]))
            optimizer.step()
            optimizer.zero_grad()
    return model


def has_harmless_habits():
    harmless(paceline.distribute)


@refused_with("from the iterator extra", "extra[job.step % len(extra)]")
def draws_from_a_second_loader():
    extra = itertools.cycle(torch.utils.data.DataLoader(data(), 4))
    one_loop(*adam(), lambda: next(extra))


@refused_with("from the iterator rates", "step.number")
def draws_from_a_generator():
    rates = (0.1 / n for n in itertools.count(1))
    model, optimizer = adam()
    two_loops(model, optimizer, lambda: optimizer.param_groups[0].update(lr=next(rates)))


@refused_with("inside zip()", "steps=N")
def zips_the_steps():
    model, optimizer = adam()
    job = paceline.distribute(model, optimizer)
    for _, step in zip(range(5), job.steps(data(), 16), strict=False):
        learn(job, model, step)


@refused_with("given to two optimizers", "job.steps()")
def has_two_optimizers_in_one_loop():
    model, optimizer = adam()
    job = paceline.distribute(model, [optimizer, torch.optim.SGD(model.parameters(), lr=0.1)])
    next(iter(job.batches(data(), 16)))


@refused_with("depends on warmed", "job.step")
def warms_up_by_a_count():
    model, optimizer = adam()
    job, warmed = paceline.distribute(model, optimizer), 0
    for x, y in job.batches(data(), 16):
        warmed += len(x)
        with torch.enable_grad():
            loss = F.cross_entropy(model(x), y, label_smoothing=1 / (1 + warmed))
        loss.backward()
        optimizer.step()


@refused_with("a `return` that skips other code", "if done:")
def returns_from_one_of_many_loops():
    model, optimizer = adam()
    job = paceline.distribute(model, optimizer)
    while True:
        for step in job.steps(data(), 16):
            learn(job, model, step)
            if step.number == 1000:
                return


@refused_with("has more loops to come", "steps=N")
def breaks_out_of_a_cycle():
    model, optimizer = adam()
    job = paceline.distribute(model, optimizer)

    def cycle():
        while True:
            yield from job.steps(data(), 16)

    for step in cycle():
        learn(job, model, step)
        if step.number == 1000:
            break
