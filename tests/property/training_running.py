"""Runs a training program on torch, in this process, and records what can be seen of it."""

import contextlib
import math
import sys
import types
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tests.property.running import execute


class Trace(NamedTuple):
    error: str | None  # a key of `running.ERRORS`
    printed: list[Any]  # each `print`'s arguments: weights, averages and checkpoints among them
    gradients: dict[int, list[Any]]  # at each step of each optimizer, in the order they were built
    saves_changed: bool  # with copied saves: some original changed before it was needed

    def leaves_untrained(self):
        """Whether some parameter had no gradient at any step of its optimizer."""
        return any(
            all(gradient is None for gradient in history)
            for steps in self.gradients.values()
            for history in zip(*steps, strict=True)
        )


def trace(files, command, copy_saves=False, recompute=True):
    """Without `recompute`, an activation checkpoint is a plain call. Raises `running.Invalid`."""
    printed, changed = [], []
    gradients: dict[int, list[Any]] = {}

    def record_print(*values):
        printed.append(_snapshot(values))

    def record_step(optimizer, *_):
        held = [p for group in optimizer.param_groups for p in group["params"]]
        # A fix may change the order of two optimizers' steps, so that cannot tell them apart.
        gradients.setdefault(built.index(optimizer), []).append(_snapshot([p.grad for p in held]))

    def unpack(pair):
        tensor, copy = pair
        changed.append(not torch.equal(tensor, copy))
        return copy

    script = command[0]
    torch.default_generator.manual_seed(0)
    with contextlib.ExitStack() as stack:
        built = stack.enter_context(_optimizers_built())
        stack.enter_context(register_optimizer_step_pre_hook(record_step))
        stack.enter_context(mock.patch.object(sys, "argv", list(command)))
        if copy_saves:
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_pack, unpack))
        if not recompute:
            stack.enter_context(mock.patch("torch.utils.checkpoint.checkpoint", _plain_call))
        for name, text in files.items():
            if f"from {name} import" in files[script]:
                sys.modules[name] = module = types.ModuleType(name)
                stack.callback(sys.modules.pop, name)
                vars(module)["print"] = record_print
                execute(text, vars(module))
        error = execute(files[script], {"__name__": "__main__", "print": record_print})
    return Trace(error, printed, gradients, any(changed))


def difference(one, other, tolerance):
    """In what the first trace differs from the second, if it does."""
    if one.error != other.error:
        return f"raises: {one.error}"
    if not _same(one.gradients, other.gradients, tolerance):
        return "other gradients"
    return None if _same(one.printed, other.printed, tolerance) else "other output"


@contextlib.contextmanager
def _optimizers_built():
    built, construct = [], torch.optim.Optimizer.__init__

    def record(optimizer, *arguments):
        built.append(optimizer)
        construct(optimizer, *arguments)

    with mock.patch.object(torch.optim.Optimizer, "__init__", record):
        yield built


def _pack(tensor):
    return tensor.detach(), tensor.detach().clone()


def _plain_call(function, *arguments, use_reentrant):
    return function(*arguments)


class _Values(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    numbers: list[float]


def _snapshot(value):
    if torch.is_tensor(value):
        return _Values(value.dtype, tuple(value.shape), value.detach().flatten().tolist())
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    return [_snapshot(item) for item in value] if isinstance(value, list | tuple) else value


def _same(a, b, tolerance):
    if a == b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key], tolerance) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(_same(*pair, tolerance) for pair in zip(a, b, strict=True))
    return isinstance(a, float) and (
        math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance)
        or (math.isnan(a) and math.isnan(b))
    )
