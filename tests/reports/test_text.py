import re

import pytest
from gradguard.findings import Finding, FixPlan, Related, Span
from gradguard.hazards import Hazard
from gradguard.reports.text import render
from gradguard.rules import describe

from tests.rules.hazards import GAN_LINES, TRAIN, call, event, gan


@pytest.fixture(autouse=True)
def in_the_project(monkeypatch):
    monkeypatch.setattr("os.getcwd", lambda: "/project")


def gan_line(span, number):
    return GAN_LINES.get((span.file, number))


def excerpt(source, span, *related):
    """The rows between the first and the last margin, for one finding labelled "here"."""
    lines = dict(enumerate(source.split("\n"), 1))
    places = tuple(Related("saved", text, Span(TRAIN, *at)) for text, at in related)
    finding = Finding("r", "error", "m", Span(TRAIN, *span), places, label="here")
    return render([finding], lambda _, n: lines.get(n)).splitlines()[3:-3]


def test_a_finding_across_files():
    fixes = (FixPlan("a", "Move the step", True), FixPlan("b", "Redo the forward", False))
    finding = describe(gan())._replace(fixes=fixes, why="Because.")
    assert render([finding], gan_line).splitlines() == [
        f"error[step-before-backward]: {finding.message}",
        "  --> train.py:27:1",
        "   |",
        "25 | g_loss = -disc(fake).mean()",
        "   |           ---------- this call leads to the save",
        "26 | d_loss.backward()",
        "27 | opt_d.step()",
        "   | ^^^^^^^^^^^^ 2. overwritten by this step",
        "...",
        "31 | g_loss.backward()",
        "   | ----------------- 3. this backward needs the old value",
        "   |",
        "  ::: models.py:14:16",
        "   |",
        "14 |         return self.fc(x)",
        "   |                ---------- 1. `disc.fc.weight` is saved here for backward",
        "   |",
        "   = why: Because.",
        "   = help: safe fix: Move the step",
        "   = help: unsafe fix: Redo the forward",
        "   = help: for the ways out, run `gradguard explain step-before-backward`",
        "",
    ]


def test_colour_changes_nothing_else():
    findings = [describe(gan())]
    coloured = render(findings, gan_line, colour=True)
    assert "\x1b[1;31m^^^" in coloured
    assert re.sub("\x1b\\[[0-9;]*m", "", coloured) == render(findings, gan_line)


def test_each_cell_has_its_own_excerpt():
    cells = {2: "opt.step()", 5: "loss.backward()"}
    step, backward = (event(1, cells[n], file="/project/a.ipynb", cell=n) for n in cells)
    finding = describe(gan(blame=step, backward=backward, save=None))
    text = render([finding], lambda span, _: cells[span.cell])
    assert "--> a.ipynb:cell 2:1:1\n  |\n1 | opt.step()" in text
    assert "::: a.ipynb:cell 5:1:1\n  |\n1 | loss.backward()" in text


def test_one_line_in_two_iterations_has_one_underline_and_two_labels():
    lines = {1: "loss.backward()", 2: "opt.step()"}
    hazard = Hazard(
        "missing-zero-grad",
        event(2, lines[2], iteration=2),
        backward=event(1, lines[1], iteration=2),
        earlier_step=event(2, lines[2], iteration=1),
    )
    assert render([describe(hazard)], lambda _, n: lines[n]).splitlines()[5:8] == [
        "2 | opt.step()",
        "  | ^^^^^^^^^^ 1. this step applies the gradients, and leaves them in place (iteration 1)",
        "  |            3. the old gradients are applied again (iteration 2)",
    ]


@pytest.mark.parametrize(
    ("before", "shown", "columns"),
    [
        ("\t\t", " " * 8, 8),
        ("损失😀 = ", "损失😀 = ", 9),
        ("e\u0301 = ", "e\u0301 = ", 4),
        ("'\x1b[2J\u202e\r'; ", "'\\x1b[2J\\u202e\\r'; ", 19),
        ("\udc80 ", "\\udc80 ", 7),
    ],
)
def test_the_underline_stays_under_its_code(before, shown, columns):
    column = len(before) + 1
    assert excerpt(f"{before}f(x)", (1, column, 1, column + 4)) == [
        f"1 | {shown}f(x)",
        f"  | {' ' * columns}^^^^ here",
    ]


def test_a_long_line_is_cut_around_each_label():
    line = "a(); " + "x; " * 300 + "b(); " + "y; " * 300
    rows = excerpt(line, (1, 906, 1, 909), ("there", (1, 1, 1, 4)))
    assert len(rows) == 4 and max(map(len, rows)) <= 130
    assert rows[0].index("a()") == rows[1].index("--- there")
    assert rows[2].index("b()") == rows[3].index("^^^ here")


def test_a_tall_span_shows_its_start_and_its_end():
    assert excerpt("y = f(\n  a,\n  b,\n  c,\n  d,\n)", (1, 5, 6, 2)) == [
        "1 | y = f(",
        "  |     ^^",
        "2 |   a,",
        "  |   ^^",
        "...",
        "6 | )",
        "  | ^ here",
    ]


def test_a_file_that_has_shrunk_keeps_its_label():
    assert excerpt("x", (1, 5, 1, 9))[-1].endswith("^ here")


def test_places_without_source_become_notes():
    text = render([describe(gan())], lambda span, number: None)
    assert "= note: models.py:14:16: 1. `disc.fc.weight` is saved here" in text
    assert "= note: train.py:27:1: 2. overwritten by this step" in text


def test_a_deep_stack_does_not_bury_the_story():
    calls = tuple(call(line, "f()") for line in range(40, 60, 2))
    text = render([describe(gan(blame=event(27, "f()", calls)))], lambda span, number: "f()")
    assert text.count("this call leads to") == 3
    assert "= note: train.py:44:1 -> train.py:46:1 ->" in text


def test_calls_that_lead_to_different_events_are_told_apart():
    calls = [(40, "the cut"), (42, "the cut"), (44, "the step")]
    related = [Related("call", f"this call leads to {to}", call(n, "f()").span) for n, to in calls]
    text = render([describe(gan())._replace(related=tuple(related))], lambda span, number: None)
    assert "note: train.py:40:1 -> train.py:42:1: this chain of calls leads to the cut\n" in text
    assert "note: train.py:44:1: this call leads to the step\n" in text


def test_control_characters_never_reach_the_terminal():
    span = Span("/project/\x1b[2J.py", 1, 1, 1, 2)
    fixes = (FixPlan("a", "\x07", True),)
    finding = Finding("r", "error", "a\nb\x9b", span, (), fixes, "\x08", why="\r")
    assert render([finding], lambda *_: "\x00").replace("\n", "").isprintable()
