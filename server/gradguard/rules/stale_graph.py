"""A tensor carries its graph into a later iteration or update.

In its hazard, `blame` is the first new work that uses the old `tensor`. It has `save` and
`backward`, and either `write` (variant "overwritten") or `earlier_backward` (variant "freed").
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.phrases import code, mention, tensor, the_backward
from gradguard.rules.wording.story import blamed, in_order, story_event


def _word(hazard: Hazard) -> Wording:
    # `tensor` is the one that is carried over, not the one that the old graph saved.
    old = f"{tensor(hazard, '')}, which" if hazard.tensor else "a tensor that"
    if hazard.variant == "overwritten" or (hazard.write and hazard.variant != "freed"):
        culprit = mention(hazard.write, hazard, "a write")
        damage = f"whose saved values {culprit} has overwritten"
        spoiling = story_event(
            "write",
            hazard.write,
            "this overwrites what the old graph saved",
            "overwrites a value that this graph saved",
        )
        ending = "Values that the old graph saved have been overwritten since"
    else:
        earlier, backward = hazard.earlier_backward, hazard.backward
        if earlier and backward and earlier.span == backward.span:
            damage = "which it has already freed"
        else:
            damage = f"which {mention(earlier, hazard, 'an earlier backward')} has already freed"
        spoiling = story_event(
            "earlier-backward",
            earlier,
            "the first time, this frees the old graph",
            "frees this graph",
        )
        ending = "The earlier backward has freed the values that the old graph saved"
    save = hazard.save
    return Wording(
        f"{code(hazard.blame)} uses {old} still carries the graph of an earlier iteration; "
        f"{the_backward(hazard)} goes back into that graph, {damage}",
        [
            story_event(
                "saved",
                save.event if save else None,
                "the old graph saves values here",
                "saves values for backward, as part of a graph",
                save.version if save else None,
            ),
            *in_order(
                spoiling,
                blamed(
                    "reuse",
                    hazard,
                    "the old graph joins the new one here",
                    f"uses {old} is still tied to the old graph",
                ),
            ),
            story_event(
                "backward",
                hazard.backward,
                "this backward goes back into the old graph",
                "goes back into the old graph, so torch raises an error",
                hazard.version,
            ),
        ],
        "A tensor remembers the operations that made it (its graph), and backward goes back "
        f"through all of them, even those of earlier iterations. {ending}, so torch raises an "
        "error.",
    )


RULE = Rule(
    "stale-graph",
    "A tensor carries its graph into a later iteration, whose backward goes back into it.",
    _word,
    "If only the value should carry over (a hidden state, a stored sample), `detach()` it; for "
    "a number that is only logged, use `.item()`. If gradients should flow through it, compute "
    "it afresh inside the loop. `retain_graph=True` rarely helps: the next step overwrites "
    "the weights that the old graph saved.",
)
