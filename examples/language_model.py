"""An LSTM that predicts a text's next byte, with its state carried from step to step.

Alone:     python language_model.py
As a job:  paceline run --workers 2 -- python language_model.py
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import paceline

DATA = Path("/usr/share/games/fortunes/cookie")
WINDOW = 32  # The bytes that a gradient goes back through.

State = tuple[Tensor, Tensor]


def load(path: Path, streams: int) -> TensorDataset:
    """Windows, so ordered that each place of a batch goes on from where it was in the last."""
    text = torch.tensor(list(path.read_bytes()))
    windows = text.unfold(0, WINDOW + 1, WINDOW)
    columns = torch.arange(len(windows)).tensor_split(streams)
    order = nn.utils.rnn.pad_sequence(list(columns), padding_value=-1)
    windows = windows[order[order >= 0]]
    return TensorDataset(windows[:, :-1], windows[:, 1:])


class LanguageModel(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, width)
        self.dropout = nn.Dropout(0.1)
        self.lstm = nn.LSTM(width, width, num_layers=2, dropout=0.1, batch_first=True)
        self.output = nn.Linear(width, 256)
        self.embedding.weight = self.output.weight

    def forward(self, tokens: Tensor, state: State | None) -> tuple[Tensor, State]:
        if state is not None:  # An epoch's last batch lacks the streams that have ended.
            state = state[0][:, : len(tokens)], state[1][:, : len(tokens)]
        features, (hidden, cell) = self.lstm(self.dropout(self.embedding(tokens)), state)
        return self.output(self.dropout(features)), (hidden.detach(), cell.detach())


@torch.no_grad()
def write(model: LanguageModel, length: int = 200) -> str:
    model.eval()
    text, state = bytearray(b"\n"), None
    for _ in range(length):
        logits, state = model(torch.tensor([[text[-1]]]), state)
        text.append(int(logits[0, 0].softmax(0).multinomial(1)))
    return text.decode(errors="replace")


def main() -> nn.Module:
    parser = argparse.ArgumentParser(description="Trains an LSTM language model.")
    parser.add_argument("--data", type=Path, default=DATA, help="a text file")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=64, help="over all workers")
    options = parser.parse_args()

    dataset = load(options.data, options.batch_size)
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, eps=1e-4)

    job = paceline.distribute(model, optimizer)
    for step in job.steps(dataset, options.batch_size, steps=options.steps):
        for tokens, targets in step:
            # A variable would not do: another trainer may get these streams in the next step.
            state = job.carry["state"] if job.carry.get("epoch") == step.epoch else None
            logits, state = model(tokens, state)
            job.carry.update(state=state, epoch=step.epoch)
            loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
            loss.backward()
            job.log(loss=loss)
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        optimizer.zero_grad()

    if job.is_chief:
        print(f"After {job.step} steps it writes:{write(model)}")
    return model


if __name__ == "__main__":
    main()
