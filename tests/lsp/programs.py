"""The programs that the server's tests open."""

BUGGY = """\
import torch

w = torch.randn(3, requires_grad=True)
y = w.exp()
y += 1
y.sum().backward()
"""
FIXED = BUGGY.replace("y += 1", "y = y + 1")
SQUIGGLE = [("inplace-on-saved", "y += 1")]

# The model is right on its own. It goes wrong in the hands of the script.
MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        return torch.sigmoid(self.fc(x))


def bump(values):
    values.add_(1)
"""
SCRIPT = """\
import torch
from models import Net, bump

net = Net()
out = net(torch.randn(2, 4))
bump(out)
out.sum().backward()
"""
IN_MODEL = [("inplace-on-saved", "values.add_(1)")]

GAN = """\
import torch
from torch import nn

gen, disc = nn.Linear(2, 2), nn.Linear(2, 1)
opt_g = torch.optim.SGD(gen.parameters(), lr=0.1)
opt_d = torch.optim.SGD(disc.parameters(), lr=0.1)
for _ in range(3):
    fake = gen(torch.randn(4, 2))
    d_loss = disc(fake.detach()).mean()
    g_loss = -disc(fake).mean()
    opt_d.zero_grad()
    d_loss.backward()
    opt_d.step()
    opt_g.zero_grad()
    g_loss.backward()
    opt_g.step()
"""

LOST = """\
import torch

w = torch.randn(3, requires_grad=True)
if False:
    w.sum().backward()
"""

# Only a run sees through the `eval`.
HIDDEN = """\
import torch

w = torch.randn(3, requires_grad=True)


def train():
    y = eval("torch.exp")(w)
    y += 1
    y.sum().backward()


print("start")
train()
"""
