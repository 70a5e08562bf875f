"""An optimizer that Paceline has no kernel for, so that its state is the trainer's to save."""

import time

import torch
import torch.nn.functional as F
from torch import nn

import paceline

x = torch.arange(64 * 4.0).square().remainder(17).reshape(64, 4) / 8 - 1
dataset = torch.utils.data.TensorDataset(x, x.sum(1, keepdim=True))
model = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))
optimizer = torch.optim.NAdam(model.parameters(), lr=0.02, eps=1e-4)

job = paceline.distribute(model, optimizer)
for inputs, targets in job.batches(dataset, batch_size=16, epochs=6, shuffle=True):
    time.sleep(0.03)  # Leaves time to stop the job half way.
    loss = F.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    job.log(loss=loss)
