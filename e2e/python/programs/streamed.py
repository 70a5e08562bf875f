"""Programs that train on streams of numbered samples, and note what they read and use."""

import json
import os
import random
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils.data import IterableDataset

import paceline
from e2e.python import calls
from e2e.python.programs import recipes


def write_shards(folder, sizes):
    """Returns the number of samples."""
    (folder / "data").mkdir()
    first = 0
    for number, size in enumerate(sizes):
        lines = (json.dumps({"id": id}) + "\n" for id in range(first, first + size))
        (folder / f"data/part-{number:03}.jsonl").write_text("".join(lines))
        first += size
    return first


def files(folder="."):
    return sorted(Path(folder, "data").iterdir())


def read(path):
    """Each opening counts as a reading of the whole file."""
    with open(Path(path).parent.parent / "opened", "a") as opened:
        opened.write(f"{os.path.getsize(path)}\n")
    with open(path) as lines:
        for line in lines:
            yield json.loads(line) | {"noise": random.random()}


def share_read(folder):
    read = sum(map(int, (folder / "opened").read_text().split()))
    return read / sum(path.stat().st_size for path in files(folder))


class Reshuffled(IterableDataset):
    """It has no length, counts its epochs, and shuffles each by a generator of its own."""

    def __init__(self, size):
        self.size, self.epochs, self.generator = size, 0, random.Random(1)

    def __iter__(self):
        self.epochs += 1
        for id in self.generator.sample(range(self.size), self.size):
            yield {"id": id, "noise": 1 / self.epochs}


class Unseeded(IterableDataset):
    def __iter__(self):
        return read_unseeded(None)


def read_unseeded(_):
    for id in random.Random().sample(range(1000), 1000):
        yield {"id": id, "noise": 0.0}


def read_generated(paths):
    for path in paths:
        yield from read(path)


def hugging_face():
    import datasets

    paths = {"paths": list(map(str, files()))}
    stream = datasets.IterableDataset.from_generator(read_generated, gen_kwargs=paths)
    return stream.map(lambda batch: batch, batched=True).shuffle(seed=3)


DATASETS = {
    "shards": lambda: paceline.Shards(files(), read),
    "hugging face": hugging_face,
    "plain": lambda: Reshuffled(150),
    "unseeded": Unseeded,
    "unseeded shards": lambda: paceline.Shards(range(4), read_unseeded),
}


def collate(samples):
    """It changes the samples, as many do."""
    ids = torch.tensor([sample.pop("id") for sample in samples])
    return ids, torch.tensor([sample["noise"] for sample in samples])


def train(kind, loops=({"epochs": 2},), trainers=1, kill=(), pause=0.0, **options):
    """The chief leaves each epoch's samples in `used.json`, in the order of their use."""
    recipes._plan.update(kill=kill, pause=pause)
    dataset, model, used = DATASETS[kind](), recipes.network(), {}
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    calls.meet(trainers)
    job = paceline.distribute(model, optimizer, keep={"used": used})
    for length in loops:
        for step in job.steps(dataset, 16, collate_fn=collate, **length, **options):
            for ids, noise in step:
                x = torch.sin(ids[:, None] * torch.arange(1, 7)) + noise[:, None]
                F.cross_entropy(model(x), ids % 3).backward()
                job.collect(ids=ids)
            optimizer.step()
            optimizer.zero_grad()
            before = used.get(step.epoch, torch.empty(0, dtype=torch.long))
            used[step.epoch] = torch.cat([before, step.collected["ids"]])
            recipes.tick(step)
    if job.is_chief:
        calls.publish("used.json", json.dumps([ids.tolist() for ids in used.values()]))


def used(folder):
    return json.loads((folder / "used.json").read_text())
