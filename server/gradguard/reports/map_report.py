"""The gradient map as JSON, whose fields are public, and as text made from that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import isfinite
from os.path import commonprefix
from typing import Any

from gradguard.findings import Span
from gradguard.gradient_map import GradientMap, Loss, Place
from gradguard.reports.backwards import reason
from gradguard.reports.places import display_path
from gradguard.reports.terminal import printable, width
from gradguard.rules.wording.phrases import listing, quote

_Json = Mapping[str, Any]
_STATUSES = {"never-stepped": "NEVER STEPPED", "unreached": "UNREACHED"}
_LONG_PREFIX = 24
_NOTHING_RAN = "No backward fills a gradient, so nothing is trained."


def dump(gradient_map: GradientMap) -> dict[str, Any]:
    return {
        "losses": [_dump_loss(each) for each in gradient_map.losses],
        "groups": [
            {
                "name": group.name,
                "status": gradient_map.status(group),
                "updated_by_hand": group.is_updated_by_hand,
                "tensors": group.tensors,
                "values": group.values,
                "losses": list(group.losses),
                "cuts": list(group.cuts),
                "optimizers": list(group.optimizers),
                "gradient_norm": _dump_norm(group.gradient_norm),
                "made": group.made and _dump_place(group.made),
            }
            for group in gradient_map.groups
        ],
        "cuts": [
            {"kind": c.kind, "loss": c.loss, **_dump_place(c.place)} for c in gradient_map.cuts
        ],
        "optimizers": [
            {
                "name": each.name,
                "made": each.made and _dump_place(each.made),
                "step": each.step and _dump_place(each.step),
            }
            for each in gradient_map.optimizers
        ],
        "gaps": list(gradient_map.gaps),
    }


def render(data: _Json, if_empty: str = _NOTHING_RAN) -> str:
    lines = ["Gradient map"]
    for number, loss in enumerate(data.get("losses", ())):
        lines += ["", f"loss {number + 1}: {_mention(loss)}"]
        lines += (f"  {line}" for line in _about_loss(number, data))
    if data.get("losses") and data["groups"]:
        lines += ["", *_table(data)]
    elif not data.get("losses") and not data.get("gaps"):
        lines.append(if_empty)
    lines += (f"Not seen: {gap}." for gap in data.get("gaps", ()))
    return "".join(printable(line).rstrip() + "\n" for line in lines)


def _about_loss(number: int, data: _Json) -> Iterator[str]:
    loss = data["losses"][number]
    reached = [group["name"] for group in data["groups"] if number in group["losses"]]
    if reached or loss["status"] == "followed":
        yield f"reaches {listing(reached, 6) or 'no parameter'}"
    for position, cut in enumerate(data["cuts"]):
        behind = [g for g in data["groups"] if position in g["cuts"] and cut["loss"] == number]
        if wholly := [group["name"] for group in behind if number not in group["losses"]]:
            yield f"is cut from {_names(wholly)} by {_mention(cut)}"
        if partly := [group["name"] for group in behind if number in group["losses"]]:
            yield f"has one of its paths to {_names(partly)} cut by {_mention(cut)}"
    if reached and loss["optimizers"] is not None:
        names = dict.fromkeys(data["optimizers"][n]["name"] for n in loss["optimizers"])
        passed = [group["name"] for group in data["groups"] if number in _unapplied(group, data)]
        but = f", but not to {listing(passed)}" if names and passed else ""
        yield f"is applied by {listing(list(names)) or 'no step'}{but}"
    for gap in loss["gaps"][:1]:
        how = "is LOST" if loss["status"] == "lost" else "rests on an assumption"
        yield f"{how} at {_where(gap)}: {gap['reason']}"


def _names(names: list[str]) -> str:
    """Long ones, as peft makes them, are told by what they have in common."""
    shared = commonprefix(names).rpartition(".")[0]  # noqa: RUF071 - these are no paths
    is_long = len(names) > 1 and len(shared) > _LONG_PREFIX
    return f"{len(names)} groups in {shared}" if is_long else listing(names)


def _table(data: _Json) -> list[str]:
    rows = [("parameters", "values", "status", "losses", "optimizer", "gradient norm")]
    for group in data["groups"]:
        norm = group["gradient_norm"]
        rows.append(
            (
                group["name"],
                "-" if group["values"] is None else f"{group['values']:,}",
                _status(group, data),
                _losses(group, data),
                ", ".join(dict.fromkeys(data["optimizers"][n]["name"] for n in group["optimizers"]))
                or "-",
                "-" if norm is None else f"{float(norm):.3g}",
            )
        )
    columns = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
    widths = [max(map(width, column)) for column in columns]
    return [
        "  ".join(cell + " " * (most - width(cell)) for cell, most in zip(row, widths, strict=True))
        for row in zip(*columns, strict=True)
    ]


def _unapplied(group: _Json, data: _Json) -> list[int]:
    """The losses that reach it, though no step is going to apply their gradient to it."""
    holders = {n for n in group["optimizers"] if data["optimizers"][n]["step"]}
    appliers = ((n, data["losses"][n]["optimizers"]) for n in group["losses"])
    found = [n for n, known in appliers if known is not None and holders.isdisjoint(known)]
    return [] if group["status"] == "unknown" else found


def _status(group: _Json, data: _Json) -> str:
    status: str = group["status"]
    if group.get("updated_by_hand"):
        return "updated by hand"
    if status == "trained" and _unapplied(group, data) == group["losses"]:
        return "NOT APPLIED"
    return _STATUSES.get(status, status)


def _losses(group: _Json, data: _Json) -> str:
    unapplied = _unapplied(group, data)
    applied = ", ".join(str(n + 1) for n in group["losses"] if n not in unapplied)
    rest = ", ".join(str(n + 1) for n in unapplied)
    return f"{applied} ({rest} not applied)".lstrip() if rest else applied or "-"


def _mention(place: _Json) -> str:
    return f"{quote(place['code'])} at {_where(place)}"


def _where(span: _Json) -> str:
    cell = f" (cell {span['cell']})" if "cell" in span else ""
    return f"{span['file']}:{span['line']}{cell}"


def _dump_loss(loss: Loss) -> dict[str, Any]:
    return {
        **_dump_place(loss.place),
        "optimizers": None if loss.optimizers is None else list(loss.optimizers),
        "status": loss.status,
        "gaps": [{"reason": reason(gap), **_dump_span(gap.span)} for gap in loss.gaps],
    }


def _dump_place(place: Place) -> dict[str, Any]:
    return {"code": place.code, **_dump_span(place.span)}


def _dump_span(span: Span) -> dict[str, Any]:
    fields = {key: value for key, value in span._asdict().items() if value is not None}
    return {**fields, "file": display_path(span.file)}


def _dump_norm(norm: float | None) -> float | str | None:
    """JSON has no NaN."""
    return norm if norm is None or isfinite(norm) else str(norm)
