"""Hand-made hazards, for tests of wording and reports."""

from gradguard.findings import Span
from gradguard.hazards import Call, Event, Hazard, Save

TRAIN, MODELS = "/project/train.py", "/project/models.py"


def span(line, code="x", column=1, file=TRAIN, cell=None):
    return Span(file, line, column, line, column + len(code), cell)


def event(line, code, calls=(), iteration=None, **place):
    return Event(span(line, code, **place), code, calls, iteration)


def call(line, code, **place):
    return Call(span(line, code, **place), code)


def gan(**changes):
    forward = event(14, "self.fc(x)", (call(25, "disc(fake)", column=11),), column=16, file=MODELS)
    hazard = Hazard(
        "step-before-backward",
        event(27, "opt_d.step()"),
        tensor="disc.fc.weight",
        save=Save(forward, "Linear", "weight"),
        backward=event(31, "g_loss.backward()"),
    )
    return hazard._replace(**changes)


GAN_LINES = {
    (MODELS, 14): "        return self.fc(x)",
    (TRAIN, 25): "g_loss = -disc(fake).mean()",
    (TRAIN, 26): "d_loss.backward()",
    (TRAIN, 27): "opt_d.step()",
    (TRAIN, 31): "g_loss.backward()",
}

# Each rule and variant, with the events that its module lists.
SHAPES = [
    ("inplace-on-saved", "", "save backward"),
    ("inplace-on-saved", "", "save"),
    ("inplace-on-saved", "unseen", "backward"),
    ("untracked-write", "", "save backward"),
    ("untracked-write", "", "save"),
    ("step-before-backward", "", "save backward earlier_backward"),
    ("step-before-backward", "fused", "save backward"),
    ("stale-graph", "overwritten", "save backward write"),
    ("stale-graph", "freed", "save backward earlier_backward"),
    ("backward-twice", "", "save earlier_backward"),
    ("inplace-on-leaf", "", "origin"),
    ("inplace-on-leaf", "view", ""),
    ("inplace-on-view", "multi-output", "origin"),
    ("inplace-on-view", "expanded", ""),
    ("inplace-on-view", "no-grad", "origin"),
    ("step-without-grad", "", "clear backward"),
    ("missing-zero-grad", "", "backward earlier_step"),
    ("gradient-leak", "", "backward earlier_backward"),
    ("misplaced-clip", "before-backward", "step backward"),
    ("misplaced-clip", "after-step", "step"),
    ("misplaced-clip", "scaled", "backward"),
    ("misplaced-clip", "scaled", ""),
    ("scheduler-before-step", "", "step"),
    ("anomaly-mode-left-on", "", ""),
    *(("severed-graph", each, "origin backward step") for each in ("term", "parameter")),
    *(("severed-graph", each, "backward") for each in ("no-graph", "unused", "unused-by-ddp")),
    *(("severed-graph", each, "") for each in ("no-graph", "unused", "unused-by-ddp", "inference")),
    ("severed-graph", "frozen", "backward"),
    ("severed-graph", "inference", "write"),
    *(
        ("untrained-parameter", each, "backward step")
        for each in ("container", "cast", "replaced", "rebuilt", "empty-group", "spare-group")
    ),
    ("untrained-parameter", "left-out", "backward step"),
    ("untrained-parameter", "wrong-network", "backward step"),
    ("untrained-parameter", "spent", "origin"),
    ("untrained-parameter", "never-stepped", "backward"),
    *(("untrained-parameter", v, f) for v in ("no-parameters", "non-leaf") for f in ("origin", "")),
    ("discarded-gradient", "", "backward step"),
    ("graph-accumulation", "container", "origin"),
    ("graph-accumulation", "sum", ""),
    ("non-finite-gradient", "masked", "backward"),
]


def shaped(rule, variant, fields, tensor="h", operation="relu"):
    events = {name: event(line, f"{name}()") for line, name in enumerate(fields.split(), 1)}
    if "save" in events:
        events["save"] = Save(events["save"], operation, "output")
    cut = "detach" if rule == "severed-graph" and fields else None
    return Hazard(rule, event(9, "blame()"), variant, tensor, cut=cut, **events)
