"""Predicts MovieLens ratings from a user's, a movie's and its genres' embeddings.

It takes two CSV files, plain or gzipped, with the columns userId, movieId and rating, and
optionally genres, as in "Comedy|Western".

Alone:     python recommender.py --data train.csv --test test.csv
As a job:  paceline run --workers 2 --ps 2 -- python recommender.py --data train.csv --test test.csv
"""

import argparse
import csv
import gzip
import zlib
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import paceline

GENRE_ROWS, MOST_GENRES = 1000, 6


def load(path: Path) -> TensorDataset:
    """Genres are hashed to ids from 1, and padded with 0."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))

    def genres(row: dict[str, str]) -> list[int]:
        names = filter(None, row.get("genres", "").split("|"))
        ids = [1 + zlib.crc32(name.encode()) % (GENRE_ROWS - 1) for name in names]
        return (ids + [0] * MOST_GENRES)[:MOST_GENRES]

    return TensorDataset(
        torch.tensor([int(row["userId"]) for row in rows]),
        torch.tensor([int(row["movieId"]) for row in rows]),
        torch.tensor([genres(row) for row in rows]),
        torch.tensor([float(row["rating"]) for row in rows]),
    )


class Recommender(nn.Module):
    def __init__(self, mean_rating: float, width: int = 16) -> None:
        super().__init__()
        # These take the files' ids as they are, however large and however many.
        self.users: nn.Module = paceline.Embedding(width, std=0.05)
        self.movies: nn.Module = paceline.Embedding(width, std=0.05)
        self.genres = nn.EmbeddingBag(GENRE_ROWS, width, sparse=True, padding_idx=0)
        nn.init.normal_(self.genres.weight, std=0.05)
        self.layers = nn.Sequential(nn.Linear(3 * width, 64), nn.ReLU(), nn.Linear(64, 1))
        self.mean_rating = mean_rating

    def forward(self, users: Tensor, movies: Tensor, genres: Tensor) -> Tensor:
        features = torch.cat([self.users(users), self.movies(movies), self.genres(genres)], dim=1)
        ratings: Tensor = self.mean_rating + self.layers(features)[:, 0]
        return ratings


@torch.no_grad()
def error_of(model: nn.Module, dataset: TensorDataset) -> float:
    """The root of the mean square."""
    *inputs, ratings = dataset.tensors
    return F.mse_loss(model(*inputs), ratings).sqrt().item()


def main() -> nn.Module:
    parser = argparse.ArgumentParser(description="Trains a recommender on MovieLens.")
    parser.add_argument("--data", type=Path, required=True, help="the ratings to train on")
    parser.add_argument("--test", type=Path, required=True, help="the ratings to test on")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=256, help="over all workers")
    options = parser.parse_args()

    dataset = load(options.data)
    model = Recommender(dataset.tensors[-1].mean().item())
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05, eps=1e-4)

    job = paceline.distribute(model, optimizer)
    for step in job.steps(dataset, options.batch_size, steps=options.steps, shuffle=True):
        for users, movies, genres, ratings in step:
            loss = F.mse_loss(model(users, movies, genres), ratings)
            loss.backward()
            job.log(loss=loss)
        optimizer.step()
        optimizer.zero_grad()

    error = job.once(lambda: error_of(model, load(options.test)))
    job.log(testRmse=error)
    if job.is_chief:
        print(f"Test RMSE after {job.step} steps: {error:.3f}")
    return model


if __name__ == "__main__":
    main()
