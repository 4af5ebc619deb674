"""Writes the lists of rules in package.json and docs/rules/README.md from `gradguard.rules`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path

from gradguard.rules import RULES, Rule

ROOT = Path(__file__).parents[1]
_TABLE_ROWS = re.compile(r"(?m)(^\| \[`.*\n)+")


def manifest(text: str) -> str:
    data = json.loads(text)
    settings = data["contributes"]["configuration"]["properties"]
    settings["gradguard.select"]["items"]["enum"] = list(RULES)
    settings["gradguard.ignore"]["items"]["enum"] = list(RULES)
    settings["gradguard.severity"]["propertyNames"]["enum"] = list(RULES)
    return json.dumps(data, indent=2, ensure_ascii=False) + "\n"


def index(text: str) -> str:
    above, _, below = _TABLE_ROWS.split(text)
    return above + "".join(map(_row, RULES.values())) + below


def _row(rule: Rule) -> str:
    page = f"../../server/gradguard/rules/{Path(rule.page_path).name}"
    severity: str = rule.severity if rule.on_by_default else "off"
    severity += ", in a run" if rule.needs_a_run else ""
    return f"| [`{rule.name}`]({page}) | {rule.summary} | {severity} |\n"


# Each file, with the function that brings its text up to date.
LISTS: dict[str, Callable[[str], str]] = {"package.json": manifest, "docs/rules/README.md": index}

if __name__ == "__main__":
    for name, update in LISTS.items():
        path = ROOT / name
        path.write_text(update(path.read_text("utf-8")), "utf-8", newline="\n")
