"""Runs with no error, but the weight penalty never teaches the model anything."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs, targets = torch.randn(64, 8), torch.randn(64, 1)

for _ in range(20):
    error = nn.functional.mse_loss(model(inputs), targets)
    penalty = torch.tensor([p.norm() for p in model.parameters()]).sum()
    loss = error + 0.01 * penalty
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
