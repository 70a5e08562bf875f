"""A keyed table, a table of fixed size, and a dense layer."""

import time

import torch
import torch.nn.functional as F
from torch import nn

import paceline

users, films = torch.arange(64) % 13 * 10**15, torch.arange(64) % 7
dataset = torch.utils.data.TensorDataset(users, films, (films % 2).float())
model = nn.ModuleDict(
    {
        "users": paceline.Embedding(3, std=0.1, admit_after=2),
        "films": nn.Embedding(7, 3, sparse=True),
        "head": nn.Linear(3, 1),
    }
)
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1, eps=1e-4)

job = paceline.distribute(model, optimizer)
for user, film, clicked in job.batches(dataset, batch_size=16, epochs=6, shuffle=True):
    time.sleep(0.03)  # Leaves time to stop the job half way.
    logits = model["head"](model["users"](user) + model["films"](film))
    loss = F.binary_cross_entropy_with_logits(logits[:, 0], clicked)
    loss.backward()
    optimizer.step()
    job.log(loss=loss)
