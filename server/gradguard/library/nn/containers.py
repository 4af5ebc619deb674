"""Modules that hold other modules: Sequential, the lists and dictionaries, and the wrappers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.interpreter.builtins import set_named, variadic
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.classes import Instance, Model, ModelledClass, plain_set_attr
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import (
    NONE,
    YES,
    Arguments,
    Builtin,
    Const,
    Slice,
    Value,
    constant,
    is_none,
)
from gradguard.library.nn.distributed import BufferBroadcast, NoSync
from gradguard.library.nn.module import HOOKS, MODULE, forget_device, is_module, members
from gradguard.library.state import torch_state
from gradguard.library.tensor import tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def _items(m: Machine, container: Instance) -> SequenceValue:
    if not isinstance(container.contents, SequenceValue):
        container.contents = SequenceValue(m, "list")
        container.attrs["training"] = YES
    return container.contents


def _name_items(m: Machine, container: Instance) -> Instance:
    m.structure_version += 1
    for position, (value, _) in enumerate(_items(m, container).entries):
        value.take_name(container, f"[{position}]", 0)
    return container


def _initialise_list(m: Machine, container: Instance, args: Arguments) -> Value:
    items = _items(m, container)
    for given in args.values()[:1]:
        if not is_none(given):
            items.extend(m, given)
    return _name_items(m, container)


def _initialise_sequential(m: Machine, container: Instance, args: Arguments) -> Value:
    first = args.get(0)
    if isinstance(first, Dictionary):
        for name, layer, guard in first.entries(m):
            m.under(guard, _add_module, m, container, Arguments([name, layer]))
    else:
        _items(m, container).extend(m, variadic(m, args))
    return _name_items(m, container)


def _add_module(m: Machine, container: Instance, args: Arguments) -> Value:
    layer = args.get(1, "module") or m.unknown()

    def add(name: Value) -> None:
        if _position(m, container, constant(name, "")) is None:
            _items(m, container).add(m, layer)
        set_named(m, container, name, layer)

    return for_each_option(m, args.first(m, "name"), add)


def _set_child(m: Machine, container: Instance, args: Arguments) -> Value:
    """Children are attributes too, by their name or their number."""
    name, layer = str(constant(args.get(0))), args.positional[1]
    if (position := _position(m, container, name)) is not None:
        _items(m, container).set_item(m, Const(position), layer)
    container.put(m, name, layer)
    return NONE


def _position(m: Machine, container: Instance, name: str) -> int | None:
    children = [child for child, _ in _items(m, container).present(m)]
    if (named := container.attrs.get(name)) in children:
        return children.index(named)
    return int(name) if name.isdigit() and int(name) < len(children) else None


def _changing(method: str) -> Model:
    def change(m: Machine, container: Instance, args: Arguments) -> Value:
        # Unlike a list's, these methods take keywords. Only `insert` has two.
        named = sorted(args.keywords.items(), key=lambda item: item[0] != "index")
        given = Arguments([*args.positional, *(value for _, value in named)], open=args.open)
        _items(m, container).attr(m, method).call(m, given)
        return _name_items(m, container)

    return change


def _replace_item(m: Machine, container: Instance, args: Arguments) -> Value:
    _items(m, container).set_item(m, args.first(m), args.get(1) or m.unknown())
    return _name_items(m, container)


def _get_item(m: Machine, container: Instance, args: Arguments) -> Value:
    found = _items(m, container).item(m, args.first(m))
    if not isinstance(args.get(0), Slice) or not isinstance(found, SequenceValue):
        return found
    part = Instance(m, SEQUENTIAL if SEQUENTIAL in container.cls.mro else container.cls)
    part.contents, part.attrs["training"] = found, container.attr(m, "training")
    part.name, part.owner = container.name, container.owner
    return part


def _run_in_order(m: Machine, container: Instance, args: Arguments) -> Value:
    node, before, state = m.node, m.path, torch_state(m)
    slot = {"": args.first(m, "input")}
    items = _items(m, container)
    # Layers assigned as attributes are children too, in the order of their assignment.
    listed = {value for value, _ in items.entries}
    extra = [(v, g) for _, v, g in members(m, container) if is_module(v) and v not in listed]

    def apply(layer: Value) -> None:
        m.node, state.in_sequence = node, isinstance(layer, Instance) and layer.cls.node is None
        result = layer.call(m, Arguments([m.narrow(slot[""], strict=True)]))
        m.store(slot, "", result, before)

    if items.entries:  # nobody means the settings under which no layer at all was added
        m.logic.rule_out(m.logic.without(m.path, items.truth(m)))
    for layer, guard in items.present(m) or extra or [(m.unknown("layers"), 1)] * items.open:
        m.under(guard, apply, m.narrow(layer, strict=True))
    state.in_sequence = False
    return m.narrow(slot[""], strict=True)


def _initialise_dictionary(m: Machine, container: Instance, args: Arguments) -> Value:
    container.contents, container.attrs["training"] = Dictionary(m), YES
    return _update_dictionary(m, container, args)


def _update_dictionary(m: Machine, container: Instance, args: Arguments) -> Value:
    m.structure_version += 1
    if isinstance(contents := container.contents, Dictionary):
        for given in args.values()[:1]:
            if not is_none(given):
                contents.update(m, given)
        for key, value, _ in contents.entries(m):
            value.take_name(container, str(constant(key, "")), 0)
    return NONE


def _set_in_dictionary(m: Machine, container: Instance, args: Arguments) -> Value:
    if container.contents and len(args.positional) == 2:
        container.contents.set_item(m, *args.positional)
    return _update_dictionary(m, container, Arguments())


def _set_named_entry(m: Machine, container: Instance, args: Arguments) -> Value:
    if is_module(args.get(1)):
        return _set_in_dictionary(m, container, args)
    return plain_set_attr(m, args.after(container))


def _initialise_wrapper(m: Machine, wrapper: Instance, args: Arguments) -> Value:
    wrapper.attrs.update(training=YES, module=args.first(m, "module"))
    forget_device(m, wrapper)  # it moves the module's inputs, and may move the module
    torch_state(m).watches_gradients = True
    return NONE


def _initialise_ddp(m: Machine, wrapper: Instance, args: Arguments) -> Value:
    wrapper.state = BufferBroadcast(m, args)
    return _initialise_wrapper(m, wrapper, args)


def _no_sync(m: Machine, wrapper: Instance, args: Arguments) -> Value:
    return NoSync(wrapper.state) if isinstance(wrapper.state, BufferBroadcast) else Value()


def _forward_to_wrapped(m: Machine, wrapper: Instance, args: Arguments) -> Value:
    if isinstance(wrapper.state, BufferBroadcast):
        wrapper.state.run(wrapper)
    return wrapper.attr(m, "module").call(m, args)


def data_parallel(m: Machine, args: Arguments) -> Value:
    """The function, which wraps the module for one call."""
    inputs = args.get(1, "inputs") or m.unknown()
    given = inputs.frozen_parts() if isinstance(inputs, SequenceValue) else [inputs]
    wrapper = CLASSES["DataParallel"].call(m, Arguments([args.first(m, "module")]))
    return wrapper.call(m, Arguments(given, open="module_kwargs" in args.keywords))


def plain_callee(value: Value) -> Value:
    """So that a model which is wrapped on some paths only is still run once."""
    is_wrapper = isinstance(value, Instance) and value.cls in _WRAPPERS
    if isinstance(value, Instance) and is_wrapper and not {"forward", *HOOKS} & value.attrs.keys():
        writes = isinstance(value.state, BufferBroadcast) and any(value.state.saved_buffers())
        return value if writes else value.attrs.get("module", value)
    return value


def reparametrise(m: Machine, args: Arguments, suffix: str = "orig") -> Value:
    """`spectral_norm` and its kin: the layer still needs the parameter, but `weight` is a copy."""
    given = args.get(1, "name") or args.keywords.get("tensor_name")
    layer, name = args.first(m, "module"), str(constant(given, "weight"))

    def move(module: Value) -> None:
        if isinstance(module, Instance) and name in module.attrs:
            if not any(f"{name}_{each}" in module.attrs for each in ("orig", "original")):
                module.put(m, f"{name}_{suffix}", module.attr(m, name))
            module.put(m, name, tensors.foreign(m))

    for_each_option(m, layer, move)
    return layer


def compute_weight(m: Machine, args: Arguments) -> Value:
    """A mask or a parametrization makes `weight` in each forward, and may not save the original."""
    return reparametrise(m, args, "original")


def compute_weights(m: Machine, args: Arguments) -> Value:
    for pair, guard in m.collect(args.first(m, "parameters")).present(m):
        m.under(guard, compute_weight, m, Arguments(pair.unpack(m, 2)))
    return NONE


def compile_model(m: Machine, args: Arguments) -> Value:
    """The compiler traces the backward with autograd, so the same writes fail as without it."""
    return args.get(0, "model") or Builtin(compile_model)


_LIST_METHODS: dict[str, Model] = {
    "__init__": _initialise_list,
    "__getitem__": _get_item,
    "__setitem__": _replace_item,
    "__iadd__": _changing("extend"),
    "__setattr__": _set_child,
    "add_module": _add_module,
    **{name: _changing(name) for name in ("append", "extend", "insert")},
}
_DICTIONARY_METHODS: dict[str, Model] = {
    "__init__": _initialise_dictionary,
    "__setitem__": _set_in_dictionary,
    "__setattr__": _set_named_entry,
    "add_module": _set_in_dictionary,
    "update": _update_dictionary,
}
_WRAPPER_METHODS: dict[str, Model] = {
    "__init__": _initialise_wrapper,
    "forward": _forward_to_wrapped,
    "no_sync": _no_sync,
}
SEQUENTIAL = ModelledClass(
    "torch.nn.Sequential",
    {**_LIST_METHODS, "__init__": _initialise_sequential, "forward": _run_in_order},
    MODULE,
)
CLASSES = {
    "Module": MODULE,
    "Sequential": SEQUENTIAL,
    **{
        name: ModelledClass(f"torch.nn.{name}", methods, MODULE)
        for names, methods in (
            (("ModuleList", "ParameterList"), _LIST_METHODS),
            (("ModuleDict", "ParameterDict"), _DICTIONARY_METHODS),
            (("DataParallel",), _WRAPPER_METHODS),
            (("DistributedDataParallel",), {**_WRAPPER_METHODS, "__init__": _initialise_ddp}),
        )
        for name in names
    },
}
_WRAPPERS = (CLASSES["DataParallel"], CLASSES["DistributedDataParallel"])
