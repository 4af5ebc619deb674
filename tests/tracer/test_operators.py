"""Sweeps torch's own operator samples: the recorders change no result, and miss no write.

The recorders stand in for over a thousand kernels, so this finds what no scenario would.
"""

import functools
import itertools
import warnings

import gradguard
import pytest
import torch
from gradguard.tracer import activation
from gradguard.tracer.flow import survey
from gradguard.tracer.tensors import storage_of
from torch.utils._pytree import tree_leaves, tree_map_only

SAMPLES_AN_OPERATOR = 3
# Their results hold whatever was in memory.
UNINITIALISED = ("empty", "new_empty", "resize_", "resize_as_", "linalg.lstsq")
# Under any dispatch mode torch computes these in another way: last bits or versions differ.
OTHERWISE_UNDER_A_MODE = {
    *("norm", "norm out", "linalg.cond", "linalg.cond out", "linalg.svdvals", "linalg.eigvalsh"),
    *("linalg.matrix_rank out", "kron out"),
}


@functools.cache
def calls():
    """(name, function, arguments, keywords) for the plain, in-place and `out=` forms."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal import common_methods_invocations as database

        found = []
        bulk = database.foreach_binary_op_db + database.foreach_pointwise_op_db
        for op in database.op_db + bulk:
            if op.name.startswith(UNINITIALISED) or torch.float32 not in op.supported_dtypes("cpu"):
                continue
            samples = op.sample_inputs("cpu", torch.float32, requires_grad=False)
            for sample in itertools.islice(samples, SAMPLES_AN_OPERATOR):
                arguments = (sample.input, *sample.args)
                found.append((op.name, op.op, arguments, sample.kwargs))
                if op.inplace_variant:
                    found.append((op.name + "_", op.inplace_variant, arguments, sample.kwargs))
                if op.supports_out and isinstance(sample.input, torch.Tensor):
                    keywords = {**sample.kwargs, "out": torch.zeros(0)}
                    found.append((op.name + " out", op.op, arguments, keywords))
        return found


def outcome(function, arguments, keywords):
    """What the call gives and leaves behind, and which versions it takes from which storage."""
    arguments, keywords = tree_map_only(torch.Tensor, torch.clone, (arguments, keywords))
    inputs = [each for each in tree_leaves((arguments, keywords)) if isinstance(each, torch.Tensor)]
    versions = [each._version for each in inputs]
    torch.default_generator.manual_seed(0)
    try:
        results = tree_leaves(function(*arguments, **keywords))
    except Exception as error:
        return type(error), []
    bumped = [(t, old) for t, old in zip(inputs, versions, strict=True) if t._version != old]
    return [fingerprint(each) for each in (*results, *inputs)] + [len(bumped)], bumped


def fingerprint(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    dense = value.to_dense().resolve_conj().resolve_neg().clone().flatten().contiguous()
    data = bytes(dense.untyped_storage()) if dense.numel() < 2 else dense.view(torch.uint8).numpy()
    return value.dtype, value.shape, bytes(data)


@functools.cache
def plain_outcomes():
    return [outcome(*call[1:])[0] for call in calls()]


@pytest.mark.filterwarnings("ignore")
def test_results_are_the_same_and_every_write_is_logged(recorder, capsys, monkeypatch):
    for budget in ("_OPERATORS", "_MOST_OPERATORS"):  # so that the survey's kernels get all calls
        monkeypatch.setattr(survey, budget, 10**9)
    expected, changed, missed, writes = plain_outcomes(), set(), set(), 0
    with gradguard.trace():
        log = activation.session._log
        for (name, *call), plain in zip(calls(), expected, strict=True):
            log._writes.clear()
            traced, bumped = outcome(*call)
            if traced != plain:
                changed.add(name)
            for tensor, old in bumped:
                writes += 1
                if (storage := storage_of(tensor)) and old not in log.versions_of(storage):
                    missed.add(name)
    assert writes > 1000
    assert not missed
    assert changed <= (OTHERWISE_UNDER_A_MODE if recorder == "portable" else set())
    assert "internal error" not in capsys.readouterr().err
