"""What the analysis says about healthy code."""

import pytest

from tests.analysis import judge
from tests.analysis.checker import analyse_all

PROGRAM = """\
import torch
from torch import nn

encoder, head, frozen = nn.Linear(4, 4), nn.Linear(4, 1), nn.Linear(4, 4).requires_grad_(False)
opt = torch.optim.SGD(head.parameters(), lr=0.1)
x = torch.randn(2, 4)
code = encoder(x)
code += 1
active = code.relu()
shifted = active + 1
mixed = frozen(shifted)
unused = code.sigmoid()
unused.mul_(2)
loss = head(mixed).sum()
loss.backward()
opt.step()
active.zero_()
"""


@pytest.fixture
def note_on(tmp_path):
    def find(kind, code, program=PROGRAM):
        [analysis] = analyse_all(program, tmp_path, notes=True)
        lines = program.splitlines()
        found = [
            note
            for note in analysis.notes
            if note.kind == kind
            and lines[note.span.line - 1][note.span.column - 1 : note.span.end_column - 1] == code
        ]
        assert len(found) <= 1
        return found[0] if found else None

    return find


def test_the_program_is_healthy(tmp_path):
    assert judge.run(PROGRAM, tmp_path).error is None
    [analysis] = analyse_all(PROGRAM, tmp_path)
    assert analysis.findings == analysis.notes == ()


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("code.relu()", ("output",)),
        ("active + 1", ()),
        ("encoder(x)", ("x",)),
        ("frozen(shifted)", ("frozen.weight",)),
        ("head(mixed)", ("head.weight", "mixed")),
    ],
)
def test_what_an_operation_saves_and_until_when(note_on, code, names):
    note = note_on("saves", code)
    assert (tuple(sorted(each.name or each.role for each in note.saved)), note.until.line) == (
        names,
        15,
    )


@pytest.mark.parametrize(
    ("code", "name", "reason"),
    [
        ("code += 1", "code", "unsaved"),
        ("unused.mul_(2)", "unused", "unreached"),
        ("active.zero_()", "active", "released"),
    ],
)
def test_why_a_write_is_safe(note_on, code, name, reason):
    note = note_on("safe-write", code)
    assert (note.names, note.reason) == ((name,), reason)


def test_which_networks_get_gradients_and_which_are_stepped(note_on):
    assert set(note_on("backward", "loss.backward()").names) == {"encoder", "head"}
    assert note_on("step", "opt.step()").names == ("head",)


def test_a_harmful_write_is_never_called_safe(note_on):
    program = PROGRAM.replace("loss.backward()", "active.add_(1)\nloss.backward()")
    assert note_on("safe-write", "active.add_(1)", program) is None


def test_nor_is_a_write_to_what_unknown_code_made(note_on):
    program = "import torch\nout = model(x)\nout.mul_(2)\nout.sum().backward()\n"
    assert note_on("safe-write", "out.mul_(2)", program) is None
