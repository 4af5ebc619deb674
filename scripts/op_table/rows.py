"""Probes each entry of the catalogue."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from gradguard.library.tensor.op_table import Layer, Op

from . import signatures
from .cuda import with_cuda_saves
from .probe import Subject
from .samples import Call, Entry, LayerEntry
from .summary import probe_row


def op_row(entry: Entry) -> Op:
    with _portable_kernels():
        return with_cuda_saves(entry.name, entry.variant, probe_row(op_subjects(entry)))


def layer_row(entry: LayerEntry) -> Layer:
    with _portable_kernels():
        module = _construct(entry, entry.constructors[0])
        constructor = _constructor_arguments(getattr(torch.nn, entry.name))
        forward, in_eval = _forward(entry, training=True), _forward(entry, training=False)
        if not isinstance(module, torch.nn.RNNBase):  # cuDNN has no backward in eval mode
            in_eval = with_cuda_saves(entry.name, entry.variant, in_eval)
        return Layer(
            constructor=constructor,
            parameters=tuple(name for name, _ in module.named_parameters()),
            buffers=tuple(name for name, _ in module.named_buffers()),
            forward=with_cuda_saves(entry.name, entry.variant, forward),
            forward_in_eval=in_eval,
            forward_in_place=(
                _forward(entry, training=True, inplace=True) if "inplace" in constructor else None
            ),
        )


def op_subjects(entry: Entry) -> list[Subject]:
    if entry.kind == "method":
        target = getattr(torch.Tensor, entry.name)
    else:
        target = operator.attrgetter(entry.name.removeprefix("torch."))(torch)
    if callable(target):
        arguments = signatures.of_entry(entry, target)
    else:
        target, arguments = operator.attrgetter(entry.name), ("input",)  # a property
    return [Subject(target, arguments, sample, {}, entry.many) for sample in entry.calls]


def layer_subjects(entry: LayerEntry, training: bool, **options: Any) -> list[Subject]:
    subjects = []
    for constructor in entry.constructors:
        module = _construct(entry, constructor, **options).train(training)
        state = dict(module.named_parameters()) | dict(module.named_buffers())
        arguments = signatures.of_callable(module.forward)
        subjects += [Subject(module, arguments, sample, state) for sample in entry.calls]
    return subjects


def _forward(entry: LayerEntry, training: bool, **options: Any) -> Op:
    portable = probe_row(layer_subjects(entry, training, **options))
    if entry.name != "LSTM" or entry.variant == "proj_size":  # oneDNN has no projections
        return portable
    with _onednn(True):
        fused = probe_row(layer_subjects(entry, training, **options))
    return _with_fused_saves(portable, fused)


def _with_fused_saves(portable: Op, fused: Op) -> Op:
    """The saves of the one-kernel LSTM, marked where the fallback does not share them."""

    def sure(op: Op) -> set[tuple[str, str]]:
        return {(saved.what, cause) for saved in op.saves if saved.always for cause in saved.when}

    in_both = sure(portable) & sure(fused)
    saves = []
    for saved in fused.saves:
        for shared in (True, False):
            when = tuple(c for c in saved.when if ((saved.what, c) in in_both) == shared)
            if when:
                used_when = tuple(cause for cause in saved.used_when if cause in when)
                saves.append(
                    saved._replace(
                        when=when,
                        used_when=used_when,
                        needs_fused_kernel=saved.always and not shared,
                    )
                )
    return portable._replace(saves=tuple(saves))


def _construct(entry: LayerEntry, constructor: Call, **options: Any) -> torch.nn.Module:
    torch.default_generator.manual_seed(0)
    layer_type = getattr(torch.nn, entry.name)
    module: torch.nn.Module = layer_type(*constructor.args, **constructor.kwargs, **options)
    with torch.no_grad():
        if entry.name.startswith("Lazy"):
            module(entry.calls[0].args[0].make())  # creates its parameters
        for parameter in module.parameters():
            parameter.uniform_(-0.7, 0.7)  # zeros and ones would hide what a gradient uses
    return module


def _constructor_arguments(layer_type: type[torch.nn.Module]) -> tuple[str, ...]:
    if issubclass(layer_type, torch.nn.RNNBase):  # these take *args, and pass them on
        names = list(signatures.of_callable(torch.nn.RNNBase))[1:]
        if layer_type is torch.nn.RNN:
            names.insert(3, "nonlinearity")
        return tuple(names)
    return signatures.of_callable(layer_type.__init__)[1:]


@contextmanager
def _portable_kernels() -> Iterator[None]:
    """Keeps the answers independent of the CPU, and leaves torch's global state as it was."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _onednn(False), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _onednn(enabled: bool) -> Iterator[None]:
    previous = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(enabled)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(previous)
