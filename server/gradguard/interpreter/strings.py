"""String methods and formatting. Names of layers and keys are often computed."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from gradguard.guards import OPAQUE
from gradguard.interpreter.arithmetic import bounded, is_tame, too_large
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.sequences import Lazy, SequenceValue
from gradguard.interpreter.symbols import Scalar, Symbol, key_of
from gradguard.interpreter.values import Arguments, Builtin, Const, Value

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_METHODS = frozenset(
    [
        "capitalize",
        "count",
        "endswith",
        "find",
        "format",
        "isdigit",
        "join",
        "lower",
        "lstrip",
        "partition",
        "removeprefix",
        "removesuffix",
        "replace",
        "rfind",
        "rpartition",
        "rsplit",
        "rstrip",
        "split",
        "startswith",
        "strip",
        "title",
        "upper",
    ]
)
_UNSURE: Any = object()


def attribute(m: Machine, text: Const, name: str) -> Value:
    if not isinstance(text.value, str):
        return m.unknown()

    def call(m: Machine, args: Arguments) -> Value:
        if name == "join" and isinstance(args.get(0), Lazy):
            args = Arguments([m.collect(args.first(m))])
        positional = [_plain(m, value) for value in args.positional]
        keywords = {key: _plain(m, value) for key, value in args.keywords.items()}
        if name not in _METHODS or any(v is _UNSURE for v in (*positional, *keywords.values())):
            return _composed(m, [text, *args.positional])
        if name == "format" and not (is_tame(text.value) and "{:{" not in text.value):
            return too_large(m)
        try:
            result = getattr(text.value, name)(*positional, **keywords)
        except (LookupError, TypeError, ValueError, AttributeError):
            return Scalar(OPAQUE)
        if isinstance(result, list | tuple):
            return SequenceValue(m, type(result).__name__, map(Const, result))
        return bounded(m, result)

    return Builtin(call)


def formatted(m: Machine, node: ast.JoinedStr) -> Value:
    parts: list[Value] = []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            value = m.evaluate(part.value)
            parts.append(value if part.format_spec is None else Scalar(OPAQUE))
        else:
            parts.append(m.evaluate(part))
    varying = [index for index, part in enumerate(parts) if type(part) is not Const]
    if len(varying) != 1:
        return _composed(m, parts)
    before, after = parts[: varying[0]], parts[varying[0] + 1 :]
    return for_each_option(m, parts[varying[0]], lambda part: _composed(m, [*before, part, *after]))


def _composed(m: Machine, parts: list[Value]) -> Value:
    if all(type(part) is Const for part in parts):
        return bounded(m, "".join(str(key_of(part)) for part in parts))
    symbol = next((part for part in parts if isinstance(part, Symbol)), None)
    if symbol is None:
        return Scalar(OPAQUE)
    return symbol.remember(("text", *map(key_of, parts)), lambda: Scalar(OPAQUE))


def _plain(m: Machine, value: Value) -> Any:
    if type(value) is Const:
        return value.value
    if isinstance(value, SequenceValue) and (items := value.exact(m)) is not None:
        parts = tuple(item.value if type(item) is Const else _UNSURE for item in items)
        return _UNSURE if any(part is _UNSURE for part in parts) else parts
    return _UNSURE
