"""The transforms of `torch.func` that differentiate a function, or run it on a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gradguard.autograd.engine import Targets
from gradguard.guards import TRUE
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.functions import Wrapped
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import NO, Arguments, Builtin, Const, Value
from gradguard.library import modes
from gradguard.library.state import torch_state
from gradguard.library.tensor import shapes, tensors
from gradguard.library.tensor.operands import operand_tensors
from gradguard.library.tensor.tensors import Tensor

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def grad(m: Machine, args: Arguments) -> Value:
    """Also `grad_and_value`, `jacrev` and `hessian`, whose arguments are alike."""
    function, numbers = args.first(m, "func"), args.get(1, "argnums") or Const(0)
    positions = shapes.sizes_in(numbers) or ()
    has_aux = args.get(2, "has_aux") or NO
    return Builtin(lambda m, given: _differentiate(m, function, given, set(positions), has_aux))


def vjp(m: Machine, args: Arguments) -> Value:
    """Its backward is taken to run at once."""
    primals, has_aux = Arguments(args.positional[1:]), args.get(None, "has_aux") or NO
    return _differentiate(m, args.first(m), primals, set(range(len(primals.positional))), has_aux)


def jacfwd(m: Machine, args: Arguments) -> Value:
    """Forward mode saves nothing for its arguments."""
    return Builtin(lambda m, given: _differentiate(m, args.first(m, "func"), given, set(), NO))


def vmap(m: Machine, args: Arguments) -> Value:
    """The function sees one item of each batch, so no shape or layout carries over."""
    function = args.first(m, "func")

    def blur(tensor: Tensor) -> Value:
        return tensor.view(m).cover(m, None, tensors.STRIDED, is_whole=True)

    def run(m: Machine, given: Arguments) -> Value:
        items = [_map_tensors(m, value, blur) for value in given.positional]
        return _map_tensors(m, function.call(m, Arguments(items, given.keywords, given.open)), blur)

    return Builtin(run)


def _differentiate(
    m: Machine, function: Value, given: Arguments, positions: set[int], has_aux: Value
) -> Value:
    state, site, node, targets = torch_state(m), m.site(), m.node, Targets()

    def as_leaf(tensor: Tensor) -> Value:
        leaf = tensor.detach(m)
        state.tape.set_requires_grad(site, leaf, TRUE)
        targets[leaf.leaf()] = TRUE
        return leaf

    inputs = [
        _map_tensors(m, value, as_leaf) if position in positions else value
        for position, value in enumerate(given.positional)
    ]
    with_graph = Wrapped(function, modes.grad_mode(m, TRUE))
    result = with_graph.call(m, Arguments(inputs, given.keywords, given.open))
    m.node = node
    roots = operand_tensors(m, result.item(m, Const(0)) if has_aux.truth(m) else result)
    backward = state.engine.backward(site, roots, TRUE, targets)
    state.engine.keep_used_failures(backward, targets)
    return m.host.call_unknown(m, m.unknown_from("torch.func.grad"), given)


def _map_tensors(m: Machine, value: Value, change: Callable[[Tensor], Value]) -> Value:
    def one(option: Value) -> Value:
        if isinstance(option, SequenceValue):
            twin = SequenceValue(m, option.kind, open=option.open)
            twin.entries = [(_map_tensors(m, part, change), g) for part, g in option.entries]
            return twin
        if isinstance(option, Dictionary):
            copy = option.copy(m)
            copy.slots = {key: _map_tensors(m, part, change) for key, part in option.slots.items()}
            return copy
        return change(option) if isinstance(option, Tensor) else option

    return for_each_option(m, value, one)
