"""Guesses from the text alone which files and functions are worth running.

Each function is one guess. Call it as `prefilter.f(...)`: tests/analysis/test_guesses.py switches
each off in turn, and needs a program that then fails. Code that is rejected here is not analysed
unless other code calls it, and that is recorded as a gap.
"""

from __future__ import annotations

import re

from gradguard.framework_table import STEP_DEFINITION, STEP_METHODS
from gradguard.library import name_guesses
from gradguard.source.files import SourceFile

# Files

_SCRIPT = re.compile(r"^(if __name__|[\w.]+\(|for |while |with )", re.MULTILINE)
_STARTS_TRAINING = re.compile(r"backward\(|\.step\(|\.fit\(|\bgrad\(")


def is_worth_analysing(source: SourceFile) -> bool:
    """Most files of a project neither train nor write to a tensor."""
    text = source.text
    if source.cells is not None or may_train(text):
        return True
    if name_guesses.may_use_torch(text):
        is_model = builds_in_place_layer(text) or builds_layer_in_forward(text)
        return is_script(text) or writes(text) or is_model
    return is_script(text) and name_guesses.may_lead_to_training(text)


def is_script(text: str) -> bool:
    """A file that calls something at its top level may start training in another file."""
    return bool(_SCRIPT.search(text))


def starts_training(text: str) -> bool:
    """The editor cannot analyse every importer of an open file, so it takes these first."""
    return bool(_STARTS_TRAINING.search(text))


# Code that trains

_BACKWARD = re.compile(r"backward\((?!ctx)|grad\(")
# A call of one of these can be a finding by itself.
_DIRECT_HAZARDS = ("set_detect_anomaly",)
_OPTIMIZER = re.compile(
    r"\.step\((\)|\w*closure|[\w.]*opt)"
    r"|[(,=] ?[\w.]*optim(i[sz]er)?\w{0,8}[,)]|optim\w*\.step\(|self\.\w*opt(im\w*)?\("
)


def may_train(text: str) -> bool:
    """Such code is followed in full, since the rules about gradients need the whole loop."""
    if any(name in text for name in _DIRECT_HAZARDS):
        return True
    return defines_framework_step(text) or uses_optimizer(text) or runs_backward(text)


def runs_backward(text: str) -> bool:
    """Not in a comment or an example, and not as a part of `no_grad` or `zero_grad`."""
    for match in _BACKWARD.finditer(text):
        before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        is_quoted = before.lstrip().startswith((">>>", "#")) or "`" in before
        if not (is_quoted or before.endswith(("def ", "no_", "zero_", "enable_", "save_for_"))):
            return True
    return False


def uses_optimizer(text: str) -> bool:
    """It steps one, or hands one to a helper that may have the backward."""
    is_mentioned = "opt" in text or ".step(" in text  # a quick first test
    return is_mentioned and bool(_OPTIMIZER.search(text))


def defines_framework_step(text: str) -> bool:
    """The framework runs the backward, so the text has none."""
    return bool(re.search(STEP_DEFINITION, text))


def takes_part_in_training(method: str) -> bool:
    """A subclass that only builds other parts trains as its base does, which is checked itself."""
    return bool(re.search(r"\.step\(|zero_grad|clip_grad|loss\w*\(|detach|def \w*step", method))


def may_pass_loss_to_helper(method: str) -> bool:
    """In a class with no backward of its own, such a method is the one that trains."""
    return "loss" in method.lower() and may_train(method)


# Code whose result is trained on

_LOSS = re.compile("|".join(("loss", "criterion", "penalty", *STEP_METHODS)), re.IGNORECASE)
_NOT_TRAINED = re.compile(
    r"valid|(^|_)(val|eval|test|log|plot|print|update|init|(build|make)(?!.*loss$))(_|$)"
)
_OF_TENSORS = re.compile(r"torch\.|Tensor|\bF\.|\bdim=")
_OF_PLAIN_DATA = re.compile(
    r"\.(item|numpy|tolist|cpu)\(|torch\.(rand|tensor\(\[|uint8)|random\.|inference"
    r"|^def \w+\((image|img|video)"
)
_PLAIN_WORK = re.compile(
    r"^__|(^|_)(val|log|init|make|nms|vis|ema|set|step|hook|post|pre)(_|$)|valid|eval|test|plot|print"
    r"|update|build|process|predict|infer|metric|draw|sampl|generat|load|convert|reset|decod|cache",
    re.IGNORECASE,
)


def is_trained_on(name: str) -> bool:
    """A backward can be assumed on the result of a forward or a loss."""
    return name in ("forward", "__call__") or (is_loss(name) and not is_never_trained(name))


def is_loss(name: str) -> bool:
    """A loss is written to be differentiated, even if no checked file does so."""
    return bool(_LOSS.search(name))


def is_never_trained(name: str) -> bool:
    """`val_loss` and `plot_loss` get no backward, so their writes do no harm."""
    return bool(_NOT_TRAINED.search(name))


def may_be_differentiated(name: str, text: str) -> bool:
    """Any other function of tensors may be, unless it is for decoding, measuring or drawing."""
    is_plain = _PLAIN_WORK.search(name) or _OF_PLAIN_DATA.search(text)
    return bool(_OF_TENSORS.search(text)) and not is_plain


def is_part_of_forward(method: str) -> bool:
    """An inherited `forward` may call `forward_features`."""
    return "forward" in method


def is_patched_forward(function: str) -> bool:
    """A function of `self` that is named like a forward is put in place of a library's."""
    return bool(re.match(r"def \w*forward\w*\(\s*self\b", function))


# Code that writes in place

_WRITING_CALL = re.compile(r"_\((?<!__\()|inplace|out=|\.data\b|load_state_dict|copyto\(")
_ASSIGNING_OPERATOR = re.compile(r"[-+*/@]=(?! *f?[\[\"'])")  # not with a list or a string
# An assignment to an item, but no annotation, and no key of a dictionary.
_ITEM_WRITE = re.compile(r"^[ \t]*[\w.,() ]*\[.*(?<![\"'])\] *=(?!=)", re.MULTILINE)
_IN_PLACE_LAYER = re.compile(r"inplace|(LU6?|Dropout\w*|Hard\w+)\([^()]*True")
_FORWARD = re.compile(r"def forward\(((?s:.*?))(?:\bdef |\nclass |\Z)")
_LAYER = re.compile(r"\bnn\.(Parameter|Linear|Conv\w+|Embedding|LSTM|GRU|RNN|Multihead\w+)\(")
_ATTRIBUTE_EDIT = re.compile(r".*self\.[\w.]+(?:\[.*\] *=|_\().*")


def writes(text: str) -> bool:
    """A forward that writes nothing in place cannot spoil its own backward."""
    if _WRITING_CALL.search(text):
        return True
    operators = _ASSIGNING_OPERATOR.finditer(text)
    if any(not follows_counter(text, operator.start()) for operator in operators):
        return True
    return ("] =" in text or "]=" in text) and bool(_ITEM_WRITE.search(text))


def follows_counter(text: str, position: int) -> bool:
    """`i += 1` after `i = 0` is common, and no reason to run a file."""
    name = text[text.rfind("\n", 0, position) + 1 : position].strip()
    return text.startswith("= 1\n", position + 1) and (f" {name} = 0\n" in text)


def builds_in_place_layer(text: str) -> bool:
    """With `nn.ReLU(True)`, the write is in the constructor's text and not in the forward's."""
    return bool(_IN_PLACE_LAYER.search(text))


def builds_layer_in_forward(text: str) -> bool:
    """Such a layer is new in each call, and so is never trained."""
    return any(_LAYER.search(match[1]) for match in _FORWARD.finditer(text))


def parameter_edits(constructor: str, whole_class: str) -> list[str]:
    """The lines of a constructor that may write a parameter while it requires grad."""
    lines = _ATTRIBUTE_EDIT.findall(constructor) if "Parameter" in whole_class else []
    return [line for line in lines if ".data" not in line and "init" not in line]
