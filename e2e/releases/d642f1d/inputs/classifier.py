"""Buffers, carried state, random numbers, a scheduler, and loops with `job.once` between them."""

import time

import torch
import torch.nn.functional as F
from torch import nn

import paceline

torch.manual_seed(1)
x = torch.arange(64 * 4.0).square().remainder(17).reshape(64, 4) / 8 - 1
y = (x.sum(1) > 0).long()
dataset = torch.utils.data.TensorDataset(x, y)
model = nn.Sequential(nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02, eps=1e-4)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)


@torch.no_grad()
def validate() -> float:
    model.eval()
    return F.cross_entropy(model(x), y).item()


job = paceline.distribute(model, optimizer, scheduler=scheduler, clip_grad_norm=1)
losses = []
for _ in range(3):
    for inputs, labels in job.batches(dataset, batch_size=16, epochs=2, shuffle=True):
        time.sleep(0.03)  # Leaves time to stop the job half way.
        inputs_with_noise = inputs + 0.2 * torch.rand(inputs.shape) * job.carry.get("last", 0)
        job.carry["last"] = inputs
        loss = F.cross_entropy(model(inputs_with_noise), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        job.log(loss=loss)
    losses.append(job.once(validate))
job.log(firstLoss=losses[0], lastLoss=losses[-1])
