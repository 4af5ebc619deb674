"""`nn.Module`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import TRUE, Guard
from gradguard.interpreter.builtins import attribute_at_path, set_named
from gradguard.interpreter.choice import either_or, for_each_option, join, options_of, selectors
from gradguard.interpreter.classes import (
    Instance,
    Model,
    ModelledClass,
    Property,
    returns_none,
    returns_self,
)
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import (
    NO,
    NONE,
    YES,
    Arguments,
    Builtin,
    Const,
    Value,
    constant,
    flag,
    is_none,
)
from gradguard.library.exposure import Exposure
from gradguard.library.state import CPU, Listing, torch_state
from gradguard.library.tensor import backward, derivations, factories, roles, tensor_api
from gradguard.library.tensor.operands import one_tensor
from gradguard.library.tensor.tensors import STRIDED, Tensor

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

Member = tuple[str, Value, Guard]
HOOKS = ("_forward_pre_hooks", "_forward_hooks")


def is_module(value: Value | None) -> bool:
    return isinstance(value, Instance) and MODULE in value.cls.mro


def is_any_network(value: Value) -> bool:
    """A module, or an unknown value that has been used as one."""
    return is_module(value) or (isinstance(value, Unknown) and roles.is_network(value))


def members(m: Machine, module: Instance) -> Iterator[Member]:
    """What is registered directly in a module: submodules, tensors, and unknown networks."""
    slots: list[Member] = [(name, value, TRUE) for name, value in module.attrs.items()]
    if isinstance(module.contents, SequenceValue):
        slots += [
            (str(i), value, guard) for i, (value, guard) in enumerate(module.contents.entries)
        ]
    elif isinstance(module.contents, Dictionary):
        slots += [(str(key), value, TRUE) for key, value in module.contents.slots.items()]
    for name, slot, there in slots:
        if slot.takes_name:
            for value, guard in options_of(slot):
                if (
                    (isinstance(value, Tensor) and value.kind)
                    or is_module(value)
                    or (isinstance(value, Unknown) and roles.may_be_submodule(value, name))
                ):
                    yield name, value, m.logic.both(there, guard)


def walk(m: Machine, module: Instance) -> list[Member]:
    """The module and everything registered below it, each once, with dotted names."""
    version, known = torch_state(m).walks.get(module, (0, []))
    if version == m.structure_version:
        return known
    found: dict[Value, Member] = {module: ("", module, TRUE)}

    conditions = {TRUE}

    def visit(parent: Instance, prefix: str, there: Guard) -> None:
        m.steps += 1
        for name, value, guard in members(m, parent):
            conditions.add(when := m.logic.both(there, guard))
            if value not in found and m.logic.overlap(when, m.path):
                found[value] = prefix + name, value, when
                if isinstance(value, Instance):
                    visit(value, f"{prefix}{name}.", when)

    visit(module, "", TRUE)
    known = list(found.values())
    if len(conditions) == 1:
        torch_state(m).walks[module] = m.structure_version, known
    return known


def state_of(m: Machine, module: Value, kinds: tuple[str, ...]) -> list[tuple[str, Tensor, Guard]]:
    """The parameters or buffers of a module, known or not."""
    found = []
    for option, there in options_of(module):
        inside = walk(m, option) if isinstance(option, Instance) else [("", option, TRUE)]
        for name, value, guard in inside:
            if isinstance(value, Unknown):
                name, value = f"{name}.weight".lstrip("."), roles.weights_of(m, value)
            if isinstance(value, Tensor) and value.kind in kinds:
                found.append((name, value, m.logic.both(there, guard)))
    return found


def listing(
    find: Callable[[Machine, Value, Arguments], list[Member]],
    named: bool,
    lists_parameters: bool = False,
) -> Model:
    def model(m: Machine, module: Value, args: Arguments) -> Value:
        result = SequenceValue(m, "list")
        found = find(m, module, args)
        if lists_parameters:
            m.generators.add(result)
            torch_state(m).listings[result] = Listing(module, torch_state(m).tape.time, found)
        for name, value, guard in found:
            is_guess = isinstance(value, Tensor) and value in torch_state(m).guessed_weights
            label = m.unknown() if is_guess else Const(name)
            result.entries.append(
                (SequenceValue(m, "tuple", (label, value)) if named else value, guard)
            )
        return result

    return model


def forget_device(m: Machine, module: Value) -> None:
    """Code that was not followed may have moved it off the CPU, so that `.cpu()` now copies."""
    for option, _ in options_of(module):
        if isinstance(option, Instance) and is_module(option):
            for _, part, _ in walk(m, option):
                if isinstance(part, Tensor) and constant(part.device) == "cpu":
                    part.device = None


def note_kept_zeros(m: Machine, args: Arguments) -> None:
    """With `set_to_none=False`, a step also applies the zeros that a backward did not replace."""
    if args.get(0, "set_to_none") and constant(args.get(0, "set_to_none")) is not True:
        m.give_up(Reason.ZEROED_GRADIENTS)
        torch_state(m).watches_gradients = True


def zero_grad(m: Machine, module: Value, args: Arguments) -> Value:
    note_kept_zeros(m, args)
    state = torch_state(m)
    parts = [
        part for _, t, _ in state_of(m, module, ("parameter",)) for part in roles.covered_by(m, t)
    ]
    leaves = [part.leaf() for part in parts]
    if not isinstance(module, Instance) or module.open:
        leaves += [t.leaf() for each in state.optimizers for t in each.parameters(m)]
    state.ledger.clear(state.ledger_entry(), state.with_stand_ins(*leaves))
    return NONE


def requires_grad_(m: Machine, module: Value, args: Arguments) -> Value:
    wanted, tape = args.flag(m, 0, "requires_grad", True), torch_state(m).tape
    for _, tensor, guard in state_of(m, module, ("parameter",)):
        m.under(guard, tape.set_requires_grad, m.site(), tensor, wanted)
    return module


def load_state_dict(m: Machine, module: Value, args: Arguments) -> Value:
    # Without `strict`, or with `assign`, we cannot tell which tensors are written.
    surely = m.logic.without(args.flag(m, 1, "strict", True), args.flag(m, 2, "assign", False))
    for _, tensor, guard in state_of(m, module, ("parameter", "buffer")):
        for part in roles.covered_by(m, tensor):
            torch_state(m).loaded.add(part)
            m.under(
                m.logic.both(surely, guard), factories.write_quietly, m, part, "load_state_dict"
            )
    return m.unknown()


def _stored(*kinds: str) -> Callable[[Machine, Value, Arguments], list[Member]]:
    def find(m: Machine, module: Value, args: Arguments) -> list[Member]:
        found: list[Member] = [*state_of(m, module, kinds)]
        is_shallow = not args.flag(m, None, "recurse", True) or args.get(0) is NO
        return [member for member in found if not (is_shallow and "." in member[0])]

    return find


def _modules(m: Machine, module: Value, args: Arguments) -> list[Member]:
    assert isinstance(module, Instance)
    return [member for member in walk(m, module) if not isinstance(member[1], Tensor)]


def _children(m: Machine, module: Value, args: Arguments) -> list[Member]:
    assert isinstance(module, Instance)
    found = {value: (name, value, guard) for name, value, guard in reversed([*members(m, module)])}
    return [member for member in reversed(found.values()) if not isinstance(member[1], Tensor)]


class _Children(Dictionary):
    """`module._modules`."""

    def __init__(self, m: Machine, module: Value) -> None:
        assert isinstance(module, Instance)
        super().__init__(m)
        self.module = module
        for name, child, guard in members(m, module):
            if not child.merges and not any(child is known for known in self.slots.values()):
                m.under(guard, super().set_item, m, Const(name), child)
        self.open = isinstance(module.contents, SequenceValue) and module.contents.open

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        self.module.attr(m, "add_module").call(m, Arguments([index, value]))


def _parameter_table(m: Machine, args: Arguments) -> Value:
    """Through `module._parameters`, meta-learning puts computed tensors in the weights' place."""
    module = args.first(m)
    assert isinstance(module, Instance)
    m.give_up(Reason.PARAMETER_TABLE)
    module.attrs["_parameters"] = table = Unknown("_parameters", owner=module)
    Exposure(m, "call", table, [module])
    return table


def _call(m: Machine, module: Instance, args: Arguments) -> Value:
    node = m.node

    def after(hook: Value, guard: Guard, old: Value, *given: Value) -> Value:
        """What a hook returns takes the old value's place, on the paths where it is there."""
        answers: list[Value] = []
        m.node = node
        m.under(guard, lambda: answers.append(hook.call(m, Arguments([module, *given]))))
        new = for_each_option(m, answers[0], lambda v: old if is_none(v) else v) if answers else old
        return old if new is old else either_or(m, guard, new, old)

    for hook, guard in _hooks(m, module, "_forward_pre_hooks"):
        given = SequenceValue(m, "tuple", args.positional)
        if (changed := after(hook, guard, given, given)) is not given:
            args = Arguments(_replaced(m, changed, len(args.positional)), args.keywords)
    result = module.attr(m, "forward").call(m, args)
    for hook, guard in _hooks(m, module, "_forward_hooks"):
        result = after(hook, guard, result, SequenceValue(m, "tuple", args.positional), result)
    return result


def _replaced(m: Machine, answer: Value, count: int) -> list[Value]:
    """The arguments that a pre-hook returns. A single one needs no tuple."""

    def as_tuple(value: Value) -> Value:
        if isinstance(value, SequenceValue) and value.kind == "tuple":
            return value if len(value.exact(m) or ()) == count else m.unknown()
        return SequenceValue(m, "tuple", [value]) if count == 1 else m.unknown()

    return for_each_option(m, answer, as_tuple).unpack(m, count)


def _hooks(m: Machine, module: Instance, name: str) -> list[tuple[Value, Guard]]:
    hooks = module.attrs.get(name)
    return hooks.present(m) if isinstance(hooks, SequenceValue) else []


class HookHandle(Value):
    def __init__(self, hooks: SequenceValue, hook: Value) -> None:
        self.hooks, self.hook = hooks, hook

    def attr(self, m: Machine, name: str) -> Value:
        return Builtin(self._remove) if name == "remove" else m.unknown(name)

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        entry = m.path
        body(self)
        after, m.path = m.path, entry
        self._remove(m, Arguments())
        m.path = after

    def _remove(self, m: Machine, args: Arguments) -> Value:
        self.hooks.discard(m, self.hook)
        return NONE


def _register_hook(name: str) -> Model:
    def register(m: Machine, module: Instance, args: Arguments) -> Value:
        hooks = module.attrs.get(name)
        if not isinstance(hooks, SequenceValue):
            hooks = module.attrs[name] = SequenceValue(m, "list")
            hooks.born_under = module.born_under
        is_first = constant(args.keywords.get("prepend")) is True
        hooks.add(m, hook := args.first(m, "hook"), at=0 if is_first else None)
        return HookHandle(hooks, hook)

    return register


def _register(kind: str) -> Model:
    def register(m: Machine, module: Instance, args: Arguments) -> Value:
        value = args.get(1) or next((v for k, v in args.keywords.items() if k != "name"), NONE)

        def mark(option: Value) -> Value:
            if kind == "buffer" and (tensor := one_tensor(m, option)):
                tensor.kind = kind
                return tensor
            return option

        value = for_each_option(m, value, mark)
        return for_each_option(m, args.first(m, "name"), lambda n: set_named(m, module, n, value))

    return register


def _train(m: Machine, module: Instance, args: Arguments) -> Value:
    mode = flag(args.flag(m, 0, "mode", True))
    torch_state(m).has_evaluated |= mode is NO
    torch_state(m).mode_changes.append((torch_state(m).tape.time, mode is NO))
    module.put(m, "training", mode)
    if mode is YES and module.owner is None:
        torch_state(m).put_in_training[module] = None
    for _, child, guard in members(m, module):
        # A module that is in this mode already is most likely so throughout.
        if isinstance(child, Instance) and (
            child.attrs.get("training", YES) is not mode or child.overrides("train")
        ):
            m.under(guard, child.attr(m, "train").call, m, Arguments([mode]))
    return module


def _eval(m: Machine, module: Instance, args: Arguments) -> Value:
    module.attr(m, "train").call(m, Arguments([NO]))
    return module


def _move(device: Value | None = None, changes_type: bool = False) -> Model:
    def move(m: Machine, module: Instance, args: Arguments) -> Value:
        place, dtype = tensor_api.device_and_type(m, args)
        for _, tensor, _ in walk(m, module):
            if isinstance(tensor, Tensor):
                if target := place or device:
                    tensor.device = _device_after_move(m, tensor, target)
                tensor.is_float32 = tensor.is_float32 and not (dtype or changes_type)
                if "memory_format" in args.keywords:
                    _reorder(tensor)
        return module

    return move


def _reorder(weight: Tensor) -> None:
    """`channels_last` changes the strides of a convolution's kernel, and so of its result."""
    is_kernel = isinstance(weight.owner, Instance) and weight.owner.cls.inherits("torch.nn._ConvNd")
    if len(weight.geometry.shape) > 3 if weight.geometry else is_kernel and weight.name == "weight":
        weight.lay_out(weight.geometry and weight.geometry._replace(strides=None))
        weight.layout = STRIDED


def _device_after_move(m: Machine, tensor: Tensor, target: Value) -> Value:
    """`if use_cuda: model.cuda()` does not prove that the model is on a GPU."""
    if not isinstance(target, Const) or not m.logic.without(tensor.history.born_under, m.path):
        return target
    return either_or(m, m.path, target, tensor.device or m.unknown("device"))


def _type(m: Machine, module: Instance, args: Arguments) -> Value:
    return _move(tensor_api.device_of_type(args.first(m)), changes_type=True)(
        m, module, Arguments()
    )


def _apply(m: Machine, module: Instance, args: Arguments) -> Value:
    function, node = args.first(m, "fn"), m.node
    for _, part, guard in reversed(_modules(m, module, args)):
        if m.is_over_soft_limit:
            m.give_up(Reason.DROPPED_PASSES, node=node)
            m.host.cut_off(m, function, Arguments([module]), Reason.DROPPED_PASSES)
            break
        m.node = node
        m.under(guard, function.call, m, Arguments([part]))
    return module


def _state_dict(m: Machine, module: Instance, args: Arguments) -> Value:
    found = state_of(m, module, ("parameter", "buffer"))
    entries: dict[str, Value] = {
        name: derivations.record(m, tensor.detach(m), "state_dict", {"input": tensor}, "detach")
        for name, tensor, _ in found
    }
    return Dictionary(m, entries)


def _member_getter(find: Callable[[Machine, Value, Arguments], list[Member]]) -> Model:
    """`get_submodule` and its kin. A name that we cannot tell may be that of any member."""

    def get(m: Machine, module: Instance, args: Arguments) -> Value:
        def one(path: Value) -> Value:
            if isinstance(path, Const):
                return attribute_at_path(m, module, path)
            found = [value for _, value, _ in find(m, module, Arguments())]
            if len(found) <= limits.PICKED_ENTRIES:
                return join(m, zip(found, selectors(m, len(found)), strict=False))
            return m.host.call_unknown(m, Unknown("get_member", owner=module), args)

        return for_each_option(m, args.first(m, "target"), one)

    return get


def _set_submodule(m: Machine, module: Instance, args: Arguments) -> Value:
    path, layer = args.first(m, "target"), args.get(1, "module") or m.unknown()
    if not isinstance(text := constant(path), str):
        return m.host.call_unknown(m, Unknown("set_submodule", owner=module), args)
    parent, _, name = text.rpartition(".")
    attribute_at_path(m, module, Const(parent)).set_attr(m, name, layer)
    return NONE


def _initialise(m: Machine, module: Instance, args: Arguments) -> Value:
    module.attrs["training"] = YES
    return NONE


_BACKWARD_HOOKS = [
    f"register_{kind}_hook" for kind in ("backward", "full_backward", "full_backward_pre")
]
PARAMETERS = listing(_stored("parameter"), named=False, lists_parameters=True)
NAMED_PARAMETERS = listing(_stored("parameter"), named=True, lists_parameters=True)
MODULE = ModelledClass(
    "torch.nn.Module",
    {
        "training": YES,
        "_modules": Property(Builtin(lambda m, args: _Children(m, args.first(m)))),
        "_parameters": Property(Builtin(_parameter_table)),
        "_orig_mod": Property(Builtin(lambda m, args: args.first(m))),  # as if it were compiled
        "__init__": _initialise,
        "__call__": _call,
        "add_module": _register("module"),
        "register_module": _register("module"),
        "register_buffer": _register("buffer"),
        "register_parameter": _register("parameter"),
        "register_forward_hook": _register_hook("_forward_hooks"),
        "register_forward_pre_hook": _register_hook("_forward_pre_hooks"),
        "parameters": PARAMETERS,
        "named_parameters": NAMED_PARAMETERS,
        "buffers": listing(_stored("buffer"), named=False),
        "named_buffers": listing(_stored("buffer"), named=True),
        "modules": listing(_modules, named=False),
        "named_modules": listing(_modules, named=True),
        "children": listing(_children, named=False),
        "named_children": listing(_children, named=True),
        "get_parameter": _member_getter(_stored("parameter")),
        "get_buffer": _member_getter(_stored("buffer")),
        "get_submodule": _member_getter(_modules),
        "set_submodule": _set_submodule,
        "state_dict": _state_dict,
        "load_state_dict": load_state_dict,
        "zero_grad": zero_grad,
        "requires_grad_": requires_grad_,
        "train": _train,
        "eval": _eval,
        "apply": _apply,
        "to": _move(),
        "cpu": _move(CPU),
        "cuda": _move(Const("cuda")),
        "type": _type,
        **dict.fromkeys(("half", "double", "bfloat16"), _move(changes_type=True)),
        **dict.fromkeys(("float", "share_memory", "to_empty"), returns_self),
        "compile": returns_none,
        **dict.fromkeys(_BACKWARD_HOOKS, backward.register_hook),
    },
)
