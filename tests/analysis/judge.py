"""Runs a program on real torch, in this process."""

import contextlib
import importlib
import runpy
import sys
import warnings
from typing import NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._pytree import tree_flatten

from tests.analysis.checker import write


class Outcome(NamedTuple):
    error: Exception | None
    weights: list  # all that an optimizer has stepped, at the end
    graphs: int = 0  # the nodes that the program's variable `pile` keeps alive


def run(files, folder):
    """Runs a snippet, or the main.py of a dictionary of files. Only torch's errors are caught."""
    write(files, folder)
    trained, error, names = {}, None, {}

    def remember(optimizer, *_):
        trained.update({id(p): p for group in optimizer.param_groups for p in group["params"]})

    with _isolated(folder), register_optimizer_step_post_hook(remember):
        try:
            names = runpy.run_path(str(folder / "main.py"), run_name="__main__")
        except (RuntimeError, ValueError) as raised:
            error = raised
    weights = [value for p in trained.values() for value in p.flatten().tolist()]
    return Outcome(error, weights, _count_nodes(names.get("pile")))


def _count_nodes(pile):
    pending = [getattr(each, "grad_fn", None) for each in tree_flatten(pile)[0]]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return len(seen)


@contextlib.contextmanager
def _isolated(folder):
    path, argv, modules, threads = sys.path[:], sys.argv, set(sys.modules), torch.get_num_threads()
    sys.path.insert(0, str(folder))
    sys.argv = ["main.py"]
    importlib.invalidate_caches()
    torch.set_num_threads(1)
    torch.default_generator.manual_seed(0)
    try:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        for name in set(sys.modules) - modules:
            known = vars(sys.modules[name])
            if str(folder) in str(known.get("__file__") or known.get("__path__")):
                del sys.modules[name]
        sys.path[:], sys.argv = path, argv
        torch.set_num_threads(threads)
        torch.set_anomaly_enabled(False)
