"""Forward hooks on the parts of an unknown network. They run when the whole is called."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.guards import TRUE, Guard
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.functions import Partial
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Arguments, Builtin, Value
from gradguard.library.exposure import Exposure
from gradguard.library.nn import module as nn_module
from gradguard.library.state import torch_state
from gradguard.library.tensor import operations, roles
from gradguard.library.tensor.operands import Tensors, all_reachable_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def register(m: Machine, layer: Unknown, method: Unknown, args: Arguments) -> Value:
    Exposure(m, "call", method, args.values())  # the layer may also run out of sight
    hook, others = args.first(m, "hook"), 1 + (args.flag(m, None, "with_kwargs", False) == TRUE)

    def run(m: Machine, output: Arguments) -> Value:
        return hook.call(m, output.after(*(m.unknown() for _ in range(1 + others))))

    hooks = SequenceValue(m, "list", [runner := Partial(Builtin(run), Arguments())])
    torch_state(m).hooked_layers.append((layer, hooks))
    return nn_module.HookHandle(hooks, runner)


def run_all(m: Machine, network: Unknown, inputs: Tensors, weights: Tensors) -> Tensors:
    """What the hooks leave for the later layers: each layer's output, and what they return."""
    state, node = torch_state(m), m.node
    left: Tensors = []

    def run(hook: Value) -> None:
        output = Unknown("output")
        if requires := m.logic.both(state.tape.grad, state.tape.requires(inputs + weights)):
            output.tag = roles.Graph(
                operations.as_one_layer(m, inputs, weights, requires), requires
            )
        roles.tensor_for(m, output, is_sure=True)
        m.node = node
        found = all_reachable_tensors(m, [output, hook.call(m, Arguments([output]))])
        left.extend((tensor, m.logic.both(guard, m.path)) for tensor, guard in found)

    for layer, hooks in state.hooked_layers:
        if network in _wholes(layer):
            runs: Guard = state.unknown_call_does(network, "runs the hooked layer")
            for hook, there in hooks.present(m):
                m.under(m.logic.both(there, runs), for_each_option, m, hook, run)
    m.node = node
    return left


def _wholes(layer: Unknown) -> list[Value]:
    """The layer, and what it is a part of: by an attribute, or by a method such as `modules()`."""
    found: list[Value] = []
    value: Value | None = layer
    while isinstance(value, Unknown) and value not in found:
        found.append(value)
        value = value.made_by[0] if value.made_by else value.owner
    return found
