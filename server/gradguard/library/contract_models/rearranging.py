"""einops: a pattern is a reshape, a permutation and another reshape, and only the last may copy."""

from __future__ import annotations

import re
from functools import partial
from string import ascii_letters
from typing import TYPE_CHECKING, NamedTuple

from gradguard.autograd.graph import Restriction
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.classes import Instance, ModelledClass
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NONE, YES, Arguments, Builtin, Const, Value, constant
from gradguard.library.contract_models.calls import reduced
from gradguard.library.contracts import Entry, clauses
from gradguard.library.nn.module import MODULE
from gradguard.library.state import torch_state
from gradguard.library.tensor import factories, op_dispatch, roles, tensors
from gradguard.library.tensor.geometry import Geometry
from gradguard.library.tensor.tensors import Tensor

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_GROUP = re.compile(r"\(([^()]*)\)|([^\s()]+)")


class _Pattern(NamedTuple):
    """Each side lists its dimensions, and each dimension its axes. Those of size 1 are left out."""

    left: list[list[str]]
    right: list[list[str]]

    @property
    def axes(self) -> list[str]:
        return [axis for group in self.left for axis in group]

    @property
    def new_axes(self) -> list[str]:
        return [axis for group in self.right for axis in group if axis not in self.axes]

    def is_view(self, tensor: Tensor) -> bool:
        """Axes can be merged without a copy where they lie in memory one after the other."""
        runs = [self.axes] if tensor.layout == tensors.CONTIGUOUS else self._runs(tensor.geometry)
        merged = [group for group in self.right if len(group) > 1]
        return all(any(f" {' '.join(g)} " in f" {' '.join(r)} " for r in runs) for g in merged)

    def _runs(self, geometry: Geometry | None) -> list[list[str]]:
        if not (geometry and geometry.strides and len(geometry.shape) == len(self.left)):
            return self.left
        runs: list[list[str]] = []
        outer = None
        for group, size, stride in zip(self.left, geometry.shape, geometry.strides, strict=True):
            runs.append(runs.pop() + group if outer == size * stride else group)
            outer = stride
        return runs

    def layout(self) -> int:
        if [axis for group in self.right for axis in group] == self.axes:
            return tensors.CONTIGUOUS
        return tensors.STRIDED


def model_of(entry: Entry, contract: clauses.Rearranges) -> Value:
    function = partial(_FUNCTIONS[contract.function], entry)
    if not contract.is_layer:
        return Builtin(function, entry.qualified)

    def initialise(m: Machine, layer: Instance, args: Arguments) -> Value:
        layer.attrs["training"], layer.state = YES, args
        return NONE

    def forward(m: Machine, layer: Instance, args: Arguments) -> Value:
        given = layer.state if isinstance(layer.state, Arguments) else Arguments()
        return function(m, given.after(args.first(m, "input")))

    return ModelledClass(entry.qualified, {"__init__": initialise, "forward": forward}, MODULE)


def _parse(value: Value | None) -> _Pattern | None:
    text = constant(value)
    if not isinstance(text, str) or text.count("->") != 1:
        return None

    def side(text: str) -> list[list[str]]:
        text = text.replace("...", " .first .last ")  # it stands for any number of axes
        groups = ((inner or alone).split() for inner, alone in _GROUP.findall(text))
        return [[axis for axis in group if axis != "1"] for group in groups]

    left, right = text.split("->")
    return _Pattern(side(left), side(right))


def _rearrange(entry: Entry, m: Machine, args: Arguments) -> Value:
    pattern = _parse(args.get(1, "pattern"))

    def one(given: Value) -> Value:
        tensor = roles.tensor_for(m, given, False) if isinstance(given, Unknown) else given
        if not (pattern and isinstance(tensor, Tensor)):
            return factories.rearrangement(entry.name)(m, Arguments([given]))
        if not pattern.is_view(tensor):
            copy = factories.rearrangement(entry.name)(m, Arguments([tensor]))
            if tensor.layout == tensors.CONTIGUOUS and isinstance(copy, Tensor):
                copy.layout = tensors.CONTIGUOUS
            return copy
        view = tensor.view(m).cover(m, None, pattern.layout(), is_whole=True)
        if pattern.new_axes:
            state = torch_state(m)
            repeats = m.logic.assumption(f"{entry.claim}, and makes more than one copy")
            view.overlap = Restriction("expanded", m.site(), state.tape.time, view.history, repeats)
        return view

    return for_each_option(m, args.first(m, "tensor"), one)


def _reduce(entry: Entry, m: Machine, args: Arguments) -> Value:
    return reduced(m, entry, args.first(m, "tensor"), args.get(2, "reduction"))


def _einsum(entry: Entry, m: Machine, args: Arguments) -> Value:
    """Torch's, with the pattern last and a word for each axis."""
    *operands, pattern = args.positional or [m.unknown()]
    if isinstance(text := constant(pattern), str):
        letters = dict(zip(dict.fromkeys(re.findall(r"\w+", text)), ascii_letters, strict=False))
        pattern = Const(
            re.sub(r"\w+", lambda word: letters.get(word[0], ""), text).replace(" ", "")
        )
    return op_dispatch.einsum(m, Arguments([pattern, *operands]))


def _unpack(entry: Entry, m: Machine, args: Arguments) -> Value:
    """Plain slices, which unlike the pieces of `split` may be written."""

    def one(given: Value) -> Value:
        tensor = roles.tensor_for(m, given, False) if isinstance(given, Unknown) else given
        return tensors.Pieces(m, tensor, False) if isinstance(tensor, Tensor) else m.unknown()

    return for_each_option(m, args.first(m, "tensor"), one)


_FUNCTIONS = {
    "rearrange": _rearrange,
    "repeat": _rearrange,
    "reduce": _reduce,
    "einsum": _einsum,
    "unpack": _unpack,
}
