"""A real server, whose analysis a comment in the file can make hang or crash."""

import shutil
import sys

import pytest

from tests.lsp.editor import CAPABLE, COMMANDS, DELETED, Editor
from tests.lsp.programs import BUGGY, FIXED, MODEL, SCRIPT, SQUIGGLE

SERVER = """
import pathlib, sys, time
from gradguard.lsp import scheduler, server

analyse = scheduler.analyse

def faulty_analyse(path, workspace, *, notes, cancelled):
    text = workspace.content(path)
    if "# crash" in text:
        raise ZeroDivisionError("on purpose")
    while "# hang" in text and not cancelled():
        pathlib.Path(path + ".hangs").touch()
        time.sleep(0.01)
    analysis = analyse(path, workspace, notes=notes)
    while "# linger" in text and not cancelled() and not pathlib.Path(sys.argv[1], "go").exists():
        pathlib.Path(sys.argv[1], "lingers").touch()
        time.sleep(0.01)
    return analysis

scheduler.analyse = faulty_analyse
server.main()
"""


@pytest.fixture
def editor(tmp_path):
    options = {"commands": COMMANDS}
    with Editor(CAPABLE, options, tmp_path, [sys.executable, "-c", SERVER, tmp_path]) as editor:
        yield editor


def wait_for_hang(editor, path):
    wait_for(editor, path.with_suffix(".py.hangs"))


def wait_for(editor, path):
    while not path.exists():
        editor.request("gradguard/rules")


def test_an_edit_cancels_the_analysis_of_the_older_text(editor, write):
    other, path = editor.open(write("other.py", BUGGY)), write("train.py", BUGGY + "# hang")
    editor.wait_until_idle()
    uri = editor.open(path)
    wait_for_hang(editor, path)
    assert "inplace-on-saved" in editor.hover(other, "y += 1")

    editor.type(uri, FIXED)
    editor.wait_until_idle()
    published = editor.params_of("textDocument/publishDiagnostics")
    assert [(p["version"], p["diagnostics"]) for p in published if p["uri"] == uri] == [(2, [])]


def test_an_endless_importer_holds_up_neither_diagnostics_nor_fixes(editor, write):
    importer = write("train.py", "import models  # hang")
    uri = editor.open(write("models.py", BUGGY))
    wait_for_hang(editor, importer)
    assert editor.until(lambda: editor.published.get(uri))["diagnostics"]
    action = editor.resolve(editor.actions(uri, "y += 1")[0])
    assert editor.result_of(action["edit"]) == {uri: FIXED}


@pytest.mark.parametrize("how", ["checked", "imported"])
def test_a_finding_does_not_outlive_a_folder_that_goes_during_its_analysis(
    editor, write, tmp_path, how
):
    if how == "checked":
        path = write("lib/train.py", BUGGY + "# linger")
        editor.send("workspace/executeCommand", command="gradguard.server.checkWorkspace")
    else:
        path = write("lib/models.py", MODEL)
        editor.open(write("train.py", SCRIPT.replace("models", "lib.models") + "# linger"))
    wait_for(editor, tmp_path / "lingers")
    shutil.rmtree(path.parent)
    editor.touch(path.parent, DELETED)
    editor.request("gradguard/rules")
    write("go", "")
    assert editor.diagnostics(path.as_uri()) == []


def test_a_crash_costs_one_file_and_is_reported(editor, write):
    other, uri = editor.open(write("other.py", BUGGY)), editor.open(write("train.py", "# crash"))
    [notice] = editor.diagnostics(uri)
    assert "internal error: ZeroDivisionError: on purpose" in notice["message"]
    assert any("Traceback" in log["message"] for log in editor.params_of("window/logMessage"))
    assert editor.squiggles(other) == SQUIGGLE
    editor.type(uri, BUGGY)
    assert editor.squiggles(uri) == SQUIGGLE
