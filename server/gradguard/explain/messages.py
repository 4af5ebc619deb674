"""Recognises torch's autograd errors and warnings, in old and new wordings."""

from __future__ import annotations

import re

from gradguard.explain.arrival import ARRIVAL_READINGS, NAN, read_nan
from gradguard.explain.overwritten import read_overwritten
from gradguard.explain.reading import FIND_IT, RUN_IT, Reading
from gradguard.rules import RULES

_OVERWRITTEN = r"has been modified by an in-?place operation|is at version \d+; expected version \d"

_FREED = Reading(
    "Backward went through the same operation twice",
    "The forward pass saves values that backward needs, and a backward frees them once it has "
    "used them. This backward reached an operation that an earlier backward had already freed.",
    clues=(
        "If the first iteration worked, a tensor probably carries its graph from one iteration "
        "into the next: a hidden state, a running sum of losses, a stored output, or a value "
        "computed before the loop.",
        "If it failed in the first iteration, two losses share a part of the forward pass.",
    ),
    advice=(
        FIND_IT,
        "`detach()` a tensor that should carry only its value. Add up losses that should both "
        "train the shared part, and call `backward()` once.",
        "Torch suggests `retain_graph=True`. That is right only for two backwards with no "
        "`step()` between them; in a loop it usually trades this error for another.",
    ),
    rules=("stale-graph", "backward-twice"),
)
_LEAF = (
    "A leaf is a tensor that you made yourself, such as a parameter or anything with "
    "`requires_grad=True`. Backward delivers gradients to it, so torch does not let it be "
    "overwritten while autograd is recording."
)
_AT_THE_WRITE = "The last line of your own code in the traceback is the write."
_BEFORE_THE_USE = (
    "The write came earlier, to the tensor that the view came from or to another view of it. The "
    "traceback shows where the view was next used."
)


def _leaf(*clues: str) -> Reading:
    advice = (RULES["inplace-on-leaf"].advice,)
    title = "A leaf tensor that requires grad was overwritten in place"
    return Reading(title, _LEAF, clues, advice, ("inplace-on-leaf",))


def _view(meaning: str, clue: str, advice: str = RULES["inplace-on-view"].advice) -> Reading:
    title = "A view that torch does not let you write to was overwritten in place"
    meaning = f"A view shares its memory with another tensor. {meaning}"
    return Reading(title, meaning, (clue,), (advice,), ("inplace-on-view",))


_PIECE = (
    "This one is one of several from a single call (`split`, `chunk`, `unbind`, or a `for` loop "
    "over a tensor). They share one node of the graph, which torch cannot rewrite for a write."
)
_NO_GRAD = (
    "This one was made under `torch.no_grad()`, and its memory was written outside it. Torch "
    "cannot tell whether the write belongs in the graph."
)
_NO_GRAD_ADVICE = (
    "Make the view and write to it on the same side of `torch.no_grad()`: inside for an update, "
    "outside if gradients should flow. Or `clone()` the view."
)
_DIRECTLY, _THROUGH_BASE = "is being modified inplace", "its base or another view of its base"
_SEVERAL = r".{0,80}(?:returns multiple views|multi-output)"

# Where two patterns end at the same place, the earlier one wins.
_READINGS: tuple[tuple[str, Reading], ...] = (
    (r"Trying to backward through the graph (?:a )?second time", _FREED),
    (
        r"a view of a leaf Variable that requires grad (?:is being|has been) used in an in-place",
        _leaf("The write went through a slice or a view, as in `w[0] = ...`.", _AT_THE_WRITE),
    ),
    (
        r"leaf Variable that requires grad (?:is being|has been) used in an in-place",
        _leaf(_AT_THE_WRITE),
    ),
    (
        r"leaf variable has been moved into the graph interior",
        _leaf(
            "This is how old releases of torch report a write through a slice, as in `w[0] = ...`. "
            "They notice only at backward, so the traceback does not show the write."
        ),
    ),
    (f"is a view and {_DIRECTLY}{_SEVERAL}", _view(_PIECE, _AT_THE_WRITE)),
    (f"is a view and {_THROUGH_BASE}{_SEVERAL}", _view(_PIECE, _BEFORE_THE_USE)),
    (f"created in no_grad mode and {_DIRECTLY}", _view(_NO_GRAD, _AT_THE_WRITE, _NO_GRAD_ADVICE)),
    (
        f"created in no_grad mode and {_THROUGH_BASE}",
        _view(_NO_GRAD, _BEFORE_THE_USE, _NO_GRAD_ADVICE),
    ),
    (
        r"This view was created inside a custom Function",
        _view(
            "This one came out of a custom `torch.autograd.Function` that returned its input or a "
            "view of it. A write would make torch skip that function's own backward.",
            "A module with a full backward hook returns such views too, so an `inplace=True` "
            "activation after it fails in this way.",
            "`clone()` the function's output, or use the out-of-place form (`inplace=False`).",
        ),
    ),
    (
        r"more than one element of the written-to tensor refers to a single memory location",
        _view(
            "This one comes from `expand` (or `broadcast_to`, `meshgrid` and the like), which "
            "copies nothing: many of its elements are one place in memory.",
            _AT_THE_WRITE,
            "`clone()` the expanded tensor before you write to it, make it with `repeat`, or use "
            "the out-of-place form (`a = a + b`).",
        ),
    ),
    (
        r"Detected call of `?lr_scheduler\.step\(\)`? before `?optimizer\.step\(\)",
        Reading(
            "The learning-rate scheduler stepped before the optimizer",
            "A scheduler sets the first learning rate when it is made, and each `step()` moves on "
            "to the next. Stepping it before the optimizer's first step skips the first rate.",
            clues=(
                "With a `GradScaler`, this warning also comes when the order is right: the scaler "
                "skips the optimizer's step while gradients overflow, as they often do at first.",
            ),
            advice=(RULES["scheduler-before-step"].advice,),
            rules=("scheduler-before-step",),
        ),
    ),
    (
        r"of (?:tensors|variables) does not require grad and does not have a grad_fn"
        r"|no graph nodes that require computing gradients",
        Reading(
            "The loss is not connected to anything that requires grad",
            "Backward follows the recorded operations from the loss to the parameters. This loss "
            "has none: the chain was cut, or never recorded.",
            advice=(
                RUN_IT,
                "Look between the model and the loss for `detach()`, `.data`, `.item()`, "
                "`.numpy()`, `torch.tensor(...)` or `argmax`, for a forward pass under "
                "`torch.no_grad()`, and for parameters that are all frozen.",
                "Do not set `loss.requires_grad = True`. The error goes, but no gradient reaches "
                "the model.",
            ),
            rules=("severed-graph",),
        ),
    ),
    *ARRIVAL_READINGS,
)


def recognise(text: str) -> Reading | None:
    """The last error in the text; a warning only if there is no error."""
    text = " ".join(text.split())  # terminals and mail programs wrap long messages
    patterns: list[tuple[str, Reading | None]] = [(_OVERWRITTEN, None), *_READINGS]
    found = [
        (match.end(), reading)
        for pattern, reading in patterns
        for match in re.finditer(pattern, text, re.IGNORECASE)
    ]
    found += [(match.end(), read_nan(match[1])) for match in re.finditer(NAN, text)]
    if not found:
        return None
    errors = [(end, r) for end, r in found if not (r and "scheduler-before-step" in r.rules)]
    _, reading = max(errors or found, key=lambda entry: entry[0])
    return reading or read_overwritten(text)
