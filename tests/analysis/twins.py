"""Test programs written in Markdown: each hazard with its safe twin, judged by real torch.

A `##` heading starts a program. A comment at the end of a line says where the line belongs:

    # bad              in the hazard only
    # good             in the safe twin only
    # bad: RULE        in the hazard only, and blamed
    # blame: RULE      in both, and blamed in the hazard

The hazard must get a finding on a blamed line and none elsewhere; the twin must get none.
After the rule, `warning` or `error` pins the severity, and `silent` says that torch does not raise.
For `graph-accumulation`, the variable `pile` ends up holding the graphs.
`refused` says that an optimizer raises for what it is given.
A program with no such comment is a correct one.

A block is main.py and starts with `PRELUDE`, unless the word after `python` says otherwise:

    models.py          a further file, which starts with `IMPORTS`
    bare               main.py as it stands, with no imports
    before, after      code around main.py that torch runs and the checker never sees

A `yaml` block names its file in the same way.
A block above the first heading is added to the prelude of that page's programs.
A paragraph "Known gap: ..." makes the checker's test a strict xfail.
"""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.analysis.checker import check, write

IMPORTS = "import torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"
PRELUDE = f"""{IMPORTS}
from torch.optim import SGD, Adam
from torch.utils.data import DataLoader, TensorDataset

x, y = torch.randn(4, 4), torch.randn(4, 1)
loader = DataLoader(TensorDataset(torch.randn(24, 4), torch.randn(24, 1)), batch_size=4)


def mlp(outputs=1):
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, outputs))


"""
_MODIFIED, _FREED = "modified by an inplace operation", "backward through the graph a second time"
# What torch says; nothing for the other rules.
_ERRORS = {
    "inplace-on-saved": f"{_MODIFIED}|its base or another view of its base has been modified",
    "step-before-backward": _MODIFIED,
    "stale-graph": f"{_MODIFIED}|{_FREED}",
    "backward-twice": _FREED,
    "refused": "empty parameter list|non-leaf Tensor",
    "inplace-on-leaf": "leaf Variable that requires grad",
    "inplace-on-view": "is a view and|view was created in no_grad|single memory location",
    "severed-graph": "not require grad|not have been used in the graph|[Ii]nference tensor"
    "|Expected to have finished reduction",
}
_BLOCK = re.compile(r"^```(?:python|yaml) ?(.*)\n((?s:.*?))^```", re.MULTILINE)
_MARK = re.compile(r"  # (bad|good|blame)(?:: (.+))?$")


class Program(NamedTuple):
    title: str
    blocks: list  # of (kind, text)
    prelude: str
    gap: str | None

    def variant(self, side):
        """The files of the "bad" or the "good" side, and the words on each blamed line."""
        files, blamed = {}, {}
        for kind, text in self.blocks:
            name = "main.py" if kind in ("", "bare") else kind
            start = self.prelude if kind == "" else IMPORTS if kind.endswith(".py") else ""
            lines = start.splitlines()
            for line in text.splitlines():
                mark = _MARK.search(line)
                if mark is None or mark[1] in (side, "blame"):
                    lines.append(_MARK.sub("", line))
                    if mark and mark[2] and side == "bad":
                        blamed[name, len(lines)] = mark[2].split()
            files[name] = "\n".join(lines) + "\n"
        return files, blamed


def programs(*pages, with_gaps=False):
    """The programs of these Markdown files, as pytest parameters."""
    found = []
    for page in map(Path, pages):
        top, *sections = re.split(r"^## ", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
        prelude = PRELUDE + "".join(text for _, text in _BLOCK.findall(top))
        for section in sections:
            gap = re.search(r"^Known gap: (.+)", section, re.MULTILINE)
            title = section.partition("\n")[0]
            program = Program(title, _BLOCK.findall(section), prelude, gap and gap[1])
            marks = [pytest.mark.xfail(reason=gap[1], strict=True)] if gap and with_gaps else []
            name = re.sub(r"\W+", "-", program.title.lower()).strip("-")
            found.append(pytest.param(program, id=f"{page.stem}:{name}", marks=marks))
    return found


def assert_checker_agrees(program, folder):
    """Returns the hazard's findings."""
    for side in ("good", "bad"):
        files, blamed = program.variant(side)
        if side == "bad" and not blamed:
            break
        write({name: text for name, text in files.items() if name.endswith(".yaml")}, folder / side)
        visible = {name: text for name, text in files.items() if name.endswith(".py")}
        findings, skipped = check(visible, folder / side)
        assert not skipped
        for finding in findings:
            place = Path(finding.span.file).relative_to(folder / side).as_posix(), finding.span.line
            words = blamed.get(place, [])
            told = f"{finding.severity} {finding.rule} on `{_line(files, place)}`"
            assert finding.rule in words, f"{side} side: {told}: {finding.message}"
            assert {"error", "warning"} & set(words) <= {finding.severity}, told
        assert findings or not blamed, "the hazard was missed"
    return findings


def assert_torch_agrees(program, folder):
    good, _ = _run(program, "good", folder)
    if good.error:
        raise good.error
    if program.variant("bad")[1]:
        bad, words = _run(program, "bad", folder)
        errors = [] if "silent" in words else [_ERRORS[word] for word in words if word in _ERRORS]
        if errors:
            assert re.search("|".join(errors), str(bad.error)), f"torch said: {bad.error}"
        elif "graph-accumulation" in words:
            assert bad.error is None
            assert bad.graphs >= good.graphs + 10
        else:
            assert bad.error is None
            assert bad.weights != good.weights, "the hazard trains the same weights as its twin"


def _run(program, side, folder):
    from tests.analysis.judge import run  # torch takes seconds to import

    files, blamed = program.variant(side)
    before, after = files.pop("before", ""), files.pop("after", "")
    files["main.py"] = program.prelude * bool(before or after) + before + files["main.py"] + after
    return run(files, folder / side), {word for words in blamed.values() for word in words}


def _line(files, place):
    return files[place[0]].splitlines()[place[1] - 1].strip()
