"""A real server to which every file is slow, and whose analyses a comment in the file holds up."""

import sys

import pytest

from tests.lsp.editor import CAPABLE, COMMANDS, Editor
from tests.lsp.programs import BUGGY, FIXED, IN_MODEL, MODEL, SCRIPT, SQUIGGLE

# An analysis says that it has begun, and then waits to be released or cancelled.
SERVER = """
import sys, threading
from gradguard.lsp import early, scheduler, server

early.WORTH_SECONDS = float(sys.argv[1])
analyse, released = scheduler.analyse, threading.Event()
instance = []

def held_analyse(path, workspace, *, notes, cancelled):
    stage = "full" if notes else "alone"
    if f"# hold {stage}" in workspace.content(path):
        instance[0].protocol.notify("gradguard/test/held", {"stage": stage})
        while not cancelled() and not released.wait(0.01):
            pass
    return analyse(path, workspace, notes=notes, cancelled=cancelled)

scheduler.analyse = held_analyse
server._HANDLERS["gradguard/test/begin"] = lambda session, _: instance.append(session.server)
server._HANDLERS["gradguard/test/release"] = lambda session, _: released.set()
server.main()
"""
HOLD = "# hold full\n"
IMPORT = "import models\nnet = models.Net()\n"  # a module that is not used is not read

# Alone, an unknown network is assumed to save its input. This one does not.
SHIFT = """\
import torch
from torch import nn


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(4))

    def forward(self, x):
        return x + self.bias
"""
HARMLESS = """\
import torch
from shift import Shift

net = Shift()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(3):
    x = torch.randn(2, 4)
    loss = net(x).sum()
    x += 1
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
FALSE_ALARM = [("inplace-on-saved", "x += 1")]


def start(folder, seconds):
    command = [sys.executable, "-c", SERVER, str(seconds)]
    editor = Editor(CAPABLE, {"commands": COMMANDS}, folder, command)
    editor.request("gradguard/test/begin")
    return editor


@pytest.fixture
def editor(tmp_path, write):
    write("models.py", MODEL)
    write("shift.py", SHIFT)
    with start(tmp_path, 0) as editor:
        yield editor
        assert not editor.params_of("window/logMessage")


def opened(editor, path):
    uri = editor.open(path)
    editor.wait_until_idle()
    return uri


def type_until_held(editor, uri, text):
    editor.received.clear()
    editor.type(uri, text)
    editor.until(lambda: editor.params_of("gradguard/test/held"))


def early(editor, uri, text):
    """The squiggles while the full analysis of this text is under way."""
    type_until_held(editor, uri, text + HOLD)
    assert editor.published[uri]["version"] == editor.versions[uri]
    return shown(editor, uri)


def shown(editor, uri):
    diagnostics = editor.published[uri]["diagnostics"]
    return [(d["code"], editor.text_at(uri, d["range"])) for d in diagnostics]


def test_a_new_finding_comes_early_and_its_fixes_with_the_full_analysis(editor, write):
    uri = opened(editor, write("train.py", IMPORT + FIXED))
    assert early(editor, uri, IMPORT + BUGGY) == SQUIGGLE
    point = editor.position(uri, "y += 1")
    actions = editor.send(
        "textDocument/codeAction",
        textDocument={"uri": uri},
        range={"start": point, "end": point},
        context={"diagnostics": []},
    )
    fix_all = editor.send("gradguard/fixAll", uri=uri)
    editor.request("gradguard/rules")
    assert not editor.has_answered(actions)
    assert not editor.has_answered(fix_all)

    editor.request("gradguard/test/release")
    fixed = {uri: IMPORT + FIXED + HOLD}
    assert editor.result_of(editor.resolve(editor.answer(actions)[0])["edit"]) == fixed
    assert editor.result_of(editor.answer(fix_all)["edit"]) == fixed
    [diagnostic] = editor.diagnostics(uri)
    assert editor.request("gradguard/timeline", id=diagnostic["data"]["id"])
    assert all(p["diagnostics"] for p in editor.params_of("textDocument/publishDiagnostics"))


def test_a_refuted_finding_does_not_come_back(editor, write):
    without = HARMLESS.replace("    x += 1\n", "")
    uri = opened(editor, write("train.py", without))
    assert early(editor, uri, HARMLESS) == FALSE_ALARM
    editor.type(uri, HARMLESS)
    assert editor.squiggles(uri) == []
    assert early(editor, uri, "\n" + HARMLESS) == []
    assert early(editor, uri, "\n\n" + HARMLESS) == []

    editor.type(uri, HARMLESS.replace("loss.backward()", "pass"))
    editor.wait_until_idle()
    assert early(editor, uri, HARMLESS) == []


def test_what_was_refuted_on_opening_never_shows(editor, write):
    uri = opened(editor, write("train.py", HARMLESS))
    assert early(editor, uri, "\n" + HARMLESS) == []


def test_a_finding_that_was_mended_comes_early_again(editor, write):
    uri = opened(editor, write("train.py", IMPORT + BUGGY))
    assert early(editor, uri, "\n" + IMPORT + BUGGY) == SQUIGGLE  # and not twice
    editor.type(uri, IMPORT + FIXED)
    assert editor.squiggles(uri) == []
    assert early(editor, uri, IMPORT + BUGGY) == SQUIGGLE


def test_what_only_the_full_analysis_sees_stays_meanwhile(editor, write, tmp_path):
    script = SCRIPT + "again = net(torch.randn(2, 4))\nagain *= 2\nagain.sum().backward()\n"
    uri, model = opened(editor, write("train.py", script)), (tmp_path / "models.py").as_uri()
    before, status = editor.squiggles(uri), editor.status
    assert before == [("inplace-on-saved", "again *= 2")]
    assert early(editor, uri, "\n\n" + script) == before
    assert shown(editor, model) == IN_MODEL
    assert editor.status == {**status, "state": "busy"}
    assert not editor.params_of("workspace/codeLens/refresh")


def test_an_early_finding_outlasts_an_edit_to_another_file(editor, write):
    one, other = (opened(editor, write(name, IMPORT + FIXED)) for name in ("a.py", "b.py"))
    assert early(editor, one, IMPORT + BUGGY) == SQUIGGLE
    assert early(editor, other, IMPORT + BUGGY) == SQUIGGLE
    assert shown(editor, one) == SQUIGGLE


def test_an_ignored_finding_does_not_come_early(editor, write):
    uri = opened(editor, write("train.py", IMPORT + FIXED))
    assert early(editor, uri, IMPORT + BUGGY.replace("+= 1", "+= 1  # gradguard: ignore")) == []


@pytest.mark.parametrize("stage", ["alone", "full"])
def test_an_edit_cancels_either_stage(editor, write, stage):
    uri = opened(editor, write("train.py", IMPORT + FIXED))
    type_until_held(editor, uri, f"{IMPORT}{BUGGY}# hold {stage}\n")
    editor.received.clear()
    editor.type(uri, IMPORT + FIXED)
    editor.wait_until_idle()
    published = editor.params_of("textDocument/publishDiagnostics")
    assert [(p["version"], p["diagnostics"]) for p in published] == [(3, [])]


@pytest.mark.parametrize(("seconds", "head"), [(1000, IMPORT), (0, "")], ids=["quick", "lone"])
def test_other_files_are_analysed_once(tmp_path, write, seconds, head):
    write("models.py", MODEL)
    with start(tmp_path, seconds) as editor:
        uri = opened(editor, write("train.py", head + FIXED))
        type_until_held(editor, uri, f"{head}{BUGGY}# hold alone\n{HOLD}")
        assert editor.params_of("gradguard/test/held") == [{"stage": "full"}]
        assert not editor.params_of("textDocument/publishDiagnostics")


def test_a_real_caller_rules_out_a_made_up_one_early_too(editor, write):
    helper = IMPORT + (
        "import torch\n\n\n"
        "def fit(model, opt, batches):\n"
        "    for x in batches:\n"
        "        opt.zero_grad()\n"
        "        model(x).sum().backward()\n"
        "        opt.step()\n"
    )
    broken = "\n" + helper.replace("        opt.zero_grad()\n", "")
    uri = opened(editor, write("engine.py", helper))
    assert [rule for rule, _ in early(editor, uri, broken)] == ["missing-zero-grad"]

    editor.type(uri, helper)
    caller = (
        "import torch\nfrom engine import fit\n\nnet = torch.nn.Linear(4, 4)\n"
        "fit(net, torch.optim.SGD(net.parameters(), lr=0.1), [torch.randn(2, 4)])\n"
    )
    opened(editor, write("main.py", caller))
    assert early(editor, uri, broken) == []
