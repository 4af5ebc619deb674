"""The graph is cut between trained parameters and a loss.

In its hazard, `blame` is the cut, and `cut` says of which kind. With no `cut`, none was found, and
`blame` is the line that raises. `tensor` is a parameter behind the cut, and `origin` makes it.

    no-graph        the loss has no `grad_fn`
    frozen          the same, because `blame` freezes every parameter
    unused          `autograd.grad` is asked about a tensor that the output does not depend on
    unused-by-ddp   DistributedDataParallel waits for a gradient that never comes
    inference       `write` saves or writes a tensor that was made in inference mode
    term            a term of the loss reaches none of the parameters that `step` updates
    parameter       the optimizer of `step` holds a parameter that never gets a gradient
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Wording
from gradguard.rules.wording.phrases import code, mention, parameters, tensor
from gradguard.rules.wording.story import blamed, story_event

# By kind: what the cut does, and why no gradient passes it.
CUTS = {
    "detach": (
        "takes a value out of the graph",
        "`detach()`, `.data` and `torch.tensor(...)` keep the value and drop its history.",
    ),
    "number": (
        "turns a tensor into plain numbers",
        "A Python number has no history, and wrapping it in a tensor again brings none back.",
    ),
    "discrete": (
        "has no derivative",
        "A comparison, an index or a cast to integers changes in jumps, so torch records nothing.",
    ),
    "no-grad": (
        "computes with gradients switched off",
        "While gradients are switched off, torch records no operation.",
    ),
    "inference": (
        "computes in inference mode",
        "In inference mode torch records no operation, and its tensors can never join a graph.",
    ),
    "gradient": (
        "gives gradients that have no graph",
        "Without `create_graph=True`, the result of `autograd.grad` is a constant.",
    ),
    "gather": (
        "gathers values without their graph",
        "`all_gather` copies values only, even those of its own rank.",
    ),
    "checkpoint": (
        "records nothing, as none of its inputs requires grad",
        "A reentrant checkpoint looks only at its inputs, not at the parameters inside it. "
        "`use_reentrant=False` has no such limit.",
    ),
}
_FOR_NUMPY = (
    "takes a value out of the graph for NumPy",
    "Torch cannot record what NumPy computes, and `numpy()` raises without the cut. Compute that "
    "part with torch's own functions.",
)
_WHY = "Backward follows the recorded operations from the loss to the parameters."
_NOT_FOUND = {
    "no-graph": "starts from a tensor that has no graph",
    "unused": "asks for the gradient of a tensor that its output's graph does not hold",
    "unused-by-ddp": "finds that the last backward gave {} no gradient, which DDP waits for",
    "inference": "needs a tensor that was made in inference mode",
}


def word(hazard: Hazard) -> Wording:
    name = tensor(hazard, "a trained parameter")
    made = story_event("parameter", hazard.origin, f"{name} is made here", f"makes {name}")
    if hazard.variant == "frozen":
        does, why = "freezes every parameter", "Torch records nothing for frozen parameters."
    elif hazard.cut:
        does, why = _FOR_NUMPY if hazard.is_for_numpy else CUTS[hazard.cut]
    else:
        what = _NOT_FOUND[hazard.variant].format(name)
        raising = blamed("backward", hazard, "torch raises here", f"{what}, so torch raises")
        return Wording(
            f"{code(hazard.blame)} {what}", [made, raising], f"{_WHY} Here no such way exists."
        )
    backward = mention(hazard.backward, hazard, "the backward")
    step = mention(hazard.step, hazard, "the step")
    lost = parameters(hazard, "a trained parameter")
    get, them = ("get", "them") if hazard.others else ("gets", "it")
    giver = backward if hazard.is_whole_loss else f"a term of {backward}"
    effect = {
        "unused": f"{backward} finds no way to the tensor that it asks about",
        "unused-by-ddp": f"{backward} gives {lost} no gradient, which DDP waits for",
        "inference": f"{mention(hazard.write, hazard, 'training')} cannot use the result",
        "term": f"{giver} gives no gradient to {lost}, though {step} is there to train {them}",
        "parameter": f"{lost} never {get} a gradient, though {step} is there to train {them}",
    }.get(hazard.variant, f"{backward} has no graph to follow")
    return Wording(
        f"{code(hazard.blame)} {does}, so {effect}",
        [
            made,
            blamed("cut", hazard, "the graph is cut here", does),
            story_event("reuse", hazard.write, "torch refuses the tensor here", "needs the result"),
            story_event(
                "backward", hazard.backward, "this backward stops at the cut", "stops at the cut"
            ),
            story_event(
                "step", hazard.step, "that gradient is missing here", "goes without that gradient"
            ),
        ],
        f"{_WHY} {why}",
    )
