"""Scripts in the styles of recipes for text, with the habits of their authors."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

from e2e.python.programs.recipes import data, network, tick

WORDS, LENGTH = 12, 6


def sentences(size=90):
    """Inputs, and the next words, which are -1 after the sentence's end."""
    generator = torch.Generator().manual_seed(size)
    words = torch.randint(1, 3, (size, LENGTH + 1), generator=generator).cumsum(1) % WORDS
    lengths = torch.randint(1, LENGTH + 1, (size, 1), generator=generator)
    targets = words[:, 1:].masked_fill(torch.arange(LENGTH) >= lengths, -1)
    return TensorDataset(words[:, :-1], targets)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, 8), nn.Embedding(LENGTH, 8)
        self.norm, self.attention = nn.LayerNorm(8), nn.Linear(8, 24, bias=False)
        self.head = nn.Linear(8, WORDS, bias=False)
        self.words.weight = self.head.weight

    def forward(self, words, targets):
        x = self.words(words) + self.places(torch.arange(words.size(1)))
        q, k, v = self.attention(self.norm(x)).chunk(3, -1)
        logits = self.head(x + F.scaled_dot_product_attention(q, k, v, is_causal=True))
        return F.cross_entropy(logits.view(-1, WORDS), targets.reshape(-1), ignore_index=-1)


def small_gpt(distribute):
    """Tied weights and padding. The rate, the evaluation and the break precede the inner loop."""
    torch.manual_seed(0)
    model = Decoder()
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.02, betas=(0.9, 0.95))
    job = distribute(model, optimizer)

    @torch.no_grad()
    def estimate():
        model.eval()
        loss = model(*sentences(20).tensors)
        model.train()
        return loss

    iteration, best, running = 0, 1e9, -1.0
    for step in job.steps(sentences(), 16, steps=1000, accumulate=2):
        rate = 0.02 * min((iteration + 1) / 5, 0.55 + 0.45 * math.cos(math.pi * iteration / 26))
        for group in optimizer.param_groups:
            group["lr"] = rate
        if iteration % 4 == 0 and (validation := estimate()) < best:
            best = validation
            if iteration > 0 and job.is_chief:
                checkpoint = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save(checkpoint, "checkpoint.pt")
        if iteration == 25:
            break
        for x, y in step:
            loss = model(x, y)
            loss.backward()
            job.log(loss=loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        running = step.logged["loss"] if running < 0 else 0.9 * running + 0.1 * step.logged["loss"]
        iteration += 1
        tick(step)
    return model, [iteration, best, running]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Embedding(WORDS, 8)
        self.rnn = nn.LSTM(8, 8, batch_first=True)
        self.decoder = nn.Linear(8, WORDS)

    def forward(self, words):
        return self.decoder(self.rnn(self.encoder(words))[0]).flatten(0, 1).log_softmax(1)


def word_lstm(distribute):
    """SGD by hand, a rate that falls between epochs, and the best model pickled whole."""
    torch.manual_seed(0)
    model, criterion = Recurrent(), nn.NLLLoss(ignore_index=-1)
    job = distribute(model, torch.optim.SGD(model.parameters(), lr=0))
    rate, best, losses = 4.0, None, []

    def evaluate():
        model.eval()
        x, y = sentences(20).tensors
        with torch.no_grad():
            return criterion(model(x), y.flatten()).item()

    def train():
        model.train()
        total = 0.0
        for step in job.steps(sentences(), 16):
            model.zero_grad()
            for x, y in step:
                loss = criterion(model(x), y.flatten())
                loss.backward()
                job.log(loss=loss.item())
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            for p in model.parameters():
                p.data.add_(p.grad, alpha=-rate)
            total += step.logged["loss"]
            tick(step)
        return total

    for _ in range(5):
        train()
        losses.append(evaluate())
        if not best or losses[-1] < best - 0.3:
            if job.is_chief:
                torch.save(model, "model.pt")
            best = losses[-1]
        else:
            rate /= 4
    return model, [rate, best, losses]


class Attacker:
    def __init__(self, model):
        self.model, self.backup = model, {}

    def attack(self):
        for name, parameter in self.model.named_parameters():
            if "encoder" in name:
                self.backup[name] = parameter.data.clone()
                norm = torch.norm(parameter.grad)
                if norm != 0 and not torch.isnan(norm):
                    parameter.data.add_(0.5 * parameter.grad / norm)

    def restore(self):
        for name, parameter in self.model.named_parameters():
            if name in self.backup:
                parameter.data = self.backup[name]
        self.backup = {}


def adversarial_embeddings(distribute):
    """A second pass at perturbed embeddings adds to the first one's gradient."""
    torch.manual_seed(0)
    model = Recurrent()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(n / 4, (28 - n) / 24))
    attacker = Attacker(model)
    job = distribute(model, optimizer)
    for _ in range(4):
        for step in job.steps(sentences(), 16):
            for x, y in step:
                F.nll_loss(model(x), y.flatten(), ignore_index=-1).backward()
            attacker.attack()
            for x, y in step:
                F.nll_loss(model(x), y.flatten(), ignore_index=-1).backward()
            attacker.restore()
            optimizer.step()
            schedule.step()
            model.zero_grad()
            tick(step)
    return model, [schedule.get_last_lr()]


class Adapted(nn.Module):
    """Merges its adapter into the frozen weight for evaluation, and takes it out again."""

    def __init__(self, base):
        super().__init__()
        self.base, self.merged = base.requires_grad_(False), False
        self.down = nn.Parameter(torch.randn(2, base.in_features) / 3)
        self.up = nn.Parameter(torch.zeros(base.out_features, 2))

    def train(self, mode=True):
        if self.merged == mode:
            self.base.weight.data += (-1 if mode else 1) * (self.up @ self.down).detach()
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return self.base(x) if self.merged else self.base(x) + x @ self.down.T @ self.up.T


def adapters(distribute):
    """Low-rank adapters on a frozen base, which are merged after each epoch and at the end."""
    model = network()
    model[0], model[2] = Adapted(model[0]), Adapted(model[2])
    optimizer = torch.optim.AdamW(filter(lambda p: p.requires_grad, model.parameters()), lr=0.03)
    job = distribute(model, optimizer)
    losses = []

    @torch.no_grad()
    def measure(batch):
        return F.cross_entropy(model(batch[0]), batch[1]).item()

    for _ in range(4):
        model.train()
        for step in job.steps(data(), 16):
            for x, y in step:
                F.cross_entropy(model(x), y, label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
            tick(step)
        model.eval()
        losses.append(sum(job.evaluate(data(30), measure, batch_size=10)))
    return model, [losses]
