"""What a Python kernel needs at a dispatch key that torch itself does not use."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import Any

import torch

from gradguard.tracer.patches import transparent_to_compiler
from gradguard.tracer.tensors import C

WRITES_KEY, SURVEY_KEY = "TESTING_ONLY_GenericMode", "TESTING_ONLY_GenericWrapper"
_DTYPES = {int: torch.int64, float: torch.float64, bool: torch.bool, complex: torch.complex128}


@cache
def let_others_fall_through(key: str) -> object:
    """Never undone: a thread that outlives the session still has the key."""
    # Higher-order operators (`cond`, flex attention) are dispatched in Python, by these keys.
    operators: Any = torch._ops
    keys_of, spare = operators.key_extractor, C._parse_dispatch_key(key)
    operators.key_extractor = transparent_to_compiler(lambda *args: keys_of(*args).remove(spare))
    library = C._dispatch_library("IMPL", "_", "")  # unlike a `Library`, it outlasts exit handlers
    library.fallback_fallthrough(key)
    return library


def operands_of(operator: Any, written: Collection[int] = ()) -> list[int]:
    """The positions of the tensors that it only reads."""
    return [
        position
        for position, argument in enumerate(operator._schema.arguments)
        if str(argument.type) in ("Tensor", "Optional[Tensor]")
        and position not in written
        and not argument.kwarg_only
    ]


def with_tensors(args: tuple[Any, ...], operands: list[int], operation: str) -> tuple[Any, ...]:
    for position in operands:
        if position < len(args) and type(args[position]) in _DTYPES:
            number = _as_tensor(args[position], operation, args)
            args = (*args[:position], number, *args[position + 1 :])
    return args


def _as_tensor(number: Any, operation: str, args: tuple[Any, ...]) -> torch.Tensor:
    """Torch had wrapped this number in a tensor that does not take part in type promotion."""
    other = next((value for value in args if isinstance(value, torch.Tensor)), None)
    with C.DisableTorchFunction():
        if operation == "copy_" or other is None or other.dim():
            dtype = _DTYPES[type(number)]
        else:
            dtype = torch.result_type(other, number)
        return torch.scalar_tensor(number, dtype=dtype, device="cpu")
