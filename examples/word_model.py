"""An LSTM that predicts a text's next word, by a sampled softmax over a large vocabulary.

Both of its large matrices are tables, so a step moves only the rows of the words that it has seen
or sampled.

Alone:     python word_model.py
As a job:  paceline run --workers 2 --ps 2 -- python word_model.py
"""

import argparse
import collections
import re
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import paceline

DATA = Path("/usr/share/games/fortunes")
WINDOW = 16  # The words in a sample.
NEGATIVES = 256  # The wrong words that each right one is scored against.


def load(path: Path) -> tuple[TensorDataset, list[str], Tensor]:
    """Returns windows of a file or a folder of files, the vocabulary, and each word's count."""
    files = sorted(file for file in path.iterdir() if not file.suffix) if path.is_dir() else [path]
    text = " ".join(file.read_text("utf-8", "replace") for file in files if file.is_file())
    words = re.findall(r"[\w']+|[.,?!]", text.lower())
    counts = collections.Counter(words)
    ids = {word: number for number, word in enumerate(counts)}
    windows = torch.tensor([ids[word] for word in words]).unfold(0, WINDOW + 1, WINDOW)
    dataset = TensorDataset(windows[:, :-1], windows[:, 1:])
    return dataset, list(counts), torch.tensor(list(counts.values()))


class WordModel(nn.Module):
    def __init__(self, counts: Tensor, width: int = 128) -> None:
        super().__init__()
        self.inputs = nn.Embedding(len(counts), width, sparse=True)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.outputs = nn.Embedding(len(counts), width, sparse=True)
        nn.init.normal_(self.outputs.weight, std=width**-0.5)
        self.frequencies = counts / counts.sum()

    def features(self, words: Tensor) -> Tensor:
        features: Tensor = self.lstm(self.inputs(words))[0]
        return features

    def forward(self, words: Tensor, targets: Tensor) -> Tensor:
        """The loss. A word's logit is its score plus its log frequency, and sampling by frequency
        takes that second term out again."""
        features, targets = self.features(words).flatten(0, 1), targets.flatten()
        negatives = self.frequencies.multinomial(NEGATIVES, replacement=True)
        right = (features * self.outputs(targets)).sum(1, keepdim=True)
        wrong = features @ self.outputs(negatives).T
        wrong = wrong.masked_fill(negatives == targets[:, None], -torch.inf)
        return F.cross_entropy(torch.cat([right, wrong], dim=1), torch.zeros_like(targets))


@torch.no_grad()
def write(model: WordModel, vocabulary: list[str], length: int = 40) -> str:
    words = [0]
    for _ in range(length):
        # Outside the inner loop, a table can be read whole.
        scores = model.outputs.weight @ model.features(torch.tensor([words[-WINDOW:]]))[0, -1]
        words.append(int((scores + model.frequencies.log()).softmax(0).multinomial(1)))
    return " ".join(vocabulary[word] for word in words)


def main() -> nn.Module:
    parser = argparse.ArgumentParser(description="Trains a language model over words.")
    parser.add_argument("--data", type=Path, default=DATA, help="a text file, or a folder of them")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=64, help="over all workers")
    options = parser.parse_args()

    dataset, vocabulary, counts = load(options.data)
    model = WordModel(counts)
    optimizers = [
        torch.optim.SparseAdam([model.inputs.weight, model.outputs.weight], lr=3e-3, eps=1e-4),
        torch.optim.Adam(model.lstm.parameters(), lr=3e-3, eps=1e-4),
    ]

    job = paceline.distribute(model, optimizers)
    for step in job.steps(dataset, options.batch_size, steps=options.steps, shuffle=True):
        for words, targets in step:
            loss = model(words, targets)
            loss.backward()
            job.log(loss=loss)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    if job.is_chief:
        print(f"After {job.step} steps it writes: {write(model, vocabulary)}")
    return model


if __name__ == "__main__":
    main()
