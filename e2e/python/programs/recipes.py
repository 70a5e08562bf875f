"""Everyday scripts. Each takes a `distribute`, and returns its model and whatever else it has made.

They draw no random numbers as they train, so plain PyTorch must give the same results.
"""

import collections
import copy
import os
import signal
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler, swa_utils
from torch.utils.data import TensorDataset, WeightedRandomSampler

import paceline
from e2e.python import calls
from e2e.python.programs import plain

_plan = {"kill": (), "pause": 0.0, "device": "cpu"}


def data(size=90):
    """The last batch of 16 has too few samples for four micro-batches."""
    generator = torch.Generator().manual_seed(5)
    x = torch.randn(size, 6, generator=generator)
    return TensorDataset(x, (x[:, 0] * x[:, 1] > 0).long() + (x[:, 2] > 1))


def network(*widths):
    torch.manual_seed(0)
    first, hidden, last = widths or (6, 16, 3)
    layers = nn.Linear(first, hidden), nn.Tanh(), nn.Linear(hidden, last)
    return nn.Sequential(*layers).to(_plan["device"])


def learn(job, model, step):
    for x, y in step:
        loss = F.cross_entropy(model(x.to(_plan["device"])), y.to(_plan["device"]))
        loss.backward()
        job.log(loss=loss)


def tick(step):
    """Where a test's faults strike. Each trainer dies once at each of the planned steps."""
    time.sleep(_plan["pause"])
    for number, trainers in _plan["kill"]:
        if step.number == number and any(
            calls.is_first(f"died-{number}-{n}") for n in range(trainers)
        ):
            os.kill(os.getpid(), signal.SIGKILL)


def die_once(name):
    if calls.is_first(f"died-{name}"):
        os.kill(os.getpid(), signal.SIGKILL)


def count_right(job, model):
    @torch.no_grad()
    def right(batch):
        x, y = (each.to(_plan["device"]) for each in batch)
        return (model(x).argmax(1) == y).sum().item()

    return sum(job.evaluate(data(), right, batch_size=7))


def classifier(distribute):
    """An average, a warm-up by a counter that is not kept, the best weights, and a break."""
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    schedule = lr_scheduler.CosineAnnealingLR(optimizer, 40)
    ema = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.8))
    best = {"right": -1}
    job = distribute(model, optimizer, keep={"ema": ema, "schedule": schedule, "best": best})
    seen, history = 0, []
    for step in job.steps(data(), 16, epochs=8):
        seen += 1  # noqa: SIM113
        optimizer.param_groups[0]["weight_decay"] = 0.1 * min(1, seen / 20)
        learn(job, model, step)
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        ema.update_parameters(model)
        history.append([step.logged["loss"], norm.item()])
        if (
            step.number % 6 == 0
            and step.number < 30
            and (right := count_right(job, ema)) > best["right"]
        ):
            best.update(right=right, weights=copy.deepcopy(ema.module.state_dict()))
        tick(step)
        if step.epoch == 6:
            break
    last = copy.deepcopy(model.state_dict())
    model.load_state_dict(best["weights"])
    state = optimizer.state_dict()["state"]
    return model, [last, ema.state_dict(), state, torch.tensor(history), job.step]


def gan(distribute, clamps=True):
    """Two optimizers, and a second pass in every other step."""
    both = nn.ModuleDict({"critic": network(6, 16, 1), "generator": network(3, 16, 6)})
    critic, generator = both.values()
    for_critic = torch.optim.RMSprop(critic.parameters(), lr=0.002)
    for_generator = torch.optim.Adam(generator.parameters(), lr=0.01, betas=(0.5, 0.9))
    job = distribute(both, [for_critic, for_generator])
    samples = data().tensors[0].to(_plan["device"])
    for step in job.steps(TensorDataset(samples, samples.flip(0)[:, :3]), 16, epochs=5):
        for real, noise in step:
            for_critic.zero_grad()
            fake = generator(noise).detach()
            (F.softplus(critic(fake)).mean() + F.softplus(-critic(real)).mean()).backward()
        for_critic.step()
        for parameter in critic.parameters() if clamps else ():
            parameter.data.clamp_(-0.3, 0.3)
        tick(step)
        if step.number % 2 == 0:
            for _, noise in step:
                F.softplus(-critic(generator(noise))).mean().backward()
            for_generator.step()
            for_generator.zero_grad()
    return both, [job.step]


def phases(distribute):
    """Loops that thaw a layer, reset Adam, average between them, and stop by patience."""
    model = network()
    model[0].requires_grad_(False)
    optimizer = torch.optim.Adam(model[2].parameters(), lr=0.03)
    plateau = lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0, factor=0.7)
    average = swa_utils.AveragedModel(model)
    job = distribute(model, optimizer)
    steps = 0
    while steps < 24:
        for step in job.steps(data(), 16):
            learn(job, model, step)
            for parameter in optimizer.param_groups[0]["params"]:
                parameter.grad.clamp_(-0.02, 0.02)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
            if step.number == 8:
                optimizer.add_param_group({"params": model[0].requires_grad_().parameters()})
            steps += 1
            tick(step)
        plateau.step(count_right(job, model))
        average.update_parameters(model)
        if steps == 12:
            optimizer.state.clear()
        if job.is_chief:
            torch.save(model.state_dict(), f"after-{steps}.pt")
    return model, [average.state_dict(), steps]


def sharpness_aware(distribute):
    """A second pass at other weights, an optimizer of PyTorch's own, and pieces."""
    model = network()
    optimizer = torch.optim.NAdam(model.parameters(), lr=0.02)
    job = distribute(model, optimizer)
    for step in job.steps(data(), 16, epochs=4, accumulate=3):
        learn(job, model, step)
        first = [parameter.grad for parameter in model.parameters()]
        optimizer.zero_grad()
        scale = 0.05 / nn.utils.get_total_norm(first)
        with torch.no_grad():
            torch._foreach_add_(list(model.parameters()), [scale * each for each in first])
        tick(step)
        learn(job, model, step)
        with torch.no_grad():
            torch._foreach_sub_(list(model.parameters()), [scale * each for each in first])
        optimizer.step()
        optimizer.zero_grad()
    return model, []


def contrastive(distribute):
    """A teacher, a queue of keys, a centre that is not kept, and a step in every third batch."""
    student = network()
    student.register_buffer("queue", torch.zeros(40, 3, device=_plan["device"]))
    teacher = copy.deepcopy(student).requires_grad_(False)
    optimizer = torch.optim.SGD(student.parameters(), lr=0.1, momentum=0.9, nesterov=True)
    job = distribute(student, optimizer)
    centre = torch.zeros(3, device=_plan["device"])
    for step in job.steps(data(), 16, epochs=4):
        for x, _ in step:
            keys, queries = teacher(-x.to(centre.device)) - centre, student(x.to(centre.device))
            logits = torch.cat(
                [(queries * keys).sum(1, keepdim=True), queries @ student.queue.T], 1
            )
            (-logits.log_softmax(1)[:, 0]).mean().backward()
            job.collect(keys=keys)
        if step.number % 3 == 0:
            optimizer.step()
            optimizer.zero_grad()
        keys = step.collected["keys"]
        centre = 0.9 * centre + 0.1 * keys.mean(0)
        student.queue = torch.cat([keys, student.queue[: -len(keys)]])
        for old, new in zip(teacher.parameters(), student.parameters(), strict=True):
            old.data.lerp_(new.data, 0.1)
        tick(step)
    return student, [teacher.state_dict(), centre]


def scaled(distribute):
    """A gradient scaler that overflows at first, and a loop that ends before its inner loop."""
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scaler = torch.amp.GradScaler(_plan["device"], init_scale=2.0**20, growth_interval=5)
    job = distribute(model, optimizer, keep={"scaler": scaler})
    for step in job.steps(data(), 16, epochs=5):
        if step.number == 23:
            break
        for x, y in step:
            loss = F.cross_entropy(model(x), y)
            scaler.scale(loss * (torch.inf if scaler.get_scale() > 2**18 else 1)).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        tick(step)
    return model, [scaler.get_scale()]


def recommender(distribute):
    """A table beside a dense head, clipped together, at a rate that follows the loss."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(30, 6, sparse=True), network())
    dense = torch.optim.AdamW(model[1].parameters(), lr=0.02)
    sparse = torch.optim.SGD(model[0].parameters(), lr=1)
    job = distribute(model, [dense, sparse])
    ids = torch.arange(90) * 7 % 30
    for step in job.steps(TensorDataset(ids, ids % 3), 16, epochs=4):
        learn(job, model, step)
        if distribute is plain.distribute:  # PyTorch cannot clip a sparse gradient.
            model[0].weight.grad = model[0].weight.grad.to_dense()
        nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        sparse.param_groups[0]["lr"] = step.logged["loss"]
        for optimizer in (dense, sparse):
            optimizer.step()
            optimizer.zero_grad()
        tick(step)
    return model, [count_right_ids(model, ids)]


def count_right_ids(model, ids):
    return (model(ids).argmax(1) == ids % 3).sum().item()


class Buckets:
    """Batches of samples with one label, of many sizes, and another number of them each epoch."""

    def __init__(self, labels):
        self._labels, self._generator = labels, torch.Generator().manual_seed(1)

    def __iter__(self):
        size = int(torch.randint(9, 20, (), generator=self._generator))
        buckets = collections.defaultdict(list)
        for index in torch.randperm(len(self._labels), generator=self._generator).tolist():
            buckets[label := int(self._labels[index])].append(index)
            if len(buckets[label]) == size:
                yield buckets.pop(label)
        yield from ([bucket[0]] for bucket in buckets.values())


def sampled(distribute, two_loops=True, keep=None):
    model, dataset = network(), data()
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1, initial_accumulator_value=0.1)
    job = distribute(model, optimizer, keep=keep)
    labels = dataset.tensors[1]
    weights = 1 / labels.bincount()[labels]
    weighted = WeightedRandomSampler(weights, 70, generator=torch.Generator().manual_seed(2))
    for options in ({"batch_size": 16, "sampler": weighted}, {"batch_sampler": Buckets(labels)}):
        for step in (job.steps if two_loops else job.batches)(dataset, epochs=3, **options):
            learn(job, model, step if two_loops else [step])
            optimizer.step()
            optimizer.zero_grad()
            tick(plain.Step(job.step, 0, None))
    return model, [optimizer.state_dict()["state"], job.step]


def in_plain_pytorch(name, **options):
    model, made = globals()[name](plain.distribute, **options)
    return model.state_dict(), made


def train(name, trainers=1, kill=(), pause=0.0, place=None, **options):
    """Each trainer that gets to the end leaves what it has made in a file."""
    if place:
        from e2e.gpu import places

        _plan["device"] = places.settle(place)
    _plan.update(kill=kill, pause=pause)
    calls.meet(trainers)
    model, made = globals()[name](paceline.distribute, **options)
    torch.save(made, draft := f"draft-{os.getpid()}")
    Path(draft).rename(f"made-{os.getpid()}")
    return model
