import pytest
from gradguard.hazards import Hazard, Save
from gradguard.rules import RULES, describe

from tests.rules.hazards import MODELS, SHAPES, call, event, gan, shaped


def test_the_message_tells_the_story_in_the_users_names():
    finding = describe(gan())
    assert finding.message == (
        "`opt_d.step()` overwrites `disc.fc.weight`, "
        "which `g_loss.backward()` on line 31 still needs"
    )
    assert [(place.role, place.span.line) for place in finding.related] == [
        ("saved", 14),
        ("backward", 31),
        ("call", 25),
    ]
    assert [entry.kind for entry in finding.story] == ["save", "step", "backward"]
    assert "`Linear` needs its weight to pass the gradient back to its input" in finding.why


def test_every_rule_has_a_shape_here():
    assert {rule for rule, _, _ in SHAPES} == set(RULES)


@pytest.mark.parametrize("names", [("h", "relu"), ("", "relu"), ("", "")])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_event_is_told_with_or_without_names(shape, names):
    finding = describe(shaped(*shape, *names))
    lines = list(range(1, len(shape[2].split()) + 1))
    assert sorted(place.span.line for place in finding.related) == lines
    assert sorted(entry.span.line for entry in finding.story) == [*lines, 9]
    rule = RULES[finding.rule]
    assert finding.severity == ("error" if shape[1] in rule.raising else rule.severity)
    assert finding.message.startswith("`blame()` ")
    texts = [finding.message, finding.label, finding.why]
    texts += [place.message for place in finding.related] + [m.text for m in finding.story]
    for text in texts:
        assert text == " ".join(text.split()) != ""
        assert "``" not in text and "None" not in text


def test_an_assumption_makes_a_warning_that_names_it():
    finding = describe(gan(assumptions=("`opt_d` updates `disc`", "`disc` is a module") * 2))
    assert finding.severity == "warning"
    assert finding.message.endswith(
        " (assuming that `opt_d` updates `disc` and that `disc` is a module)"
    )


@pytest.mark.parametrize(
    ("blame", "backward", "words"),
    [
        ({}, {"file": MODELS}, "in models.py:31"),
        ({}, {"file": "/project/old/train.py"}, "in old/train.py:31"),
        ({"cell": 2}, {"cell": 2}, "on line 31 still"),
        ({"cell": 2}, {"cell": 4}, "on line 31 of cell 4 still"),
        ({}, {"file": "/project/gan.ipynb", "cell": 4}, "on line 31 of cell 4 in gan.ipynb"),
    ],
)
def test_places_are_named_as_seen_from_the_finding(blame, backward, words):
    hazard = gan(blame=event(27, "step()", **blame), backward=event(31, "backward()", **backward))
    assert f"`backward()` {words}" in describe(hazard).message


def test_shared_outer_calls_are_left_out_unless_they_lead_to_the_save():
    main, update = call(50, "main()"), call(40, "update()")
    blame, backward = event(9, "step()", (main, update)), event(5, "backward()", (main,))
    silent = Hazard("step-without-grad", blame, backward=backward, clear=event(6, "c()", (main,)))
    assert [p.span.line for p in describe(silent).related if p.role == "call"] == [40]

    save = Save(event(2, "f(x)", (main, call(30, "net(x)"))), "", "input")
    related = describe(gan(blame=blame, backward=backward, save=save)).related
    assert [p.span.line for p in related if p.role == "call"] == [30, 40, 50]


@pytest.mark.parametrize(
    ("line", "kinds"), [(26, ["save", "backward"]), (20, ["backward", "save"])]
)
def test_the_steps_own_backward_is_told_where_it_happens(line, kinds):
    story = describe(gan(earlier_backward=event(line, "d_loss.backward()"))).story
    assert [entry.kind for entry in story] == [*kinds, "step", "backward"]


@pytest.mark.parametrize(("line", "words"), [(5, "clears what"), (12, "it runs before")])
def test_a_step_without_gradient_says_which_order_is_wrong(line, words):
    backward, clear = event(line, "backward()"), event(7, "zero_grad()")
    hazard = Hazard("step-without-grad", event(9, "step()"), backward=backward, clear=clear)
    assert words in describe(hazard).message


def test_a_run_adds_shape_versions_and_iterations():
    save = Save(event(3, "cell(x, h)", iteration=1), "GRUCell", "weight", version=1)
    hazard = Hazard(
        "stale-graph",
        event(3, "cell(x, h)", iteration=2),
        "overwritten",
        "h",
        save,
        write=event(6, "opt.step()", iteration=1),
        backward=event(5, "loss.backward()", iteration=2),
        observed=True,
        shape=(4, 12),
        version=2,
    )
    finding = describe(hazard)
    assert finding.message.endswith(
        "(shape [4, 12]; saved at version 1, now at version 2; "
        "saved in iteration 1, now in iteration 2)"
    )
    assert [(m.span.line, m.iteration, m.version) for m in finding.story] == [
        (3, 1, 1),
        (6, 1, None),
        (3, 2, None),
        (5, 2, 2),
    ]
