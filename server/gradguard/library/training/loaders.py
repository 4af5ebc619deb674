"""Data loaders. Their batches are plain data, unless the data set itself carries a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gradguard.guards import FALSE, FREE
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Scalar, Unknown, batch
from gradguard.interpreter.values import Arguments, Value, Visitor
from gradguard.library.state import torch_state
from gradguard.library.tensor import operations
from gradguard.library.tensor.operands import operand_tensors, reachable_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


class _Batches(Value):
    def __init__(self, sample: Callable[[], Value]) -> None:
        self.sample = sample

    def each(self, m: Machine, visit: Visitor) -> None:
        node = m.node

        def make_pass(number: int) -> None:
            m.node = node
            visit(_collated(m, self.sample()), number == 0)

        m.repeat(make_pass)


def tensor_dataset(m: Machine, args: Arguments) -> Value:
    columns = SequenceValue(m, "list", args.positional)
    return _Batches(lambda: columns) if _carries_graph(m, columns) else m.unknown()


def data_loader(m: Machine, args: Arguments) -> Value:
    dataset = args.first(m, "dataset")
    if "collate_fn" not in args.keywords:
        if isinstance(dataset, _Batches):
            return dataset
        if isinstance(dataset, Instance) and _carries_graph(m, dataset):
            return _Batches(lambda: dataset.item(m, Scalar(FREE, low=0)))
    return batch()


def _carries_graph(m: Machine, holder: Value) -> bool:
    return bool(torch_state(m).tape.requires(reachable_tensors(m, holder, depth=1)))


def _collated(m: Machine, sample: Value) -> Value:
    if isinstance(sample, SequenceValue):
        return SequenceValue(m, "list", [_collated(m, part) for part in sample.frozen_parts()])
    if isinstance(sample, Dictionary):
        joined = sample.copy(m)
        joined.slots = {key: _collated(m, part) for key, part in sample.slots.items()}
        return joined
    found = operand_tensors(m, sample) if sample.merges else []
    return operations.derive(m, "stack", found, keeps=FALSE) if found else Unknown("", FREE)
