"""The examples' training as plain loops, which take only models and data from the examples."""

import collections
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.data import default_collate

from e2e import reference
from e2e.python.comparing import first_rows
from examples import cnn, encoder_decoder, language_model, recommender, resnet, word_model

BODY_STREAM, SAMPLE_STREAM = 2, 3


class Piece(NamedTuple):
    number: int
    epoch: int
    seed: int
    samples: list[int]
    sample_seeds: list[int]


@dataclass(frozen=True)
class Plan:
    batch_size: int
    micro_batches: int
    seed: int = 0
    steps: int = 50

    def batches(self, size, shuffle):
        """Each step's micro-batches. A short batch is cut where a whole one is."""
        assert size % self.batch_size, "an epoch's last batch must be short"
        per_epoch = math.ceil(size / self.batch_size)
        assert per_epoch < self.steps, "the steps must go past that batch"
        cuts = np.array_split(np.arange(self.batch_size), self.micro_batches)
        for step in range(1, self.steps + 1):
            epoch, batch = divmod(step - 1, per_epoch)
            order = reference.epoch_order(size, self.seed, epoch) if shuffle else range(size)
            places = [(batch * self.batch_size + cut).tolist() for cut in cuts]
            places = [[place for place in some if place < size] for some in places]
            yield [
                Piece(
                    number,
                    epoch,
                    reference.draw(self.seed, BODY_STREAM, step, number),
                    [order[place] for place in some],
                    [reference.draw(self.seed, SAMPLE_STREAM, epoch, place) for place in some],
                )
                for number, some in enumerate(places)
                if some
            ]


def shares(pieces):
    total = sum(len(piece.samples) for piece in pieces)
    return [len(piece.samples) / total for piece in pieces]


def merge(values, shares):
    """One buffer, from what each micro-batch has made of it."""
    if not values[0].is_floating_point():
        return values[0]
    return sum(share * value.double() for share, value in zip(shares, values, strict=True))


def load(dataset, piece):
    samples = []
    for index, seed in zip(piece.samples, piece.sample_seeds, strict=True):
        torch.manual_seed(seed)
        samples.append(dataset[index])
    return default_collate(samples)


def train(model, optimizer, dataset, batches, loss_of, *, scheduler=None, clip=None):
    """Accumulates gradients over micro-batches. Returns the model, and each step's loss."""
    losses = []
    for pieces in batches:
        committed, left, losses_now = [buffer.clone() for buffer in model.buffers()], [], []
        for piece, share in zip(pieces, shares(pieces), strict=True):
            for buffer, value in zip(model.buffers(), committed, strict=True):
                buffer.copy_(value)
            batch = load(dataset, piece)
            torch.manual_seed(piece.seed)
            loss = share * loss_of(piece, *batch)
            loss.backward()
            losses_now.append(loss.item())
            left.append([buffer.clone() for buffer in model.buffers()])
        for buffer, *values in zip(model.buffers(), *left, strict=True):
            buffer.copy_(merge(values, shares(pieces)))
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        optimizer.zero_grad()
        if scheduler:
            scheduler.step()
        losses.append(sum(losses_now))
    return model, losses


def train_cnn(data, plan):
    dataset = cnn.load(data, "train")
    torch.manual_seed(plan.seed)
    model = cnn.make_model()
    return train(
        model,
        torch.optim.Adam(model.parameters(), lr=1e-3, eps=1e-4),
        dataset,
        plan.batches(len(dataset), shuffle=True),
        lambda _, images, labels: F.cross_entropy(model(images / 255), labels),
    )


def train_resnet(data, plan):
    dataset = resnet.Images(data, "train", augment=True)
    torch.manual_seed(plan.seed)
    model, peak = resnet.make_model(), 0.1 * plan.batch_size / 128
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True, weight_decay=5e-4)
    return train(
        model,
        optimizer,
        dataset,
        plan.batches(len(dataset), shuffle=True),
        lambda _, images, labels: F.cross_entropy(model(images), labels),
        scheduler=torch.optim.lr_scheduler.OneCycleLR(optimizer, peak, total_steps=plan.steps),
    )


def train_language_model(data, plan):
    dataset = language_model.load(data, plan.batch_size)
    torch.manual_seed(plan.seed)
    model = language_model.LanguageModel()
    states = collections.defaultdict(lambda: None)

    def loss_of(piece, tokens, targets):
        key = piece.epoch, piece.number
        logits, states[key] = model(tokens, states[key])
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())

    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, eps=1e-4)
    batches = plan.batches(len(dataset), shuffle=False)
    return train(model, optimizer, dataset, batches, loss_of, clip=0.25)


def train_encoder_decoder(data, plan):
    """Over whole batches, so that only the right token weights can match it."""
    pairs = encoder_decoder.load(data)
    torch.manual_seed(plan.seed)
    model = encoder_decoder.EncoderDecoder()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, eps=1e-4)
    losses = []
    for pieces in plan.batches(len(pairs), shuffle=True):
        samples = itertools.chain.from_iterable(piece.samples for piece in pieces)
        source, target = encoder_decoder.collate([pairs[sample] for sample in samples])
        real = target[:, 1:] != encoder_decoder.PAD
        loss = F.cross_entropy(model(source, target[:, :-1])[real], target[:, 1:][real])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return model, losses


def train_recommender(data, plan):
    """With a row for each id below 100 in place of the keyed tables."""
    dataset = recommender.load(data)
    torch.manual_seed(plan.seed)
    model = recommender.Recommender(dataset.tensors[-1].mean().item())
    for name in ("users", "movies"):
        rows = first_rows(f"{name}.weight", torch.arange(100), 16, 0.05, plan.seed)
        setattr(model, name, torch.nn.Embedding.from_pretrained(rows, freeze=False))
    return train(
        model,
        torch.optim.Adagrad(model.parameters(), lr=0.05, eps=1e-4),
        dataset,
        plan.batches(len(dataset), shuffle=True),
        lambda _, *batch: F.mse_loss(model(*batch[:3]), batch[3]),
    )


class Several(list):
    """Optimizers that act as one."""

    def step(self):
        for optimizer in self:
            optimizer.step()

    def zero_grad(self):
        for optimizer in self:
            optimizer.zero_grad()


def train_word_model(data, plan):
    dataset, _, counts = word_model.load(data)
    torch.manual_seed(plan.seed)
    model = word_model.WordModel(counts)
    optimizers = [
        torch.optim.SparseAdam([model.inputs.weight, model.outputs.weight], lr=3e-3, eps=1e-4),
        torch.optim.Adam(model.lstm.parameters(), lr=3e-3, eps=1e-4),
    ]
    batches = plan.batches(len(dataset), shuffle=True)
    return train(model, Several(optimizers), dataset, batches, lambda _, *batch: model(*batch))


def train_distilgpt2(data, plan, length):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    text = AutoTokenizer.from_pretrained(name).encode(data.read_text())
    dataset = [(some,) for some in torch.tensor(text).split(length) if len(some) == length]
    model = AutoModelForCausalLM.from_pretrained(name).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, eps=1e-4, fused=True)
    return train(
        model,
        optimizer,
        dataset,
        plan.batches(len(dataset), shuffle=True),
        lambda _, tokens: model(input_ids=tokens, labels=tokens).loss,
        scheduler=torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: 1 - done / plan.steps),
        clip=1.0,
    )


def train_keras_model(data, plan):
    """With Keras's own optimizer."""
    import keras
    import tensorflow as tf

    from examples import keras_model

    images, labels = keras_model.load(data, "train")
    keras.utils.set_random_seed(0)
    model = keras_model.make_model()
    optimizer = keras.optimizers.SGD(0.02, momentum=0.9)
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    weights, buffers = model.trainable_variables, model.non_trainable_variables
    losses = []
    for pieces in plan.batches(len(labels), shuffle=True):
        committed = [buffer.numpy() for buffer in buffers]
        loss, left = 0, []
        with tf.GradientTape() as tape:
            for piece, share in zip(pieces, shares(pieces), strict=True):
                for buffer, value in zip(buffers, committed, strict=True):
                    buffer.assign(value)
                logits = model(images[piece.samples], training=True)
                loss += share * cross_entropy(labels[piece.samples], logits)
                left.append([buffer.numpy() for buffer in buffers])
        optimizer.apply(tape.gradient(loss, weights), weights)
        for buffer, *values in zip(buffers, *left, strict=True):
            buffer.assign(np.average(values, axis=0, weights=shares(pieces)))
        losses.append(float(loss))
    return model, losses
