"""A bug that reading cannot find: data decides which function runs. Debug it with gradguard."""

import json

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def keep(gate):
    return gate


def double(gate):
    gate *= 2
    return gate


schedule = json.loads('["keep", "keep", "double", "keep"]')
for step, name in enumerate(schedule):
    gate = torch.sigmoid(model(torch.randn(8, 4)))
    loss = globals()[name](gate).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f}")
