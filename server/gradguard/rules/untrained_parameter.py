"""A parameter gets gradients that no step applies, or an optimizer is refused what it is given.

In its hazard, `blame` is the line that loses `tensor`; the variants are the keys of `_CAUSES`. A
silent one has `backward`, and may have the `step` that passes the parameter over. In the variants
of `_REFUSED`, `origin` builds the optimizer, unless `blame` does. `read` may use up a generator.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Wording
from gradguard.rules.wording.phrases import code, mention, parameters
from gradguard.rules.wording.story import blamed, story_event

_UNREGISTERED = "`parameters()` lists only what is registered with the module"
_OWN_LIST = "An optimizer keeps the very tensors that it was given, and looks for no others."
# By variant: what the blamed line does to the parameter, and why that loses it.
_CAUSES = {
    "container": (
        "keeps {} in a plain container, where its module does not see it",
        f"{_UNREGISTERED}, and a list, a tuple or a dictionary registers nothing.",
    ),
    "cast": (
        "stores a result computed from the parameter as {}, which its module does not register",
        f"{_UNREGISTERED}. A cast or any other operation gives a plain tensor, not a parameter.",
    ),
    "replaced": (
        "makes {} take the place of a parameter that the optimizer still holds",
        _OWN_LIST,
    ),
    "wrong-network": ("builds the optimizer from another network, without {}", _OWN_LIST),
    "rebuilt": (
        "builds {} anew for each forward, with new random values",
        f"{_OWN_LIST} A layer belongs in `__init__`.",
    ),
    "empty-group": (
        "gives the optimizer an empty group, and no other group holds {}",
        f"{_OWN_LIST} `parameters()` is a generator, which is empty once it has been read.",
    ),
    "spare-group": ("builds the optimizer without the group that holds {}", _OWN_LIST),
    "left-out": (
        "builds the only optimizer without {}, a new network that is put in train mode",
        _OWN_LIST,
    ),
    "never-stepped": (
        "builds an optimizer for {} that never steps",
        "`backward()` only computes gradients. The optimizer's `step()` changes the parameters.",
    ),
    "no-parameters": (
        "keeps {} in a plain container, where its module does not see it",
        f"{_UNREGISTERED}, and is a generator, which is empty once it has been read.",
    ),
    "spent": (
        "gives a generator that is read to its end before the optimizer gets it",
        "A generator, such as `parameters()`, is empty once it has been read. A list is not.",
    ),
    "non-leaf": (
        "makes {} the result of an operation",
        "Gradients gather only in leaves, the tensors that no operation made. A cast, a move to "
        "a device or a scaling must come before `requires_grad`, or inside `nn.Parameter(...)`.",
    ),
}
_REFUSED = {
    "no-parameters": "gets no parameter at all",
    "spent": "gets no parameter at all",
    "non-leaf": "gets a tensor that is no leaf",
}


def word(hazard: Hazard) -> Wording:
    cause, why = _CAUSES[hazard.variant]
    does = cause.format(parameters(hazard, "a parameter"))
    if refusal := _REFUSED.get(hazard.variant):
        if hazard.origin is None:
            raising = blamed("parameter", hazard, "torch raises here", refusal)
            raising = raising._replace(destination="where torch raises")
            return Wording(f"{code(hazard.blame)} {refusal}", [raising], why)
        effect = f"{mention(hazard.origin, hazard, '')} {refusal}"
    else:
        backward = mention(hazard.backward, hazard, "backward")
        effect = f"no step applies what {backward} computes for {'them' if hazard.others else 'it'}"
    lost = blamed("parameter", hazard, "the parameter is lost here", does)
    lost = lost._replace(destination="where the parameter is lost")
    read = story_event(
        "read", hazard.read, "the generator is used up here", "uses up the generator"
    )
    causes = [read, lost]
    if hazard.variant == "spent":
        made = "the generator is made"
        causes = [lost._replace(label=f"{made} here", destination=f"where {made}"), read]
    refusing = story_event("origin", hazard.origin, "torch raises here", refusal or "")
    return Wording(
        f"{code(hazard.blame)} {does}, so {effect}",
        [
            *causes,
            refusing and refusing._replace(destination="where torch raises"),
            story_event(
                "backward", hazard.backward, "it gets a gradient here", "gives it a gradient"
            ),
            story_event("step", hazard.step, "this step passes it over", "passes it over"),
        ],
        why,
    )
