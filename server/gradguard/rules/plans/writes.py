"""Plans for in-place writes."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradguard.findings import FixPlan
from gradguard.hazards import Event, Hazard, Overwrite, Piece
from gradguard.rules.plans import parts
from gradguard.rules.plans.graphs import step_before_backward
from gradguard.rules.wording.phrases import quote

# Without the underscore, each of these gives the same values in a new tensor.
_HAS_TWIN = """
    abs acos add addbmm addcdiv addcmul addmm addmv addr asin atan atan2 baddbmm ceil clamp
    clamp_max clamp_min clip cos cosh cumprod cumsum div divide erf exp exp2 expm1 floor fmod frac
    index_add index_copy index_fill index_put lerp log log10 log1p log2 logit masked_fill
    masked_scatter mul multiply nan_to_num neg pow reciprocal relu remainder renorm round rsqrt
    scatter scatter_add scatter_reduce sigmoid sign sin sinh sqrt square squeeze sub subtract t tan
    tanh transpose tril triu true_divide trunc unsqueeze
"""
_UNSEEN = " (other references keep the old values)"


def _overwritten(hazard: Hazard) -> Iterator[FixPlan]:
    evidence = hazard.evidence
    if hazard.variant == "ddp":
        yield from _without_broadcast(hazard)
        return
    if hazard.variant == "library":
        return  # it swaps weights for other lines to use, so moving it changes what they compute
    if not evidence.overwrite.is_weight:
        yield from _new_tensor(hazard, evidence.overwrite.is_private)
    if saved := evidence.saved:
        title = f"Clone {parts.listed(piece.code for piece in saved)} where it is saved"
        title += (
            "" if evidence.can_copy else " (check that it is always a tensor, and only read there)"
        )
        yield parts.call_method(title, "clone", saved, evidence.can_copy)
    if evidence.delay or evidence.redo:
        yield from step_before_backward(hazard)


def _without_broadcast(hazard: Hazard) -> Iterator[FixPlan]:
    if wrapper := hazard.origin:
        title = "Set `broadcast_buffers=False` (each process then keeps its own buffers)"
        options = {"name": "broadcast_buffers", "value": "False"}
        yield FixPlan("argument", title, False, {"call": (wrapper.span,)}, options)


def _on_leaf(hazard: Hazard) -> Iterator[FixPlan]:
    write = hazard.blame
    title = "Write under `torch.no_grad()` (the write stays out of the graph)"
    facts = hazard.evidence.overwrite
    is_update = facts.is_update or hazard.observed
    untracked = [FixPlan("no-grad", title, False, {"write": (write.span,)})]
    if facts.carries_gradient:  # `no_grad` would silently stop the training of what made the value
        rebound = list(_new_tensor(hazard)) if facts.is_read_later or not facts.is_weight else []
        yield from rebound + untracked if rebound else ()
        return
    # `p = p - lr * p.grad` would run, and train nothing. An entry of a dictionary may be meant so.
    rebound = (
        []
        if is_update and not facts.is_item and (facts.is_weight or ".grad" in write.code)
        else list(_new_tensor(hazard))
    )
    yield from untracked + rebound if is_update and not facts.switch else rebound + untracked


def _on_view(hazard: Hazard) -> Iterator[FixPlan]:
    yield from _new_tensor(hazard)
    if (view := hazard.origin) and hazard.variant in ("expanded", "no-grad"):
        title = f"Clone the view {quote(view.code)} (its base keeps the old values)"
        yield parts.call_method(title, "clone", [Piece(view.span, view.code)])


def _new_tensor(hazard: Hazard, is_private: bool = False) -> Iterator[FixPlan]:
    """The ways to write to another tensor than the one that must stay as it is."""
    write, facts = hazard.write or hazard.blame, hazard.evidence.overwrite
    caveat = "" if is_private else _UNSEEN
    node = parts.parsed(write.code)
    if hazard.variant == "collective":
        yield from _clone_received(write, node, facts, caveat)
        return
    if switch := facts.switch or _switch_in(write, hazard.origin):
        title = f"Set `inplace=False` in {quote(switch.code)}{caveat}"
        yield FixPlan("inplace-flag", title, is_private, {"call": (switch.span,)})
        if facts.argument and "True" not in switch.code:  # the flag is set somewhere else
            title = f"Clone {quote(facts.argument.code)} before the write{_UNSEEN}"
            yield parts.call_method(title, "clone", [facts.argument])
        return
    is_array = facts.is_array or (
        hazard.observed
        and hazard.rule == "untracked-write"
        and not hazard.variant
        and ".data" not in write.code
    )
    if _has_out_of_place_form(node, facts.is_item) and not is_array:
        title, places = f"Make {quote(write.code)} out of place", {"write": (write.span,)}
        is_alike, is_operator = (
            facts.keeps_dtype and facts.keeps_layout,
            isinstance(node, ast.AugAssign),
        )
        if is_private and not is_alike:
            if is_operator:
                kept = f"{title}, and keep its dtype"
                yield FixPlan("out-of-place", kept, True, places, {"cast": "yes"})
            change = "its strides may change" if facts.keeps_dtype else "its dtype may widen"
            yield FixPlan("out-of-place", f"{title} ({change})", False, places)
        else:
            yield FixPlan("out-of-place", title + caveat, is_private, places)
        if is_alike or is_operator:
            return
    if name := _written_name(node) or _handed_to_a_library(node, hazard):
        method = "copy" if is_array else "clone"
        title = f"{method.capitalize()} {quote(name)} before the write{caveat}"
        options = {"name": name, "method": method}
        yield FixPlan("clone-first", title, is_private, {"write": (write.span,)}, options)


def _handed_to_a_library(node: ast.AST | None, hazard: Hazard) -> str:
    """The only argument of a call that overwrites what was saved before it."""
    is_saved_before = hazard.save and hazard.save.event.span != hazard.blame.span
    if not (hazard.inner_write and is_saved_before and isinstance(node, ast.Call)):
        return ""
    return getattr(node.args[0], "id", "") if len(node.args) == 1 and not node.keywords else ""


def _clone_received(
    write: Event, node: ast.AST | None, facts: Overwrite, caveat: str
) -> Iterator[FixPlan]:
    """A collective writes its first argument."""
    name = _written_name(next(iter(getattr(node, "args", ())), None))
    if name and not facts.is_list:
        title, options = f"Clone {quote(name)} before the write", {"name": name, "method": "clone"}
        yield FixPlan("clone-first", title + caveat, not caveat, {"write": (write.span,)}, options)


def _switch_in(*events: Event | None) -> Event | None:
    return next((e for e in events if e and "inplace=True" in e.code.replace(" ", "")), None)


def _has_out_of_place_form(node: ast.AST | None, is_item: bool) -> bool:
    if isinstance(node, ast.AugAssign):
        target: ast.expr = node.target
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        name, target = node.func.attr, node.func.value
        if not (name.endswith("_") and name[:-1] in _HAS_TWIN.split()):
            return False
    else:
        return False
    # A part of a tensor is written in place whatever the form.
    return not _is_data(target) and (is_item or not isinstance(target, ast.Subscript))


def _written_name(node: ast.AST | None) -> str:
    """The variable or attribute whose tensor is written, wholly or in part."""
    if isinstance(node, ast.AugAssign):
        node = node.target
    elif isinstance(node, ast.Assign) and len(node.targets) == 1:
        node = node.targets[0]
    elif isinstance(node, ast.Call):
        out = [keyword.value for keyword in node.keywords if keyword.arg == "out"]
        is_method = isinstance(node.func, ast.Attribute) and node.func.attr.endswith("_")
        node = out[0] if out else getattr(node.func, "value", None) if is_method else None
    while isinstance(node, ast.Subscript | ast.Attribute) and (
        isinstance(node, ast.Subscript) or _is_data(node)
    ):
        node = node.value
    name = ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute) else ""
    is_library = name.rpartition(".")[2] in ("torch", "init", "F", "functional")
    return name if name.replace(".", "_").isidentifier() and not is_library else ""


def _is_data(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "data"


PLANNERS: dict[str, parts.Planner] = {
    "inplace-on-saved": _overwritten,
    "untracked-write": _overwritten,
    "inplace-on-leaf": _on_leaf,
    "inplace-on-view": _on_view,
}
