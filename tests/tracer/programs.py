"""Runs programs that carry marks: `# @RULE` for the blame, `# @saved` for the save."""

import contextlib
import os
import re
import subprocess
import sys
import textwrap
from typing import NamedTuple

import pytest
import torch

# The default device of the programs that `run` and `execute` get: "cpu", "cuda" or "standin".
DEVICE = os.environ.get("GRADGUARD_TEST_DEVICE", "cpu")
TORCH = tuple(int(number) for number in torch.__version__.split(".")[:2])
NEEDS_COLUMNS = pytest.mark.skipif(
    sys.version_info < (3, 11), reason="on Python 3.10 a run knows only the statement"
)
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}

PRELUDE = """\
import numpy as np, torch, torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
x = torch.randn(4, 3)
w = torch.randn(3, requires_grad=True)
def mlp(): return nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
def sgd(net, **options): return torch.optim.SGD(net.parameters(), lr=0.1, **options)
net = mlp()
"""

# Needs no optimizer, whose first use costs a process a second.
OVERWRITE = """\
import torch
w = torch.ones(3, requires_grad=True)
y = w.exp()
y += 1
y.sum().backward()
"""


class Outcome(NamedTuple):
    lines: list
    findings: list
    variables: dict
    error: Exception | None
    stderr: str

    def marked(self, mark):
        return {n for n, line in enumerate(self.lines, 1) if mark in re.findall(r"@([\w-]+)", line)}

    def assert_as_marked(self):
        marks = {
            (mark, number)
            for number, line in enumerate(self.lines, 1)
            for mark in re.findall(r"@([a-z]+-[a-z-]+)", line)
        }
        assert marks
        assert sorted((f.rule, f.span.line) for f in self.findings) == sorted(marks), self.error
        saves = {r.span.line for f in self.findings for r in f.related if r.role == "saved"}
        assert self.marked("saved") <= saves

    def assert_clean(self):
        if self.error:
            raise self.error
        assert not self.findings, self.stderr


def default_device():
    return contextlib.nullcontext() if DEVICE == "cpu" else torch.device(DEVICE)


def only_on(*devices):
    return pytest.mark.skipif(DEVICE not in devices, reason=f"runs only on {' or '.join(devices)}")


def since_torch(*version):
    return pytest.mark.skipif(version > TORCH, reason=f"needs torch {version[0]}.{version[1]}")


def named(programs, **marks):
    """Parametrizes a test by `name`. A mark's key is a name, with underscores for its dashes."""
    assert {key.replace("_", "-") for key in marks} <= set(programs)
    each = [pytest.param(name, marks=marks.get(name.replace("-", "_"), ())) for name in programs]
    return pytest.mark.parametrize("name", each)


def check_pair(run, source, wrong, right):
    """The program has its marked findings, and none once `wrong` is replaced by `right`."""
    assert wrong in source
    outcome = run(source)
    outcome.assert_as_marked()
    run(source.replace(wrong, right)).assert_clean()
    return outcome


def check_same_weights(run, execute, source):
    """The program has no finding, and leaves `net` as it does untraced, to the bit."""
    outcome, (_, plain, error) = run(source), execute(source)
    assert error is None
    outcome.assert_clean()
    traced = outcome.variables["net"].state_dict()
    torch.testing.assert_close(traced, plain["net"].state_dict(), rtol=0, atol=0)
    return outcome


def write(folder, **files):
    for name, source in files.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source), "utf-8")


def python(folder, *arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )


def gradguard_run(folder, *arguments, **environment):
    return python(folder, "-m", "gradguard", "run", *arguments, **environment)
