"""Every guess from a name or from source text has a program whose result depends on it.

The programs are under fixtures/guesses/, each under a heading that names its guess.
"""

import inspect
import re
from pathlib import Path

import pytest
from gradguard.analysis import analyse
from gradguard.analysis.fix_evidence import text_checks
from gradguard.analysis.roots import prefilter
from gradguard.library import name_guesses
from gradguard.lsp.importers import MOST_IMPORTERS, ImporterSearch
from gradguard.source.workspace import Workspace

from tests.analysis.checker import check, write
from tests.analysis.twins import assert_checker_agrees, assert_torch_agrees, programs
from tests.fixes import fixing

HOMES = {"name_guesses": name_guesses, "prefilter": prefilter, "text_checks": text_checks}
FINDINGS, FIXES, STEPS = (
    Path(__file__).parent / "fixtures" / "guesses" / f"{name}.md"
    for name in ("findings", "fixes", "steps")
)
# A guess that is switched off answers False, but for these.
NEUTRAL_ANSWERS = {
    "name_guesses.usual_import": None,
    "prefilter.is_worth_analysing": True,
    "name_guesses.may_use_torch": True,
    "prefilter.parameter_edits": [],
    "text_checks.may_change_its_object": True,
}
# These decide no finding, fix or number of steps, so each has a test of its own below.
NAMES_THE_TENSOR = "name_guesses.is_torch_module"
PICKS_IMPORTERS = "prefilter.starts_training"


@pytest.fixture
def switch_off(monkeypatch):
    def patch(guess):
        home, name = guess.split(".")
        monkeypatch.setattr(HOMES[home], name, lambda *_: NEUTRAL_ANSWERS.get(guess, False))

    return patch


def test_every_guess_has_a_program():
    guesses = {
        f"{home}.{name}"
        for home, module in HOMES.items()
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }
    titles = {each.values[0].title for each in programs(FINDINGS, FIXES, STEPS)}
    assert titles | {NAMES_THE_TENSOR, PICKS_IMPORTERS} == guesses


@pytest.mark.parametrize("program", programs(FINDINGS))
def test_guess_decides_a_finding(program, switch_off, tmp_path):
    assert_checker_agrees(program, tmp_path / "on")
    switch_off(program.title)
    _, blamed = program.variant("bad")
    with pytest.raises(AssertionError, match="^the hazard was missed" if blamed else "^good side"):
        assert_checker_agrees(program, tmp_path / "off")


@pytest.mark.parametrize("program", programs(FINDINGS, FIXES))
def test_label(program, tmp_path):
    assert_torch_agrees(program, tmp_path)


@pytest.mark.parametrize("program", programs(FIXES))
def test_guess_decides_a_fix(program, switch_off, tmp_path):
    with_guess, without_guess = expected_fixes(program.title)
    assert with_guess != without_guess
    files, _ = program.variant("bad")
    assert offered_fixes(files, tmp_path / "on") == with_guess
    switch_off(program.title)
    assert offered_fixes(files, tmp_path / "off") == without_guess


def expected_fixes(guess):
    """The two sides of the diff under its heading."""
    section = FIXES.read_text(encoding="utf-8").partition(f"## {guess}\n")[2]
    lines = section.partition("```diff\n")[2].partition("```")[0].splitlines()
    return [[line[2:] for line in lines if not line.startswith(other)] for other in "+-"]


def offered_fixes(files, folder):
    return [
        ("safe: " if plan.safe else "unsafe: ") + re.sub(r" \([^`]*\)$", "", plan.title)
        for plan, _ in fixing.offers(files, folder)
    ]


@pytest.mark.parametrize("program", programs(STEPS))
def test_guess_saves_steps(program, switch_off, tmp_path):
    ((_, text),) = program.blocks
    findings, polls = findings_and_polls(text, tmp_path)
    switch_off(program.title)
    findings_without, polls_without = findings_and_polls(text, tmp_path)
    assert findings_without == findings
    assert polls_without > 2 * polls


def findings_and_polls(text, folder):
    """The analysis asks whether it is cancelled at each root, and after a fixed number of steps."""
    polls = []
    (path,) = write(text, folder)
    analysis = analyse(str(path), Workspace([str(folder)]), cancelled=lambda: polls.append(None))
    return analysis.findings, len(polls)


def test_a_function_of_torch_writes_its_argument(switch_off, tmp_path):
    text = fixing.program("""
        h = net(x).tanh()
        torch.relu_(h)
        h.sum().backward()
    """)
    (finding,) = check(text, tmp_path).findings
    assert "`h`" in finding.message
    switch_off(NAMES_THE_TENSOR)
    (finding,) = check(text, tmp_path).findings
    assert "`torch`" in finding.message


def test_an_importer_that_trains_is_chosen_among_too_many(switch_off, tmp_path):
    demos = {f"demo{number}.py": "import models" for number in range(MOST_IMPORTERS)}
    trainer = "import models\nmodels.loss().backward()"
    model, *_, script = write({"models.py": "", **demos, "train.py": trainer}, tmp_path)

    def importers():
        workspace, listed = Workspace([str(tmp_path)]), sorted(map(str, tmp_path.iterdir()))
        return ImporterSearch().find([str(model)], listed, workspace, lambda: False)

    assert str(script) in importers()
    switch_off(PICKS_IMPORTERS)
    assert str(script) not in importers()


def test_a_clip_that_moves_before_a_scalers_step_gets_an_unscale(tmp_path):
    before, after = fixing.sides("""
        scaler = torch.amp.GradScaler("cpu")
        for _ in range(3):
            opt.zero_grad()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)  # old
            scaler.scale(net(x).sum()).backward()
            scaler.unscale_(opt)  # new
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)  # new
            scaler.step(opt)
            scaler.update()
    """)
    assert fixed_texts(before, tmp_path)[0] == after


def test_an_optimizer_with_a_closure_is_not_taken_for_a_scaler(tmp_path):
    before, after = fixing.sides("""
        def report():
            return 0.0
        for _ in range(3):
            opt.zero_grad()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)  # old
            net(x).sum().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)  # new
            opt.step(report)
    """)
    assert fixed_texts(before, tmp_path) == [after]


def test_a_variable_named_returns_is_not_taken_for_a_return_statement(tmp_path):
    text = fixing.program("""
        rewards = net(x)
        rewards.mean().backward()
        rewards.std().backward()
    """)
    usual = fixed_texts(text, tmp_path)
    assert usual
    renamed = fixed_texts(text.replace("rewards", "returns"), tmp_path)
    assert renamed == [fixed.replace("rewards", "returns") for fixed in usual]


def fixed_texts(text, folder):
    return [fixed for _, fixed in fixing.offers(text, folder)]


@pytest.mark.parametrize("page", ["no_entry_point", "across_gaps", "near_misses"])
def test_the_search_for_writes_only_saves_time(page, monkeypatch, tmp_path):
    def findings():
        found = []
        for number, each in enumerate(programs(FINDINGS.parents[1] / f"{page}.md")):
            for side in ("bad", "good"):
                files = each.values[0].variant(side)[0]
                visible = {name: text for name, text in files.items() if name.endswith(".py")}
                found += check(visible, tmp_path / f"{number}{side}").findings
        return [(each.rule, each.span, each.severity) for each in found]

    with_filter = findings()
    monkeypatch.setattr(prefilter, "is_worth_analysing", lambda source: True)
    monkeypatch.setattr(prefilter, "writes", lambda text: True)
    assert findings() == with_filter
