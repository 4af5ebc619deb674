import pytest
from gradguard.findings import FixPlan
from gradguard.hazards import Note, SavedValue
from gradguard.reports.hover import finding_markdown, line_hint, note_markdown
from gradguard.rules import describe
from markdown_it import MarkdownIt

from tests.rules.hazards import SHAPES, event, gan, shaped, span


def saves(operation, *saved, until=None):
    return Note("saves", span(3), operation=operation, until=until, saved=saved)


def link(span):
    return f"editor:{span.file}#L{span.line}"


def inline_tokens(markdown):
    blocks = MarkdownIt("commonmark").enable("strikethrough").parse(markdown)
    return [token for block in blocks for token in block.children or ()]


def test_a_hover_tells_the_story_in_order_then_why_then_the_best_fix():
    fixes = (FixPlan("a", "Move `opt_d.step()`", True), FixPlan("b", "Redo the forward", False))
    text = finding_markdown(describe(gan())._replace(fixes=fixes), link)
    parts = [
        "1. [models.py:14](editor:/project/models.py#L14): `self.fc(x)` saves `disc.fc.weight`",
        "2. [line 27](editor:/project/train.py#L27): `opt_d.step()` overwrites",
        "3. [line 31](editor:/project/train.py#L31): `g_loss.backward()` needs",
        "to pass the gradient back to its input.  \n",
        "**Safe fix:** Move `opt_d.step()`  \n",
        "[line 25](editor:/project/train.py#L25)",
    ]
    positions = [text.index(part) for part in parts]
    assert positions == sorted(positions)
    assert "Redo the forward" not in text
    assert "**Possible fix:** Redo" in finding_markdown(
        describe(gan())._replace(fixes=fixes[1:]), link
    )


def test_a_bare_line_number_never_follows_the_name_of_another_file():
    finding = describe(gan())
    here = next(place for place in finding.related if place.role == "call")
    elsewhere = here._replace(span=here.span._replace(file="/project/main.py"))
    text = finding_markdown(finding._replace(related=(elsewhere, here)), link)
    assert text.index("[line 25]") < text.index("[main.py:25]")


def test_the_message_is_repeated_only_on_request():
    finding = describe(gan())
    assert finding.message not in finding_markdown(finding, link)
    assert finding.message in finding_markdown(finding, link, message=True)


def test_iterations_are_named_when_there_is_more_than_the_first():
    first, second = event(27, "step()", iteration=1), event(31, "backward()", iteration=2)
    assert "iteration" not in finding_markdown(describe(gan(blame=first)), link)
    text = finding_markdown(describe(gan(blame=first, backward=second)), link)
    assert ", iteration 1: `step()`" in text and ", iteration 2: `backward()`" in text


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_moment_has_a_link(shape):
    finding = describe(shaped(*shape))
    tokens = inline_tokens(finding_markdown(finding, link))
    targets = [token.attrs["href"] for token in tokens if token.type == "link_open"]
    assert targets == [link(moment.span) for moment in finding.story]


@pytest.mark.parametrize(
    "name", ["d['`']", "d['``[a](b)`']", "__x__ * y * z", "<img src=x>", "`", "a\\", "~~a~~&amp;"]
)
def test_the_users_text_stays_text(name):
    file = f"/project/{name} (1).py"
    hazard = gan(tensor=name, blame=event(27, name), backward=event(31, name, file=file))
    finding = describe(hazard)
    tokens = inline_tokens(finding_markdown(finding, link, message=True))
    kinds = [token.type for token in tokens]
    assert set(kinds) <= {
        "text",
        "hardbreak",
        "code_inline",
        "link_open",
        "link_close",
        "strong_open",
        "strong_close",
    }
    assert (kinds.count("link_open"), kinds.count("strong_open")) == (4, 3)
    assert sum(token.content == name for token in tokens if token.type == "code_inline") >= 6

    tokens = inline_tokens(note_markdown(saves(name, SavedValue(name)), link))
    assert [token.content for token in tokens if token.type == "code_inline"] == [name, name]


@pytest.mark.parametrize(
    ("note", "words"),
    [
        (
            saves("Linear", SavedValue("x"), SavedValue("fc.weight"), until=span(9)),
            "`Linear` saves `x` and `fc.weight` for backward. Do not overwrite them before the "
            "backward at [line 9](editor:/project/train.py#L9).",
        ),
        (
            saves("mul", SavedValue("", "input"), SavedValue("w")),
            "`mul` saves its input and `w` for",
        ),
        (saves("Sequential", SavedValue("", "output", "ReLU")), "saves ReLU's output for"),
        (
            saves("mul", SavedValue("", "internal")),
            "saves a value until its backward",
        ),
        (saves("add"), "`add` saves nothing"),
        (Note("safe-write", span(3), ("h",), reason="unsaved"), "no operation has saved `h`"),
        (
            Note("safe-write", span(9), ("h",), reason="released", until=span(7)),
            "#L7) is already done with `h`",
        ),
        (Note("safe-write", span(3), reason="unreached"), "the old value of this tensor"),
        (Note("step", span(3), ("disc",)), "overwrites the parameters of `disc`"),
        (Note("backward", span(3), ("gen", "disc")), "adds gradients to `gen` and `disc`"),
    ],
)
def test_notes_on_healthy_code(note, words):
    assert words in note_markdown(note, link)


@pytest.mark.parametrize("kind", ["step", "backward", "safe-write"])
def test_nothing_is_said_where_nothing_is_known(kind):
    assert note_markdown(Note(kind, span(1)), link) == ""


@pytest.mark.parametrize(
    ("kind", "names", "hint"),
    [
        ("saves", ("x", "fc.weight"), "# saves x, fc.weight"),
        ("saves", ("x", "a" * 20, "b" * 20), f"# saves x, {'a' * 20} and 1 more"),
        ("saves", ("a" * 47, "b" * 30), "# saves 2 tensors"),
        ("saves", (), None),
        ("step", ("disc",), None),
    ],
)
def test_hints_are_short(kind, names, hint):
    note = saves("f", *map(SavedValue, names)) if kind == "saves" else Note(kind, span(1), names)
    assert line_hint([note]) == hint
