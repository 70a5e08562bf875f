"""Every kind of table and optimizer in one job, and plain PyTorch over its whole batches."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader

import paceline
from e2e.python.calls import meet
from e2e.python.comparing import first_rows
from e2e.python.programs import third_party
from e2e.python.programs.stateful import pause

# Ten steps an epoch. The last has two micro-batches of four.
SAMPLES, BATCH_SIZE, MICRO_BATCHES, STEPS = 150, 16, 4, 50
WIDTH, ROWS, EPS, MAX_NORM = 4, 40, 1e-4, 1.4
OVERFLOWS_AT = 17

# The ids of the keyed tables. Some differ only in their high bits.
KEYS = torch.tensor([0, -1, 2**63 - 1, -(2**63), *(7 + (n << 32) for n in range(ROWS - 4))])
KEYED = {
    "keyed_sgd": {"std": 0.5, "evict_after": 2},
    "keyed_adagrad": {"std": 0.3, "admit_after": 3, "evict_after": 4},
    "keyed_adam": {"std": 1.0, "admit_after": 2, "padding_idx": -1},
}


class PlainKeyed(nn.Embedding):
    """What paceline.Embedding promises, over a row for each of KEYS."""

    def __init__(self, name, seed):
        self.options = KEYED[name]
        first = first_rows(f"{name}.weight", KEYS, WIDTH, self.options["std"], seed)
        padding = KEYS.tolist().index(-1) if "padding_idx" in self.options else None
        if padding is not None:
            first[padding] = 0
        super().__init__(ROWS, WIDTH, padding, sparse=True, _weight=first.clone())
        self.first, self.evicted = first, 0
        self.counts, self.last = torch.zeros(ROWS), torch.zeros(ROWS)

    def forward(self, keys):
        return super().forward((keys.long()[..., None] == KEYS).int().argmax(-1))

    def has_row(self):
        return self.counts >= self.options.get("admit_after", 1)

    def admit(self, step):
        gradient = self.weight.grad.coalesce()
        (ids,) = gradient.indices()
        self.counts[ids] += 1
        self.last[ids] = step
        kept = self.has_row()[ids]
        self.weight.grad = torch.sparse_coo_tensor(
            ids[kept][None], gradient.values()[kept], gradient.shape, check_invariants=True
        )

    def evict(self, step, optimizer):
        old = step - self.last >= self.options.get("evict_after", STEPS + 1)
        self.evicted += int((old & self.has_row()).sum())
        self.counts[old] = 0
        self.weight.data[old] = self.first[old]
        if isinstance(optimizer, optim.Adagrad):
            optimizer.state[self.weight]["sum"][old] = 0.1


def table(rows=ROWS, **options):
    return nn.Embedding(rows, WIDTH, sparse=True, **options)


def bag(mode, **options):
    return nn.EmbeddingBag(ROWS, WIDTH, mode=mode, sparse=True, **options)


class Doubled(nn.Embedding):
    def forward(self, ids):
        return 2 * F.embedding(ids, self.weight, sparse=True)


class Net(nn.Module):
    def __init__(self, own, plain_seed):
        super().__init__()
        self.padded, self.large = table(padding_idx=-ROWS), table(50_000)
        self.twice, self.again = table(), Doubled(ROWS, WIDTH, sparse=True)
        self.again.weight = self.twice.weight
        self.rare, self.often_empty, self.never = table(), table(), table()
        self.sums, self.squares = bag("sum", padding_idx=1), bag("mean", padding_idx=0)
        self.means = bag("mean", include_last_offset=True)
        self.heavy, self.tied, self.fixed, self.lazy = table(), table(), table(), table()
        self.scores = nn.Linear(WIDTH, ROWS, bias=False)
        self.scores.weight = self.tied.weight
        self.head = nn.Linear(WIDTH, 1)
        self.own = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(5 if own else 0))
        self.bowl = nn.Parameter(torch.randn(3))
        for name, options in KEYED.items():
            is_plain = plain_seed is not None
            module = (
                PlainKeyed(name, plain_seed) if is_plain else paceline.Embedding(WIDTH, **options)
            )
            self.add_module(name, module)

    def forward(self, fields, items, sizes):
        a, b, c = fields.unbind(1)
        ends = F.pad(sizes.cumsum(0), (1, 0))
        uncommon = a == ROWS - 1  # In some micro-batches of some steps.
        places = uncommon.nonzero()[:, 0]
        hidden = self.padded(fields).sum(1) + self.large(b * 1249) + self.twice(a) + self.again(b)
        hidden = hidden.index_add(0, places, self.often_empty(b[uncommon]))
        if uncommon.any():
            hidden = hidden.index_add(0, places, self.rare(c[uncommon]))
        hidden = hidden + self.sums(items, ends[:-1], per_sample_weights=(items + 1) / ROWS)
        hidden = hidden + self.means(items.int(), ends.int())
        hidden = hidden + self.squares(fields) + self.heavy(c.int()) + self.tied(a) + self.fixed(b)
        hidden = hidden + self.lazy(a) + 0 * self.lazy(c)
        hidden = hidden + self.keyed_sgd(KEYS[a].view(torch.uint64))
        hidden = hidden + self.keyed_adagrad(KEYS[b]) - self.keyed_adagrad(KEYS[c])
        hidden = (hidden + self.keyed_adam(KEYS[fields]).mean(1)) / 4
        for layer in self.own:
            hidden = hidden + layer(hidden).tanh() / 2
        error = self.head(hidden)[:, 0] - (a % 3 - b % 2)
        bowl = (self.bowl.square() * torch.tensor([0.1, 0.2, 0.3])).sum()
        return error.square().mean() + F.cross_entropy(self.scores(hidden), c) / 4 + bowl


def collate(samples):
    fields, items = zip(*samples, strict=True)
    sizes = torch.tensor([len(some) for some in items])
    return {"fields": torch.stack(fields), "items": torch.cat(items), "sizes": sizes}


def weights(*modules):
    return [module.weight for module in modules]


class Shop:
    def __init__(self, own, plain_seed=None):
        torch.manual_seed(7)
        fields = (ROWS * torch.rand(SAMPLES, 3) ** 2).long()  # The low ids repeat.
        fields[::23, 0] = ROWS - 1
        sizes = torch.randint(4, (SAMPLES,))
        sizes[4:8] = 0  # A micro-batch whose bags are all empty.
        items = [(ROWS * torch.rand(size) ** 3).long() for size in sizes.tolist()]
        self.dataset = list(zip(fields, items, strict=True))
        self.model = net = Net(own, plain_seed)

        self.sgd = optim.SGD(weights(net.padded, net.keyed_sgd), lr=0.5)
        self.sgd.add_param_group({"params": net.heavy.weight, "momentum": 0.8})
        self.adagrad = optim.Adagrad(
            [*weights(net.large, net.often_empty, net.sums, net.keyed_adagrad), net.head.bias],
            lr=0.2,
            lr_decay=0.05,
            initial_accumulator_value=0.1,
            eps=EPS,
        )
        sparse = weights(net.twice, net.rare, net.never, net.means, net.squares, net.keyed_adam)
        self.adam = optim.SparseAdam(sparse, lr=0.03, eps=EPS)
        dense = optim.AdamW(weights(net.tied, net.head), lr=0.01, eps=EPS)
        lazy = (third_party.LazyAdam if own else optim.SparseAdam)([net.lazy.weight], 0.03, eps=EPS)
        self.optimizers = [self.sgd, self.adagrad, self.adam, dense, lazy]
        self.schedulers = [optim.lr_scheduler.ExponentialLR(self.sgd, 0.98)]
        self.with_closures, self.periods = [], {}
        if own:
            self._add_own_optimizers()
        self._step_before_the_job()

    def _add_own_optimizers(self):
        layers = [list(layer.parameters()) for layer in self.model.own]
        nadam = optim.NAdam(layers[0], eps=EPS)
        self.schedulers.append(optim.lr_scheduler.OneCycleLR(nadam, 0.02, total_steps=STEPS))
        adamax = optim.Adamax([{"params": p} for p in layers[1]], 0.01, eps=EPS)
        lbfgs = optim.LBFGS([self.model.bowl], lr=0.3, max_iter=1, history_size=3)
        self.with_closures = [third_party.Polyak(layers[2]), lbfgs]
        # Each step of LBFGS over clipped gradients amplifies rounding, so it takes few.
        self.periods = {adamax: 3, lbfgs: 9}
        self.optimizers += [
            *(nadam, adamax, *self.with_closures),
            third_party.Lookahead(optim.Adam(layers[3], 0.01, eps=EPS)),
            third_party.clamped(optim.SGD(layers[4], 0.1, momentum=0.5), 0.3),
        ]

    def _step_before_the_job(self):
        net = self.model
        ids = torch.arange(9)
        (net.large(ids * 1249) + net.twice(ids) + net.lazy(ids)).square().mean().backward()
        for optimizer in self.optimizers[1:5]:
            optimizer.step()
        net.zero_grad()

    def backward(self, step, batch):
        loss = self.model(**batch)
        overflows = step == OVERFLOWS_AT and (batch["fields"] == self.dataset[96][0]).all(1).any()
        (loss * torch.inf if overflows else loss).backward()
        for optimizer, period in self.periods.items():
            if step % period:
                optimizer.zero_grad()  # Or plain PyTorch would count it in the norm.
        return loss.detach()

    def step(self, step, loss):
        for optimizer in self.optimizers:
            if step % self.periods.get(optimizer, 1) == 0:
                optimizer.step(*([lambda: loss] if optimizer in self.with_closures else []))

    @torch.no_grad()
    def evaluate(self):
        return self.model(**collate(self.dataset)).item()


def plain(own, seed):
    """Returns the shop, each step's gradient norm, and the loss half way and at the end."""
    shop, norms, losses = Shop(own, plain_seed=seed), [], []
    net = shop.model
    keyed = {net.keyed_sgd: shop.sgd, net.keyed_adagrad: shop.adagrad, net.keyed_adam: shop.adam}
    trained = [p for each in shop.optimizers for g in each.param_groups for p in g["params"]]
    batches = itertools.cycle(DataLoader(shop.dataset, BATCH_SIZE, collate_fn=collate))
    for step in range(1, STEPS + 1):
        net.zero_grad()
        loss = shop.backward(step, next(batches))
        for parameter in trained:
            if parameter.grad is not None:  # Sparse ones may share their values.
                parameter.grad = parameter.grad.clone()
        gradients = [p.grad for p in trained if p.grad is not None]
        norms.append(torch.cat([g.to_dense().flatten() for g in gradients]).norm().item())
        if np.isfinite(norms[-1]):
            for gradient in gradients:
                gradient.mul_(min(1, MAX_NORM / (norms[-1] + 1e-6)))
            for module in keyed:
                module.admit(step)
            shop.step(step, loss)
        for module, optimizer in keyed.items():
            module.evict(step, optimizer)
        for scheduler in shop.schedulers:
            scheduler.step()
        if step % (STEPS // 2) == 0:
            losses.append(shop.evaluate())
    return shop, norms, losses


def train(own, trainers=1, pauses=()):
    shop = Shop(own)
    meet(trainers)
    job = paceline.distribute(
        shop.model, shop.optimizers, scheduler=shop.schedulers, clip_grad_norm=MAX_NORM
    )
    losses = []
    for _ in range(2):
        for batch in job.batches(shop.dataset, BATCH_SIZE, steps=STEPS // 2, collate_fn=collate):
            pause(f"step-{job.step}", pauses)
            shop.step(job.step, shop.backward(job.step, batch))
        losses.append(job.once(shop.evaluate))
    job.log(halfWay=losses[0], atTheEnd=losses[1], afterwards=shop.evaluate())
    if job.is_chief:
        torch.save(shop.model.state_dict(), "state.pt")
    return shop, losses
