"""A Transformer that puts the vowels back into words, from padded batches.

Alone:     python encoder_decoder.py
As a job:  paceline run --workers 2 -- python encoder_decoder.py
"""

import argparse
import re
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import paceline

DATA = Path("/usr/share/games/fortunes/cookie")
PAD, START, END = 0, 1, 2  # The other tokens are ASCII.
LONGEST_WORD = 16

Pair = tuple[Tensor, Tensor]


def load(path: Path) -> list[Pair]:
    words = re.findall(rb"[a-z]+", path.read_bytes().lower())
    return [
        (torch.tensor([*word.translate(None, b"aeiou"), END]), torch.tensor([START, *word, END]))
        for word in words
        if len(word) <= LONGEST_WORD
    ]


def collate(pairs: list[Pair]) -> Pair:
    return (
        pad_sequence([source for source, _ in pairs], batch_first=True, padding_value=PAD),
        pad_sequence([target for _, target in pairs], batch_first=True, padding_value=PAD),
    )


class EncoderDecoder(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.tokens = nn.Embedding(128, width)
        self.positions = nn.Parameter(torch.randn(LONGEST_WORD + 1, width))
        self.transformer = nn.Transformer(
            width,
            nhead=4,
            num_encoder_layers=2,
            num_decoder_layers=2,
            dim_feedforward=4 * width,
            dropout=0,
            activation="gelu",
            batch_first=True,
        )
        self.output = nn.Linear(width, 128)

    def forward(self, source: Tensor, written: Tensor) -> Tensor:
        """The logits of the token after each one that is written."""
        features = self.transformer(
            self.tokens(source) + self.positions[: source.size(1)],
            self.tokens(written) + self.positions[: written.size(1)],
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(written.size(1)),
            src_key_padding_mask=source == PAD,
            memory_key_padding_mask=source == PAD,
        )
        logits: Tensor = self.output(features)
        return logits


def restore(model: EncoderDecoder, consonants: str) -> str:
    source, written = torch.tensor([[*consonants.encode(), END]]), [START]
    for _ in range(LONGEST_WORD):
        if (token := int(model(source, torch.tensor([written]))[0, -1].argmax())) == END:
            break
        written.append(token)
    return bytes(written[1:]).decode()


def main() -> nn.Module:
    parser = argparse.ArgumentParser(description="Trains a Transformer to restore vowels.")
    parser.add_argument("--data", type=Path, default=DATA, help="a text file")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--batch-size", type=int, default=128, help="over all workers")
    options = parser.parse_args()

    pairs = load(options.data)
    model = EncoderDecoder()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, eps=1e-4)

    job = paceline.distribute(model, optimizer)
    for step in job.steps(
        pairs, options.batch_size, steps=options.steps, shuffle=True, collate_fn=collate
    ):
        for source, target in step:
            logits, expected = model(source, target[:, :-1]), target[:, 1:]
            # The job sees that this is a mean over tokens, so longer words count for more.
            loss = F.cross_entropy(logits.transpose(1, 2), expected, ignore_index=PAD)
            loss.backward()
            job.log(loss=loss)
        optimizer.step()
        optimizer.zero_grad()

    if job.is_chief:
        words = [restore(model, word) for word in ("ppl", "wld", "thnk", "bt", "smthng")]
        print(f"After {job.step} steps it writes:", *words)
    return model


if __name__ == "__main__":
    main()
