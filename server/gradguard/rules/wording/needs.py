"""Why an operation's backward needs the value that it saved, for a reader new to autograd."""

from __future__ import annotations

from gradguard.hazards import Save
from gradguard.rules.wording.phrases import quote

_GENERAL = "Backward works out gradients from values that the forward pass saved"
_NOUNS = {"internal": "an intermediate result", "buffer": "this buffer"}

# Operations, and for each role that they save what finishes "needs its input ...".
_PURPOSES: tuple[tuple[str, dict[str, str]], ...] = (
    (
        "relu",
        {"output": "to know where it was positive: the gradient passes only there"},
    ),
    (
        "leakyrelu prelu rrelu",
        dict.fromkeys(
            ("input", "output"), "to know where it was negative: the slope differs there"
        ),
    ),
    (
        "relu6 hardtanh clamp clampmin clampmax clip threshold",
        {"input": "to know which elements were cut off: those get no gradient"},
    ),
    (
        "gelu silu mish elu selu celu softplus hardswish hardsigmoid logsigmoid sin cos",
        dict.fromkeys(("input", "output"), "to know how steep the curve is at each element"),
    ),
    ("sigmoid", {"output": "`y`, because its slope is `y * (1 - y)`"}),
    ("tanh", {"output": "`y`, because its slope is `1 - y**2`"}),
    ("exp", {"output": "`y`, because its slope is `y` itself"}),
    ("sqrt", {"output": "`y`, because its slope is `1 / (2 * y)`"}),
    ("rsqrt", {"output": "`y`, because its slope is `-y**3 / 2`"}),
    ("reciprocal", {"output": "`y`, because its slope is `-y**2`"}),
    ("log", {"input": "`x`, because its slope is `1 / x`"}),
    ("square", {"input": "`x`, because its slope is `2 * x`"}),
    ("pow", {"input": "because the slope of `x**n` is `n * x**(n - 1)`"}),
    ("abs", {"input": "to know each element's sign"}),
    (
        "softmax logsoftmax softmin",
        {"output": "because its gradient is computed from the probabilities"},
    ),
    (
        "mul multiply matmul mm bmm mv dot outer einsum addmm baddbmm",
        dict.fromkeys(
            ("input", "weight", "buffer", "internal"),
            "because in a product, each factor's gradient is computed from the other factor",
        ),
    ),
    (
        "div divide truediv truedivide",
        {"input": "because the slopes of `a / b` are `1 / b` and `-a / b**2`"},
    ),
    (
        "linear lazylinear bilinear conv convolution convtranspose",
        {
            "weight": "to pass the gradient back to its input",
            "input": "to compute the gradient of its weight",
        },
    ),
    (
        "batchnorm syncbatchnorm layernorm groupnorm instancenorm rmsnorm",
        {
            "weight": "to pass the gradient back to its input",
            "input": "to follow how each element moved the statistics that it normalises by",
            "buffer": "because in eval mode it scales the gradient (it is also kept in training)",
        },
    ),
    (
        "rnn lstm gru rnncell lstmcell grucell",
        {
            "weight": "to pass the gradient back to its input and to earlier time steps",
            "input": "to compute the gradients of its weights",
        },
    ),
    (
        "embedding embeddingbag",
        {"input": "to know which rows were looked up: only those get a gradient"},
    ),
    (
        "index getitem gather indexselect takealongdim scatter scatteradd indexput setitem",
        {"input": "to know which positions to send the gradient back to"},
    ),
    (
        "maskedfill maskedselect where",
        {"input": "to know which elements were kept: only those get a gradient"},
    ),
    (
        "max min amax amin maximum minimum",
        dict.fromkeys(("input", "output"), "to know which element won: only it gets a gradient"),
    ),
    (
        "norm vectornorm normalize",
        dict.fromkeys(("input", "output"), "because the slope of a length is `x / norm(x)`"),
    ),
    ("checkpoint", {"input": "to run the checkpointed code again"}),
    ("std var", {"input": "to know how far each element lay from the mean"}),
    (
        "mseloss l1loss smoothl1loss huberloss bceloss binarycrossentropy bcewithlogitsloss "
        "binarycrossentropywithlogits crossentropy crossentropyloss nllloss",
        {"input": "because the gradient comes from comparing the prediction with the target"},
    ),
)


def why_saved(save: Save | None) -> str:
    """One sentence."""
    if not save or not save.operation:
        return f"{_GENERAL}."
    noun = _NOUNS.get(save.role, f"its {save.role}")
    if save.needs_gpu:
        return (
            f"On a GPU, {quote(save.operation)} runs as one fused kernel that keeps {noun} for "
            "backward, so code that runs on the CPU can fail there."
        )
    reason = purpose(save.operation, save.role) or "to work out its gradient"
    return f"During backward, {quote(save.operation)} needs {noun} {reason}."


def purpose(operation: str, role: str) -> str | None:
    """Takes any spelling: "leaky_relu_", "nn.LeakyReLU", "Conv2d"."""
    key = operation.rpartition(".")[2].replace("_", "").lower()
    for suffix in ("1d", "2d", "3d"):
        key = key.removesuffix(suffix)
    return next((roles.get(role) for names, roles in _PURPOSES if key in names.split()), None)
