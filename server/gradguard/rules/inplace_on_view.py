"""A write to a view that torch forbids.

In its hazard, `blame` is the write. It may have `origin`, where the view is made. The variant is
"multi-output", "expanded", "no-grad", "custom-function" or "gradient"; or "base", if the write hits
the memory of such a view, which is used later.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.phrases import code, mention, tensor
from gradguard.rules.wording.story import blamed, story_event

# For each variant: what the view is, what made it, and why torch objects.
_VIEWS = {
    "multi-output": (
        "one of several views that a single call returned",
        "returns several views of one tensor",
        "The pieces from `split`, `chunk` or `unbind` (which a `for` loop over a tensor uses) are "
        "views that share one node of the graph. Torch cannot rewrite that node for a write to "
        "one piece, so it raises an error.",
    ),
    "base": (
        "whose memory a view still shows that torch cannot bring up to date",
        "makes a view that must not change afterwards",
        "A piece from `split`, `chunk` or `unbind`, or a view made under `no_grad`, is tied to the "
        "values that it was made from. Once they are written, torch raises an error the next time "
        "that the view is used in a graph.",
    ),
    "custom-function": (
        "a view that a custom `Function` returned",
        "returns its input, or a view of it",
        "A write to this view would replace the `Function`'s own backward with that of a plain "
        "view, so torch raises an error.",
    ),
    "expanded": (
        "an expanded view whose elements share memory",
        "repeats elements without copying them",
        "`expand` copies nothing: many elements of its result are one place in memory. A write "
        "would put several values in that place, so torch raises an error.",
    ),
    "gradient": (
        "the gradient of a sum, whose elements share memory",
        "hands back one number, repeated without copying",
        "The gradient that a custom `backward` gets is not its own. That of a `sum` is an expanded "
        "view: all its elements are one place in memory, so a write to it raises an error.",
    ),
    "no-grad": (
        "a view that was made under `torch.no_grad()`",
        "makes a view while autograd is off",
        "The view was made while autograd was off, and is written while it is on. Torch cannot "
        "tell whether the write belongs in the graph, so it raises an error.",
    ),
}


def _word(hazard: Hazard) -> Wording:
    view, phrase, why = _VIEWS.get(hazard.variant, _VIEWS["multi-output"])
    target = f"{tensor(hazard, '')}, {view}" if hazard.tensor else view
    origin = f" ({mention(hazard.origin, hazard, '')})" if hazard.origin else ""
    return Wording(
        f"{code(hazard.blame)} overwrites {target}{origin}; torch forbids that",
        [
            story_event("origin", hazard.origin, f"this {phrase}", phrase),
            blamed(
                "write",
                hazard,
                "overwritten in place here",
                "overwrites the view, so torch raises an error",
            ),
        ],
        why,
    )


RULE = Rule(
    "inplace-on-view",
    "A view that torch does not let you write to is overwritten in place.",
    _word,
    "Use the out-of-place form (`a = a + 1`), or `clone()` the view before writing. Neither "
    "changes the tensor that the view came from; if that should change, write to a slice of it "
    "(`x[:, :n] += 1`).",
)
