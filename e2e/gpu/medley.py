"""A little of all that a program may have on its device, and plain PyTorch doing the same."""

import copy
import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import TensorDataset

import paceline
from e2e.gpu import places, pretend
from e2e.python.calls import meet
from e2e.python.comparing import first_rows
from e2e.python.programs import third_party
from e2e.python.programs.stateful import pause
from paceline._core import randomness
from paceline._core.loop import Batching, Loop
from paceline._torch.one_loop import OneLoop

SEED, MICRO_BATCHES, LOOPS, OVERFLOWS_AT = 3, 3, (7, 5), 4
# Four steps an epoch. The last has two micro-batches of three.
BATCHING = Batching(data_size=41, batch_size=12, shuffle=True, drop_last=False)
ROWS, WIDTH, EPS, MAX_NORM, MAX_VALUE = 12, 4, 1e-4, 1.5, 0.4
KEYS = (torch.arange(ROWS) << 40) - 1


class PlainKeyed(nn.Embedding):
    def __init__(self, seed):
        first = first_rows("keyed.weight", KEYS, WIDTH, 1.0, seed)
        first[0] = 0
        super().__init__(ROWS, WIDTH, padding_idx=0, sparse=True, _weight=first)

    def forward(self, keys):
        return super().forward((keys + 1) >> 40)


class Net(nn.Module):
    def __init__(self, device, plain_seed):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, WIDTH, 2, bias=False), nn.BatchNorm2d(WIDTH)
        self.rnn = nn.RNN(WIDTH, WIDTH)
        self.first, self.tied = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.tied.weight = self.first.weight
        self.unused = nn.Parameter(torch.randn(3))
        self.frozen = nn.Parameter(torch.randn(WIDTH).half(), requires_grad=False)
        self.slow, self.noisy = (nn.Parameter(torch.randn(WIDTH)) for _ in range(2))
        self.table, self.lazy = (nn.Embedding(ROWS, WIDTH, sparse=True) for _ in range(2))
        self.bag = nn.EmbeddingBag(ROWS, WIDTH, sparse=True, padding_idx=1)
        far = nn.Embedding(ROWS, WIDTH, sparse=True)
        self.is_plain = plain_seed is not None
        self.keyed = (
            PlainKeyed(plain_seed) if self.is_plain else paceline.Embedding(WIDTH, padding_idx=-1)
        )
        self.to(device).conv.to(memory_format=torch.channels_last)
        self.far = far  # As if it were too large for the device.

    def forward(self, images, ids, state=None):
        """The ids come on the host."""
        device, near = images.device, ids.to(images.device)
        rows = self.table(near[:, 0]) + self.bag(near) + self.lazy(near[:, 2])
        rows = rows + self.keyed((near[:, 1] << 40) - 1) + self.far(ids[:, 0]).to(device)
        if self.is_plain or not self.training:
            rows = rows + self.far(ids[:, 1]).to(device) + self.table(near[:, 2])
        else:
            rows = rows + self.far(near[:, 1]) + self.table(ids[:, 2])
        hidden = self.norm(self.conv(images)).tanh().mean((2, 3)) + rows / 4
        self.rnn.flatten_parameters()
        hidden = self.rnn(hidden[None], rows[None])[0][0] + (0 if state is None else state)
        hidden = self.tied(F.dropout(self.first(hidden), 0.1, self.training) + self.frozen)
        return (hidden * self.slow + 2 * self.noisy).sum(1), hidden.detach().mean(0) / 2


class Medley:
    def __init__(self, device, own, plain_seed=None):
        torch.manual_seed(0)
        images, ids = torch.randn(BATCHING.data_size, 2, 3, 3), torch.randint(ROWS, (41, 3))
        self.dataset = TensorDataset(images, ids, images.sum((1, 2, 3)) / 4)
        self.device = device
        self.model = net = Net(device, plain_seed)

        # Two of them have both tables and dense parameters, in one group or in two.
        adagrad = optim.Adagrad([net.table.weight, net.conv.weight], lr=0.1, eps=EPS)
        sgd = optim.SGD([net.far.weight, net.bag.weight], lr=0.3)
        sgd.add_param_group({"params": net.norm.parameters(), "momentum": 0.8})
        dense = [*net.rnn.parameters(), *net.first.parameters(), net.tied.bias, net.unused]
        adam = optim.AdamW(dense, lr=0.02, eps=EPS, fused=device.type == "cuda" or None)
        slow = optim.SGD([net.slow], lr=0.1)
        lazy = (third_party.LazyAdam if own else optim.SparseAdam)([net.lazy.weight], 0.03, eps=EPS)
        self.optimizers = [
            *(adagrad, sgd, adam, lazy, optim.SparseAdam([net.keyed.weight], 0.03, eps=EPS)),
            third_party.Lookahead(slow) if own else slow,
            third_party.Polyak([net.noisy]) if own else optim.RMSprop([net.noisy], eps=EPS),
        ]
        self.scheduler = optim.lr_scheduler.ExponentialLR(adam, 0.9)

        # So that they have state to bring to the job.
        earlier = net.table(ids.to(device)).mean() + net.conv.weight.sum() + net.first.bias.sum()
        earlier.backward()
        adagrad.step()
        adam.step()
        net.zero_grad()

    def loss(self, batch, carry, step):
        images, ids, targets = batch
        images, targets = (each.to(self.device, non_blocking=True) for each in (images, targets))
        guesses, carry["state"] = self.model(images, ids, carry.get("state"))
        loss = F.mse_loss(guesses, targets)
        return loss * math.inf if step == OVERFLOWS_AT else loss

    def step(self, loss, how=lambda optimizer, *closure: optimizer.step(*closure)):
        for optimizer in self.optimizers:
            how(optimizer, *([lambda: loss] if isinstance(optimizer, third_party.Polyak) else []))

    @torch.no_grad()
    def evaluate(self):
        self.model.eval()
        loss = self.loss(self.dataset.tensors, {}, 0)
        self.model.train()
        return loss + self.model.table.weight.mean()

    def state(self):
        """With the keyed table's rows in order, and on the host."""
        keyed = {"keyed.weight": self.model.keyed(KEYS.to(self.device)).detach()}
        return {name: value.cpu() for name, value in (self.model.state_dict() | keyed).items()}


def plain(device, own, micro_batches=MICRO_BATCHES, seed=SEED):
    """Returns the last state, each counted step's loss and norm, and each loop's evaluation."""
    it = Medley(device, own, seed)
    order = Loop(BATCHING, seed, micro_batches, step=0, steps=sum(LOOPS))
    carries, steps, metrics = [{} for _ in range(micro_batches)], {}, {}
    for step in range(1, sum(LOOPS) + 1):
        previews = [
            preview for n in range(micro_batches) if (preview := order.micro_batch(step, n)).samples
        ]
        if step != OVERFLOWS_AT:
            steps[step] = _plain_step(it, step, previews, carries)
        it.scheduler.step()
        if step in (LOOPS[0], sum(LOOPS)):
            metrics[f"loop{len(metrics)}"] = it.evaluate().item()
    return it.state(), steps, metrics


def _plain_step(it, step, previews, carries):
    net, total = it.model, sum(len(preview.samples) for preview in previews)
    committed, merged, loss = copy.deepcopy(net.norm.state_dict()), {}, 0
    net.zero_grad()
    for preview, carry in zip(previews, carries, strict=False):
        for name, buffer in net.norm.named_buffers():
            buffer.copy_(committed[name])
        randomness.seed_all(preview.seed)
        share = len(preview.samples) / total
        part = share * it.loss(it.dataset[preview.samples], carry, step)
        part.backward()
        loss = loss + part.detach()
        for name in ("running_mean", "running_var"):
            merged[name] = merged.get(name, 0) + share * net.norm.get_buffer(name)
    for name, value in merged.items():
        net.norm.get_buffer(name).copy_(value)

    gradients = []
    for parameter in (each for each in net.parameters() if each.grad is not None):
        is_sparse = parameter.grad.is_sparse
        parameter.grad = parameter.grad.clone().coalesce() if is_sparse else parameter.grad
        gradients.append(parameter.grad.values() if is_sparse else parameter.grad)
    norm = math.hypot(*(gradient.norm().item() for gradient in gradients))
    for gradient in gradients:
        gradient.mul_(min(1, MAX_NORM / (norm + 1e-6))).clamp_(-MAX_VALUE, MAX_VALUE)
    it.step(loss)
    return loss.item(), norm


def train(place, own, trainers=1, pauses=(), loaders=0):
    device = places.settle(place)
    it = Medley(device, own)
    scaler = torch.amp.GradScaler(device.type, init_scale=64, growth_interval=3)
    meet(trainers)
    job = paceline.distribute(
        it.model,
        it.optimizers,
        scheduler=it.scheduler,
        scaler=scaler,
        clip_grad_norm=MAX_NORM,
        clip_grad_value=MAX_VALUE,
    )
    _note_reads_in_updates()
    options = {"shuffle": True, "num_workers": loaders, "pin_memory": device.type == "cuda"}
    metrics = {}
    for number, steps in enumerate(LOOPS):
        for batch in job.batches(it.dataset, BATCHING.batch_size, steps=steps, **options):
            pause(f"step-{job.step}", pauses)
            assert all(value.device == device for value in job.carry.values())
            assert batch[0].is_pinned() if device.type == "cuda" else batch[0].is_cpu
            loss = it.loss(batch, job.carry, job.step)
            reads = pretend.reads
            job.log(loss=loss)
            assert pretend.reads == reads
            scaler.scale(loss).backward()
            it.step(loss, scaler.step)
            scaler.update()
        result, on_host = job.once(lambda: (it.evaluate(), torch.ones(2)))
        assert (result.device, on_host.device.type) == (device, "cpu")
        metrics[f"loop{number}"] = result
    job.log(**metrics)
    if job.is_chief:
        torch.save((it.state(), {k: v.item() for k, v in metrics.items()}), "state.pt")


def _note_reads_in_updates():
    """Leaves a file for each number of values that the host has waited for in an update."""
    run = OneLoop._run_own_optimizers

    def counted(job, task):
        before, outcome = pretend.reads, run(job, task)
        if task.absent:
            Path(f"reads-{pretend.reads - before}").touch()
        return outcome

    OneLoop._run_own_optimizers = counted
