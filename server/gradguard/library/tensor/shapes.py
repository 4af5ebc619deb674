"""The geometry of each operation's result, for programs whose sizes are constants.

A rule raises LookupError when something that it needs is not known.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from math import prod
from typing import TYPE_CHECKING, Any, TypeVar

from gradguard import limits
from gradguard.guards import TRUE
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import Const, Value, constant, is_none
from gradguard.library.tensor.geometry import (
    Geometry,
    Shape,
    broadcast,
    dense,
    elementwise,
    product,
    replaced,
)

if TYPE_CHECKING:
    from gradguard.library.tensor.op_table import Op

T = TypeVar("T")


class Call:
    """The arguments of an operation, as numbers and geometries."""

    __slots__ = ("bound", "op")

    def __init__(self, op: Op, bound: dict[str, Value]) -> None:
        self.op, self.bound = op, bound

    @property
    def input(self) -> Geometry:
        return self.tensor(0)

    def value(self, key: str | int) -> Value | None:
        return self.bound.get(key if isinstance(key, str) else self.op.arguments[key].lstrip("*"))

    def tensor(self, key: str | int) -> Geometry:
        return _known(geometry_of(self.value(key)))

    def tensors(self) -> list[Geometry]:
        return [_known(geometry_of(part)) for part in _known(_parts(self.value(0)))]

    def sizes(self, key: str | int, default: Shape | None = None) -> Shape:
        value = self.value(key)
        return _known(default if is_none(value) else sizes_in(value))

    def number(self, key: str | int, default: int | None = None) -> int:
        return self.sizes(key, None if default is None else (default,))[0]

    def flag(self, name: str) -> bool:
        return name in self.bound and bool(_known(constant(self.bound[name])))

    def each_axis(self, name: str, count: int, default: Shape | None = None) -> Shape:
        return (self.sizes(name, default) * count)[:count]


def result_of(name: str, call: Call) -> Geometry | None:
    """Of a fresh tensor or a view. For `reshape` and its kin, no strides means a copy or doubt."""
    rule = _rule(name)
    return attempt(rule, call) if rule else None


def pieces_of(name: str, call: Call) -> list[Geometry] | None:
    return attempt(_pieces, name, call)


def weight_of(layer: str, constructor: Call) -> Geometry | None:
    return attempt(_weight, layer, constructor)


def of_sizes(sizes: list[Value]) -> Geometry | None:
    """Of a new tensor, from `(2, 3)` or `((2, 3),)`."""
    shape = sizes_in(sizes[0]) if len(sizes) == 1 else _numbers(sizes)
    return attempt(dense, shape) if sizes and shape is not None else None


def of_data(data: Value | None) -> tuple[Shape, set[type]]:
    """The shape of nested lists of constants, and the types of those."""
    if type(data) is Const:
        return (), {type(data.value)}
    items = [of_data(part) for part in _known(_parts(data))]
    return (len(items), *items[0][0]), set[type]().union(*(types for _, types in items))


def attempt(rule: Callable[..., T], *args: Any) -> T | None:
    try:
        return rule(*args)
    except (LookupError, ValueError, ZeroDivisionError):  # not known, or torch would refuse
        return None


def geometry_of(value: Value | None) -> Geometry | None:
    found = {getattr(option, "geometry", None) for option, _ in options_of(value)} if value else ()
    return next(iter(found)) if len(found) == 1 else None


def sizes_in(value: Value | None) -> Shape | None:
    """A number, or a sequence of them, also as the only item of `*sizes`."""
    parts = _parts(value)
    if parts is not None and len(parts) == 1:
        return sizes_in(parts[0])
    return _numbers([value] if parts is None else parts)


def _numbers(values: Iterable[Value | None]) -> Shape | None:
    numbers = tuple(map(constant, values))
    return numbers if all(type(number) is int for number in numbers) else None


def _parts(value: Value | None) -> list[Value] | None:
    if not isinstance(value, SequenceValue) or value.open:
        return None
    is_sure = all(guard in (TRUE, value.born_under) for _, guard in value.entries)
    return value.frozen_parts() if is_sure else None


def _known(value: T | None) -> T:
    if value is None:
        raise LookupError
    return value


def _fresh(shape: Shape, *sources: Geometry) -> Geometry:
    """For kernels that may follow the layout of an input that is not contiguous."""
    is_plain = len(shape) < 2 or all(source.is_contiguous() for source in sources)
    return dense(shape) if is_plain else Geometry(shape, None)


def _elementwise(call: Call) -> Geometry:
    given = (call.bound.get(name) for name in call.op.arguments)
    return elementwise([_known(geometry_of(v)) for v in given if v and type(v) is not Const])


def _composite(call: Call) -> Geometry:
    """Elementwise, but made of several kernels."""
    given = (call.bound.get(name) for name in call.op.arguments)
    operands = [_known(geometry_of(v)) for v in given if v and type(v) is not Const]
    return _fresh(broadcast(*(operand.shape for operand in operands)), *operands)


def _loss(call: Call) -> Geometry:
    reduction = _known(constant(call.bound.get("reduction", Const("mean"))))
    return _composite(call) if reduction == "none" else dense(())


def _class_loss(call: Call) -> Geometry:
    reduction = _known(constant(call.bound.get("reduction", Const("mean"))))
    return dense(call.input.without(1).shape if reduction == "none" else ())


def _reduction(call: Call, dims: Shape | None = None) -> Geometry:
    shape = call.input.shape
    if "other" in call.bound:
        return _elementwise(call)
    axes = [call.input.axis(d) for d in call.sizes("dim", dims or tuple(range(len(shape))))]
    if call.flag("keepdim"):
        return dense([1 if d in axes else size for d, size in enumerate(shape)])
    return dense(call.input.without(*axes).shape)


def _cat(call: Call) -> Geometry:
    parts, dim = call.tensors(), call.number("dim", 0)
    shape = replaced(parts[0].shape, dim, sum(part.shape[dim] for part in parts))
    return dense(shape) if len(shape) < 4 else _fresh(shape, *parts)


def _stack(call: Call) -> Geometry:
    parts, dim = call.tensors(), call.number("dim", 0)
    shape = replaced(parts[0].unsqueezed(dim).shape, dim, len(parts))
    return dense(shape) if len(shape) < 4 else _fresh(shape, *parts)


def _repeat(call: Call) -> Geometry:
    times, shape = call.sizes(1), call.input.shape
    return dense(
        [a * b for a, b in zip((1,) * (len(times) - len(shape)) + shape, times, strict=True)]
    )


def _pad(call: Call) -> Geometry:
    shape, amounts = list(call.input.shape), call.sizes("pad")
    for position, amount in enumerate(amounts):
        shape[-1 - position // 2] += amount
    return _fresh(tuple(shape), call.input)


def _einsum(call: Call) -> Geometry:
    terms, result = _known(constant(call.value(0))).replace(" ", "").split("->")
    sizes: dict[str, int] = {}
    for position, term in enumerate(terms.split(","), 1):
        for letter, size in zip(term, call.tensor(position).shape, strict=True):
            sizes[letter] = max(size, sizes.get(letter, 1))
    shape = tuple(sizes[letter] for letter in result)
    # It is a batched product, whose dimensions are then put in the order that was asked for.
    is_in_order = list(result) == [letter for letter in sizes if letter in result]
    return dense(shape) if is_in_order and len(result) < len(sizes) else Geometry(shape, None)


def _windows(call: Call, kernel: Shape, stride: Shape) -> Shape:
    count = len(kernel)
    if constant(call.value("padding")) == "same":
        return call.input.shape[-count:]
    if call.flag("ceil_mode"):
        raise LookupError
    axes = zip(
        call.input.shape[-count:],
        kernel,
        call.each_axis("stride", count, stride),
        call.each_axis("padding", count, (0,)),
        call.each_axis("dilation", count, (1,)),
        strict=True,
    )
    return tuple((n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, step, pad, gap in axes)


def _convolution(call: Call) -> Geometry:
    weight = call.tensor("weight")
    channels, _, *kernel = weight.shape
    batch = call.input.shape[: -len(kernel) - 1]
    return _fresh((*batch, channels, *_windows(call, tuple(kernel), (1,))), call.input, weight)


def _pooling(count: int, is_adaptive: bool) -> Callable[[Call], Geometry]:
    def rule(call: Call) -> Geometry:
        sizes = call.each_axis("output_size" if is_adaptive else "kernel_size", count)
        sizes = sizes if is_adaptive else _windows(call, sizes, sizes)
        return _fresh(call.input.shape[:-count] + sizes, call.input)

    return rule


def _interpolate(call: Call) -> Geometry:
    shape, scale = call.input.shape, constant(call.value("scale_factor"))
    if isinstance(scale, int | float):
        return _fresh(shape[:2] + tuple(int(size * scale) for size in shape[2:]), call.input)
    return _fresh(shape[:2] + call.each_axis("size", len(shape) - 2), call.input)


def _reshaped(source: Geometry, sizes: Shape) -> Geometry:
    shape = source.resolve(sizes)
    return source.viewed_as(shape) or Geometry(shape, None)


def _flatten(call: Call, start: int = 0) -> Geometry:
    source = call.input if call.input.shape else dense((1,))
    first = source.axis(call.number("start_dim", start))
    last = source.axis(call.number("end_dim", -1)) + 1
    shape = source.shape
    return _reshaped(source, (*shape[:first], prod(shape[first:last]), *shape[last:]))


def _contiguous(source: Geometry, shape: Shape) -> Geometry:
    return dense(shape) if source.is_contiguous() else Geometry(shape, None)


def _unflatten(call: Call) -> Geometry:
    at, shape = call.input.axis(call.number("dim")), call.input.shape
    sizes = call.sizes("unflattened_size" if "unflattened_size" in call.bound else "sizes")
    return _reshaped(call.input, (*shape[:at], *sizes, *shape[at + 1 :]))


def _squeeze(call: Call) -> Geometry:
    shape = call.input.shape
    dims = call.sizes("dim", tuple(range(len(shape)))) if shape else ()
    return call.input.without(*(dim for dim in dims if shape[dim] == 1))


def _reversed(call: Call) -> Geometry:
    return call.input.permuted(range(len(call.input.shape))[::-1])


def _move(call: Call) -> Geometry:
    (source,), (destination,) = call.sizes(1), call.sizes(2)
    dims = list(range(len(call.input.shape)))
    dims.insert(call.input.axis(destination), dims.pop(source))
    return call.input.permuted(dims)


def _diagonal(call: Call) -> Geometry:
    source, dims = call.input, (call.number("dim1", 0), call.number("dim2", 1))
    rest, offset, strides = source.without(*dims), call.number("offset", 0), _known(source.strides)
    size = min(source.shape[dims[0]] + min(offset, 0), source.shape[dims[1]] - max(offset, 0))
    step = strides[dims[0]] + strides[dims[1]]
    return Geometry((*rest.shape, 1), (*_known(rest.strides), step)).narrowed(-1, size)


def _unfold(call: Call) -> Geometry:
    source, dim, size, step = call.input, call.number("dimension"), call.number(2), call.number(3)
    windows = source.narrowed(dim, (source.shape[dim] - size) // step + 1, step)
    strides = (*_known(windows.strides), _known(source.strides)[dim])
    return Geometry((*windows.shape, size), strides)


def _weight(layer: str, given: Call) -> Geometry:
    if layer == "Linear":
        return dense((given.number("out_features"), given.number("in_features")))
    if layer in ("Conv1d", "Conv2d", "Conv3d"):
        channels = given.number("in_channels") // given.number("groups", 1)
        kernel = given.each_axis("kernel_size", int(layer[-2]))
        return dense((given.number("out_channels"), channels, *kernel))
    if layer == "Embedding":
        return dense((given.number("num_embeddings"), given.number("embedding_dim")))
    if layer in ("LayerNorm", "RMSNorm"):
        return dense(given.sizes("normalized_shape"))
    return dense((given.number("num_channels" if layer == "GroupNorm" else "num_features"),))


def _pieces(name: str, call: Call) -> list[Geometry]:
    source, dim = call.input, call.number("dim", 0)
    length = source.shape[dim]
    if name == "unbind":
        return [source.without(dim)] * _few(length)
    sizes: Shape = call.sizes(1)
    if name in ("chunk", "split") and type(call.value(1)) is Const:
        size = -(-length // sizes[0]) if name == "chunk" else sizes[0]
        sizes = tuple(min(size, length - n * size) for n in range(_few(-(-length // size))))
    elif name == "tensor_split" and type(call.value(1)) is Const:
        sizes = tuple(length // sizes[0] + (n < length % sizes[0]) for n in range(_few(sizes[0])))
    elif name not in ("split", "split_with_sizes"):
        raise LookupError
    return [source.narrowed(dim, size) for size in sizes]


def _few(count: int) -> int:
    return _known(count if count <= limits.UNROLLED_PIECES else None)


@cache
def _rule(name: str) -> Callable[[Call], Geometry] | None:
    """A function and its layer go by one name here: `leaky_relu` and `LeakyReLU`."""
    if name == "Flatten":
        return lambda call: _flatten(call, start=1)
    key = name.lower().replace("_", "")
    if key.endswith(("pool1d", "pool2d", "pool3d")) and key.startswith(("ada", "avg", "maxp")):
        return _pooling(int(key[-2]), key.startswith("adaptive"))
    return next((rule for names, rule in _RULES.items() if key in names.split()), None)


_RULES: dict[str, Callable[[Call], Geometry]] = {
    """abs absolute acos acosh add addcdiv addcmul and asin asinh atan atan2 atanh ceil celu clamp
    clampmax clampmin clip cos cosh div divide elu eq erf erfc erfinv exp exp2 expit expm1 floor
    floordiv fmax fmin fmod frac ge gelu gt hardshrink hardsigmoid hardswish hardtanh hypot invert
    isfinite isinf isnan le leakyrelu lerp lgamma log log10 log1p log2 logaddexp logicaland
    logicalnot logicalor logit lt maximum minimum mish mod mul multiply nantonum ne neg negative or
    pow radd reciprocal relu relu6 remainder rmul round rsqrt rsub rtruediv selu sgn sigmoid
    sign silu sin sinc sinh softplus softshrink softsign sqrt square sub subtract tan tanh
    tanhshrink threshold truediv truedivide trunc where xlogy xor""": _elementwise,
    """logsoftmax softmax softmin cumprod cumsum logcumsumexp logsigmoid tril triu
    layernorm rmsnorm""": lambda call: dense(call.input.shape),
    "maskedfill": lambda call: dense(broadcast(call.input.shape, call.tensor("mask").shape)),
    "rpow": _composite,
    """alphadropout batchnorm batchnorm1d batchnorm2d batchnorm3d groupnorm indexadd indexcopy
    indexfill instancenorm instancenorm1d instancenorm2d prelu roll scatter scatteradd sort
    argsort""": lambda call: _fresh(call.input.shape, call.input),
    "clone dropout flip normalize": lambda call: elementwise([call.input]),
    """all amax amin any argmax argmin logsumexp max mean median min nanmean nansum norm prod std
    stdmean sum var varmean vectornorm""": _reduction,
    """bceloss bcewithlogitsloss binarycrossentropy binarycrossentropywithlogits huberloss kldiv
    kldivloss l1loss mseloss smoothl1loss""": _loss,
    "crossentropy crossentropyloss nllloss": _class_loss,
    "dist dot trace": lambda call: dense(()),
    "matmul mm bmm mv": lambda call: product(call.input, call.tensor(1)),
    "addmm addmv baddbmm": lambda call: product(call.tensor(1), call.tensor(2)),
    "linear": lambda call: dense(call.input.shape[:-1] + call.tensor("weight").shape[:-1]),
    "grucell rnncell lstmcell": lambda c: dense((*c.input.shape[:-1], c.number("hidden_size"))),
    "outer": lambda call: dense(call.input.shape + call.tensor(1).shape),
    "embedding": lambda call: dense(call.input.shape + call.tensor("weight").shape[1:]),
    "gather": lambda call: dense(call.tensor("index").shape),
    "indexselect": lambda c: dense(replaced(c.input.shape, c.number(1), prod(c.tensor(2).shape))),
    "topk": lambda c: dense(replaced(c.input.shape, c.number("dim", -1), c.number("k"))),
    "cosinesimilarity": lambda call: dense(
        dense(broadcast(call.input.shape, call.tensor(1).shape))
        .without(call.number("dim", 1))
        .shape
    ),
    "scaleddotproductattention": lambda call: Geometry(
        product(product(call.input, call.tensor(1).swapped(-1, -2)), call.tensor(2)).shape, None
    ),
    "cat concat concatenate": _cat,
    "stack": _stack,
    "repeat": _repeat,
    "pad": _pad,
    "einsum": _einsum,
    "conv1d conv2d conv3d": _convolution,
    "interpolate upsample": _interpolate,
    # Views
    "view reshape": lambda call: _reshaped(call.input, call.sizes(1)),
    "viewas reshapeas": lambda call: _reshaped(call.input, call.tensor(1).shape),
    "flatten": _flatten,
    "unflatten": _unflatten,
    "contiguous": lambda call: _contiguous(call.input, call.input.shape),
    "ravel": lambda call: _contiguous(call.input, (prod(call.input.shape),)),
    "squeeze": _squeeze,
    "unsqueeze": lambda call: call.input.unsqueezed(call.number("dim")),
    "t": _reversed,
    "mt mh adjoint": lambda call: call.input.swapped(-1, -2),
    "transpose swapaxes swapdims": lambda call: call.input.swapped(call.number(1), call.number(2)),
    "permute": lambda call: call.input.permuted(call.sizes(1)),
    "movedim moveaxis": _move,
    "expand broadcastto": lambda call: call.input.expanded(call.sizes(1)),
    "expandas": lambda call: call.input.expanded(call.tensor(1).shape),
    "narrow": lambda call: call.input.narrowed(call.number("dim"), call.number("length")),
    "select": lambda call: call.input.without(call.number("dim")),
    "diagonal": _diagonal,
    "unfold": _unfold,
}
