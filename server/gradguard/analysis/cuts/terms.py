"""Splits a loss into the numbers that it adds up. `(y - target.detach()).mean()` is one term."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from gradguard.autograd.graph import Derivation
from gradguard.interpreter.symbols import Scalar, Unknown
from gradguard.interpreter.values import Value, constant, is_none
from gradguard.library.naming import lineage
from gradguard.library.tensor import derivations
from gradguard.library.tensor.op_table import names
from gradguard.library.tensor.provenance import Provenance, Version
from gradguard.library.tensor.tensors import Tensor

_SUMS = names("add radd iadd add_ sub rsub isub sub_")
_FACTORS = names("mul rmul imul mul_")
_QUOTIENTS = names("div truediv itruediv div_")
_COPIES = names("neg clone to scale contiguous")
_TOTALS = names("sum mean")
_JOINS = names("stack cat")
_REDUCTIONS = _TOTALS | names("norm var std max min dot trace")
_LOSS = re.compile(r"(?i)loss$|cross_entropy|kl_div")


class Terms:
    def __init__(self, provenance: Provenance) -> None:
        self._provenance = provenance
        self._single: dict[Derivation, bool] = {}

    def of(self, loss: Iterable[Version]) -> Iterator[Version]:
        """The loss is a single number."""
        pending, seen = list(loss), set[object]()
        while pending:
            version = pending.pop()
            if (key := version.derivation or version.value) not in seen:
                seen.add(key)
                if (parts := self._parts(version)) is None:
                    yield version
                else:
                    pending += parts

    def _parts(self, version: Version) -> list[Version] | None:
        made, provenance = version.derivation, self._provenance
        if made is None or made.cut or not getattr(version.value, "is_whole", True):
            return None
        if made.operation in _SUMS:
            return provenance.operand(made, "input") + provenance.operand(made, "other")
        if made.operation in _FACTORS | _QUOTIENTS:
            return self._scaled(made, bool(version.edges))
        if made.operation in _COPIES:
            return provenance.operand(made, "input")
        if made.operation not in _TOTALS:
            return None
        parts = []
        for each in provenance.operand(made, "input"):
            inner = each.derivation
            if inner and inner.operation in _JOINS and not inner.cut:
                items = provenance.operand(inner, "tensors")
                if not all(map(self._is_single, items)):
                    return None
                parts += items
            elif self._is_single(each):
                parts.append(each)
            else:
                return None
        return parts

    def _scaled(self, made: Derivation, has_graph: bool) -> list[Version] | None:
        """The operand that the other only weights."""
        first, second = (self._provenance.operand(made, name) for name in ("input", "other"))
        for value, weight in ((first, second), (second, first))[: 1 + (made.operation in _FACTORS)]:
            if has_graph and not any(each.edges for each in weight):
                return value
            is_weight = not has_graph and all(map(self._is_weight, weight))
            if is_weight and value and all(map(self._is_single, value)):
                return value
        return None

    def _is_weight(self, version: Version) -> bool:
        """A number, a setting, or an argument: nothing that a call has computed."""
        if self._provenance.cuts([version]):
            return False
        if (made := version.derivation) and made.operation == derivations.AS_TENSOR:
            (version,) = self._provenance.inputs(made)
        value = version.value
        if not isinstance(value, Unknown):
            return not isinstance(value, Tensor) or version.derivation is None
        if value.formula or value.base is not value:
            return all(map(self._is_weight, self._provenance.sources(version)))
        parts = lineage(value)
        is_given = isinstance(parts[0], Unknown) and parts[0].named_at < 0 and not parts[0].owner
        return value.is_setting or (is_given and not any(getattr(p, "made_by", 0) for p in parts))

    def _is_single(self, version: Version) -> bool:
        value, made = version.value, version.derivation
        if isinstance(value, Tensor) and value.geometry:
            return all(size == 1 for size in value.geometry.shape)
        if made is None or isinstance(value, Scalar):
            return isinstance(value, Scalar) or bool(getattr(value, "is_setting", False))
        if made not in self._single:
            self._single[made] = False
            self._single[made] = self._gives_single(made)
        return self._single[made]

    def _gives_single(self, made: Derivation) -> bool:
        given = {name: value for name, value in made.inputs.items() if isinstance(value, Value)}
        if _LOSS.search(made.operation):
            is_old = "reduce" in given and not is_none(given["reduce"])
            reduction = constant(given["reduction"]) if "reduction" in given else "mean"
            return reduction in ("mean", "sum", "batchmean") and not is_old
        if made.operation in _REDUCTIONS and not given.keys() & {"dim", "other"}:
            return True
        is_elementwise = made.operation in _SUMS | _FACTORS | _QUOTIENTS | _COPIES
        is_kept = is_elementwise or made.cut == "detach" or made.operation in _TOTALS
        return is_kept and all(map(self._is_single, self._provenance.inputs(made)))
