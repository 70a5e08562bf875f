"""Pretrains a small Transformer on a folder of text files, which it streams.

Alone:     python pretrain.py
As a job:  paceline run --workers 2 -- python pretrain.py
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import paceline

DATA = Path("/usr/share/games/fortunes")
CONTEXT, WIDTH, BYTES = 64, 128, 256


def read(path: Path) -> Iterator[torch.Tensor]:
    """Each sample has one more byte than the context, for the last place's target."""
    with path.open("rb") as file:
        while len(text := file.read(CONTEXT + 1)) > CONTEXT:
            yield torch.tensor(list(text))


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bytes, self.places = nn.Embedding(BYTES, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), False)
        self.head = nn.Linear(WIDTH, BYTES)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        hidden = self.layers(self.bytes(text) + self.places.weight, mask, is_causal=True)
        logits: torch.Tensor = self.head(hidden)
        return logits


def main() -> None:
    parser = argparse.ArgumentParser(description="Pretrains a language model of bytes.")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of text files")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=32, help="over all workers")
    options = parser.parse_args()

    # The fortunes have an index and a link beside each text.
    files = [f for f in options.data.iterdir() if f.is_file() and f.suffix not in (".dat", ".u8")]
    dataset, model = paceline.Shards(sorted(files), read), LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=options.steps)

    job = paceline.distribute(model, optimizer, keep={"scheduler": scheduler})
    for step in job.steps(dataset, options.batch_size, steps=options.steps, shuffle=True):
        for text in step:
            loss = F.cross_entropy(model(text[:, :-1]).transpose(1, 2), text[:, 1:])
            loss.backward()
            job.log(loss=loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        if job.is_chief and step.number % 100 == 0:
            print(f"Step {step.number}, epoch {step.epoch}: loss {step.logged['loss']:.3f}")


if __name__ == "__main__":
    main()
