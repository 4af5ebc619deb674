"""Reads the details of "... has been modified by an inplace operation".

The message gives a type, a shape, maybe a node of the graph, and two versions. Together they
usually tell a weight that a step overwrote from an activation that a line of code overwrote.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from gradguard.explain.reading import FIND_IT, Reading
from gradguard.rules.wording import broadcast
from gradguard.rules.wording.needs import purpose

_DETAILS = re.compile(
    r"\[(?P<type>[\w.{}]{1,60}) ?\[(?P<shape>(?:\d{1,19}(?:, ?\d{1,19}){0,30})?)\]\]"
    r"(?:, which is output \d+ of (?P<node>[\w:]{1,200}),)?"
    r" is at version (?P<found>\d{1,19}); expected version (?P<expected>\d{1,19})"
)
_FAILED_NODE = re.compile(r"Error detected in ([\w:]{1,200})\.")

_TITLE = "A tensor that backward needs was overwritten in place"
_MEANING = (
    "The forward pass saves tensors that backward needs, without copying them. One of them was "
    "overwritten before backward got to it. The traceback shows the backward; torch does not say "
    "which line did the write."
)
_WEIGHT_RULES = ("step-before-backward", "stale-graph", "inplace-on-saved")
_VALUE_RULES = ("inplace-on-saved", "step-before-backward", "stale-graph")
_WEIGHT_ADVICE = (
    "`optimizer.step()` is an in-place write. If the first iteration fails, look for a step "
    "between a forward pass and a backward through it. Redo the forward pass after the step, or "
    "move the step after that backward and limit the backward with `inputs=`.",
    "If only a later iteration fails, look for a tensor that is kept from one iteration to the "
    "next, often with `retain_graph=True`, and `detach()` it.",
    "Do not just move both steps after both backwards. The error goes, but each network is "
    "then also trained on every other loss that reaches it.",
)
_VALUE_ADVICE = (
    "Look for `+=`, `x[i] = ...`, `inplace=True`, `out=` or a method that ends in an underscore. "
    "Use the out-of-place form (`x = x + y`), or `clone()` the tensor before the write.",
    "Do not write through `.data`. The error goes, but the gradient is wrong.",
)

# Nodes that save their own output keep their name in the message. For any other saved tensor,
# recent releases of torch name its latest node, which is the write's.
_SAVE_THEIR_OUTPUT = {
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Exp": "exp",
    "Sqrt": "sqrt",
    "Rsqrt": "rsqrt",
    "Reciprocal": "reciprocal",
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Norm": "norm",
    "LinalgVectorNorm": "norm",
}
_IN_PLACE_FORMS = {
    "Add": "`+=` or `add_`",
    "Sub": "`-=` or `sub_`",
    "Mul": "`*=`, `mul_` or an in-place dropout",
    "Div": "`/=` or `div_`",
    "MaskedFill": "`masked_fill_`",
    "Clamp": "`clamp_`",
    "IndexPut": "an assignment such as `x[mask] = ...`",
    "Scatter": "`scatter_`",
    "LeakyRelu": "`LeakyReLU(inplace=True)`",
    "Unsqueeze": "`unsqueeze_`",
    "Squeeze": "`squeeze_`",
}
_VIEWS = {"AsStrided", "Select", "Slice", "View", "UnsafeView", "Transpose", "Permute", "T"}


class _Details(NamedTuple):
    type: str  # "torch.cuda.FloatTensor", "CPUBoolType"
    shape: tuple[int, ...]
    node: str  # as printed; empty for a tensor that no recorded operation made
    found: int
    expected: int


class _Guess(NamedTuple):
    text: str
    is_weight: bool = False


def read_overwritten(text: str) -> Reading:
    """`text` has single spaces only."""
    if details := _details(text):
        guess = _guess(details)
        clues = [guess.text, _writes(details, guess.is_weight)]
    else:
        guess = _Guess("")
        clues = [
            "This message names no tensor: it is cut short, or comes from an old release of torch. "
            "Remember that `optimizer.step()` is an in-place write too."
        ]
    if failed := _FAILED_NODE.findall(text):
        clues.append(
            f"Anomaly mode's forward traceback (`{failed[-1]}`) shows the operation that saved the "
            "tensor. The write is on that line or, more often, on a later one."
        )
    advice, rules = (
        (_WEIGHT_ADVICE, _WEIGHT_RULES) if guess.is_weight else (_VALUE_ADVICE, _VALUE_RULES)
    )
    if details and _may_be_statistics(details):
        clues.append(f"It may also be a buffer. {broadcast.CAUSE} {broadcast.RAISES}")
        cure = f"If a distributed model is called twice before one backward: {broadcast.CURES}"
        return Reading(_TITLE, _MEANING, tuple(clues), (FIND_IT, cure, *advice), rules)
    return Reading(_TITLE, _MEANING, tuple(clues), (FIND_IT, *advice), rules)


def _details(text: str) -> _Details | None:
    if not (matches := list(_DETAILS.finditer(text))):
        return None
    match = matches[-1]
    shape = tuple(map(int, re.findall(r"\d+", match["shape"])))
    versions = int(match["found"]), int(match["expected"])
    return _Details(match["type"], shape, match["node"] or "", *versions)


def _may_be_statistics(details: _Details) -> bool:
    """Nothing in the message tells a batch norm's weight from its running statistics."""
    is_float = not re.search(r"Bool|Byte|Long|Int|Short", details.type)
    return is_float and not details.node and len(details.shape) == 1 and details.expected > 0


def _guess(details: _Details) -> _Guess:
    shape = f"`{list(details.shape)}`"
    if not details.node:
        return _guess_leaf(details, f"The tensor has shape {shape}")
    subject = f"The tensor has shape {shape} and comes from `{details.node}`"
    # "TBackward" in torch 1.8, "AsStridedBackward0" in later releases, "Clamp1" in 2.13
    node = re.sub(r"(?:Backward)?\d*$", "", details.node.rpartition("::")[2])
    # Initialising a layer's weight is a write, so it is never saved at version 0.
    if node in ("T", "AsStrided") and len(details.shape) == 2 and details.expected > 0:
        inputs, outputs = details.shape
        return _Guess(
            f"{subject}, as a transposed matrix does. A `Linear` layer saves its weight "
            f"transposed, so this is probably the weight of a `Linear({inputs}, {outputs})`"
            + (", or of a recurrent layer." if _recurrent(outputs, inputs) else "."),
            is_weight=True,
        )
    if operation := _SAVE_THEIR_OUTPUT.get(node):
        return _Guess(
            f"{subject}, so it is probably the output of `{operation}`. During backward, "
            f"`{operation}` needs its output {purpose(operation, 'output')}. Look at what is done "
            "to that output next, such as `out += residual` or an in-place dropout."
            + (
                " With `inplace=True`, the `relu` may itself be the write."
                if node == "Relu"
                else ""
            )
        )
    if node == "CopySlices":
        return _Guess(
            f"{subject}, which means a write to a part of it, such as `x[i] = ...`. That counts as "
            "a write to the whole tensor."
        )
    if node in _VIEWS:
        return _Guess(
            f"{subject}, so it is a slice or a view of another tensor. All views of a tensor share "
            "one count of writes: `x[i] = ...` spoils a saved `x[j]` as well."
        )
    if form := _IN_PLACE_FORMS.get(node):
        return _Guess(
            f"{subject}. Torch names either the operation that made the tensor or the last one "
            f"that wrote to it, so look first for {form}."
        )
    return _Guess(f"{subject}, so it is a result of the forward pass, not a weight.")


def _guess_leaf(details: _Details, subject: str) -> _Guess:
    shape = details.shape
    if re.search(r"Bool|Byte", details.type):
        return _Guess(f"{subject} and holds truth values, so it is probably a mask that is reused.")
    if re.search(r"Long|Int|Short", details.type):
        return _Guess(f"{subject} and holds integers, so it is probably indices or class labels.")
    subject += ", and no recorded operation made it"
    if details.expected == 0:
        return _Guess(
            f"{subject}. It had never been written before it was saved, unlike a layer's weight, "
            "so it is probably input data, a buffer, or a parameter that you made yourself."
        )
    if len(shape) == 1:
        what = (
            f"the weight of a normalisation layer, such as a `BatchNorm` with {shape[0]} features"
        )
    elif len(shape) == 2:
        rows, columns = shape
        layers = ", ".join([*_recurrent(rows, columns), f"a frozen `Linear({rows}, {columns})`"])
        what = f"the weight of {layers}, or a matrix that you multiply by yourself"
    elif 3 <= len(shape) <= 5:
        out, inputs, *kernel = shape
        size = kernel[0] if len(set(kernel)) == 1 else tuple(kernel)
        what = (
            f"the weight of a `Conv{len(kernel)}d({inputs}, {out}, {size})`, or else an input "
            "buffer that you refill"
        )
    else:
        what = "a parameter, such as a learned temperature"
    return _Guess(f"{subject}. It is probably {what}.", is_weight=True)


def _recurrent(rows: int, columns: int) -> list[str]:
    """A GRU stacks the weights of three gates, an LSTM of four."""
    return [
        f"{article} `{name}({columns}, {rows // gates})`"
        for article, name, gates in (("a", "GRU", 3), ("an", "LSTM", 4))
        if rows and rows % gates == 0
    ]


def _writes(details: _Details, is_weight: bool) -> str:
    count = details.found - details.expected
    text = (
        f"A tensor's version counts its in-place writes. This one was saved at version "
        f"{details.expected} and is now at {details.found}"
    )
    if count < 1:
        return f"{text}."
    text += f", so it was overwritten {({1: 'once', 2: 'twice'}).get(count, f'{count} times')}"
    if not is_weight:
        return f"{text}."
    if count == 1:
        other = ", or by `DistributedDataParallel`" if _may_be_statistics(details) else ""
        return f"{text}, probably by one `optimizer.step()`{other}."
    return f"{text}, probably by `optimizer.step()`. (One step of AdamW writes twice.)"
