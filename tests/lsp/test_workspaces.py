import json
import shutil

import pytest

from tests.lsp.editor import CREATED, DELETED, Failed
from tests.lsp.programs import BUGGY, FIXED, GAN, IN_MODEL, MODEL, SCRIPT, SQUIGGLE

CHECK = {"command": "gradguard.server.checkWorkspace"}
WRITES_ITSELF = SCRIPT.replace("bump(out)", "out += 1")
IN_SCRIPT = [("inplace-on-saved", "out += 1")]
HARMLESS_MODEL = MODEL.replace("torch.sigmoid(self.fc(x))", "self.fc(x)")


def test_an_unsaved_model_refreshes_the_script(editor, write):
    model = editor.open(write("models.py", MODEL))
    script = editor.open(write("train.py", WRITES_ITSELF))
    assert editor.squiggles(script) == IN_SCRIPT
    editor.type(model, HARMLESS_MODEL)
    assert editor.squiggles(script) == []
    editor.close(model)
    assert editor.squiggles(script) == IN_SCRIPT


def test_a_half_typed_model_does_not_hold_up_the_script(editor, write):
    model = editor.open(write("models.py", MODEL))
    script = editor.open(write("train.py", SCRIPT.replace("bump(out)", "")))
    editor.wait_until_idle()
    editor.type(model, "class (\n" + MODEL)
    editor.type(script, WRITES_ITSELF)
    [diagnostic] = editor.diagnostics(script)
    places = [related["location"] for related in diagnostic["relatedInformation"]]
    in_model = [editor.text_at(model, place["range"]) for place in places if place["uri"] == model]
    assert in_model == ["torch.sigmoid(self.fc(x))"]


def test_a_closed_script_shows_its_finding_in_the_open_model(editor, write):
    write("pkg/__init__.py", "from .nets import (\n    Net,  # the model\n    bump,\n)\n")
    script = write("scripts/train.py", SCRIPT.replace("from models", "from pkg") + BUGGY)
    model = editor.open(write("pkg/nets.py", MODEL))
    assert editor.squiggles(model) == IN_MODEL
    assert editor.diagnostics(script.as_uri()) == []

    editor.received.clear()
    editor.type(model, "\n" + MODEL)
    assert editor.squiggles(model) == IN_MODEL
    assert all(p["diagnostics"] for p in editor.params_of("textDocument/publishDiagnostics"))
    editor.type(model, HARMLESS_MODEL)
    assert editor.squiggles(model) == []


def test_the_real_caller_silences_a_guess_without_a_flicker(editor, write):
    text = MODEL.replace(
        "return torch.sigmoid(self.fc(x))", "y = self.fc(x).exp()\n        y += 1\n        return y"
    )
    model = editor.open(write("models.py", text))
    assert editor.squiggles(model) == [("inplace-on-saved", "y += 1")]
    script = SCRIPT.replace("bump(out)\nout.sum()", "torch.nn.Linear(4, 1)(out.detach()).sum()")
    editor.touch(write("train.py", script), CREATED)
    assert editor.squiggles(model) == []
    editor.received.clear()
    editor.type(model, "\n" + text)
    editor.wait_until_idle()
    assert [p["diagnostics"] for p in editor.params_of("textDocument/publishDiagnostics")] == [[]]


@pytest.mark.parametrize(
    "imports",
    [
        "import os, lib.models as m\nNet, bump = m.Net, m.bump",
        "from lib import models\nNet, bump = models.Net, models.bump",
        "import sys; sys.path.append('lib')\nfrom models import *",
    ],
)
def test_importers_are_found_however_they_import(editor, write, imports):
    write("train.py", SCRIPT.replace("from models import Net, bump", imports))
    assert editor.squiggles(editor.open(write("lib/models.py", MODEL))) == IN_MODEL


def test_changes_on_disk_count(editor, write):
    script = editor.open(write("train.py", WRITES_ITSELF.replace("models", "lib.models")))
    assert editor.squiggles(script) == []
    model = write("lib/models.py", MODEL)
    editor.touch(model, CREATED)
    assert editor.squiggles(script) == IN_SCRIPT
    editor.touch(write("lib/models.py", HARMLESS_MODEL))
    assert editor.squiggles(script) == []
    editor.touch(write("lib/models.py", MODEL))
    assert editor.squiggles(script) == IN_SCRIPT
    shutil.rmtree(model.parent)
    editor.touch(model.parent, DELETED)
    assert editor.squiggles(script) == []


def test_a_script_that_appears_or_vanishes_on_disk_counts_for_the_model(editor, write):
    model = editor.open(write("models.py", MODEL))
    assert editor.squiggles(model) == []
    script = write("train.py", SCRIPT)
    editor.touch(script, CREATED)
    assert editor.squiggles(model) == IN_MODEL
    script.unlink()
    editor.touch(script, DELETED)
    assert editor.squiggles(model) == []


def rename(editor, old, new):
    """A folder's files get no events of their own."""
    old.rename(new)
    editor.touch(old, DELETED)
    editor.touch(new, CREATED)


def test_a_folder_that_is_renamed_counts_at_once(editor, write, tmp_path):
    write("model/net.py", MODEL)
    script = editor.open(write("train.py", WRITES_ITSELF.replace("models", "models.net")))
    assert editor.squiggles(script) == []
    rename(editor, tmp_path / "model", tmp_path / "models")
    assert editor.squiggles(script) == IN_SCRIPT
    rename(editor, tmp_path / "models", tmp_path / "other")
    assert editor.squiggles(script) == []


def test_a_checked_workspace_follows_its_closed_files(editor, write, tmp_path):
    old, new = write("old.py", BUGGY), tmp_path / "new.py"
    script = write("train.py", WRITES_ITSELF).as_uri()
    editor.request("workspace/executeCommand", **CHECK)
    rename(editor, old, new)
    assert (editor.squiggles(old.as_uri()), editor.squiggles(new.as_uri())) == ([], SQUIGGLE)
    editor.touch(write("models.py", MODEL), CREATED)
    assert editor.squiggles(script) == IN_SCRIPT
    hidden = write(".venv/lib/bug.py", BUGGY)
    editor.touch(hidden, CREATED)
    assert editor.squiggles(hidden.as_uri()) == []


def test_imports_reach_into_a_second_folder(editor, write, tmp_path_factory):
    other = tmp_path_factory.mktemp("library")
    (other / "models.py").write_text(MODEL)
    folders = [{"uri": other.as_uri(), "name": "library"}]
    script = editor.open(write("train.py", WRITES_ITSELF))
    assert editor.squiggles(script) == []
    editor.notify("workspace/didChangeWorkspaceFolders", event={"added": folders, "removed": []})
    assert editor.squiggles(script) == IN_SCRIPT
    editor.notify("workspace/didChangeWorkspaceFolders", event={"added": [], "removed": folders})
    assert editor.squiggles(script) == []


def test_a_file_outside_every_folder_finds_the_script_beside_it(editor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lone")
    (folder / "models.py").write_text(MODEL)
    (folder / "train.py").write_text(SCRIPT)
    assert editor.squiggles(editor.open(folder / "models.py")) == IN_MODEL


def test_untitled_buffers_import_from_the_workspace(editor, write):
    write("models.py", MODEL)
    first = editor.open("untitled:/a/models.py", WRITES_ITSELF)
    second = editor.open("untitled:/b/models.py", BUGGY)
    assert editor.squiggles(first) == IN_SCRIPT
    assert editor.squiggles(second) == SQUIGGLE


def test_a_uri_comes_back_as_the_client_spelled_it(editor):
    uri = editor.open("file:///C%3A/My%20Work/tr%C3%A4in.py", BUGGY)
    [diagnostic] = editor.diagnostics(uri)
    assert {related["location"]["uri"] for related in diagnostic["relatedInformation"]} == {uri}


def test_check_workspace_shows_closed_files_and_keeps_them_current(editor, write):
    buggy, broken = write("a/train.py", BUGGY), write("broken.py", "def (")
    write("fine.py", FIXED)
    write(".gitignore", "old/\n")
    write("old/train.py", BUGGY)
    cells = [{"cell_type": kind, "source": BUGGY} for kind in ("markdown", "code")]
    notebook = write("a/book.ipynb", json.dumps({"nbformat": 4, "metadata": {}, "cells": cells}))

    result = editor.request("workspace/executeCommand", **CHECK)
    assert (result["files"], result["findings"], result["cancelled"]) == (4, 2, False)
    assert [entry["uri"] for entry in result["skipped"]] == [broken.as_uri()]
    assert editor.squiggles(buggy.as_uri()) == SQUIGGLE
    assert editor.diagnostics(notebook.as_uri())[0]["message"].startswith("cell 2, line 5: ")
    kinds = [progress["value"]["kind"] for progress in editor.params_of("$/progress")]
    assert (kinds[0], kinds[1], kinds[-1]) == ("begin", "report", "end")

    editor.close(editor.open(buggy))
    assert editor.squiggles(buggy.as_uri()) == SQUIGGLE
    editor.touch(write("a/train.py", FIXED))
    assert editor.squiggles(buggy.as_uri()) == []


@pytest.mark.parametrize("how", ["progress", "request"])
def test_a_long_check_lets_the_editor_work_and_can_be_cancelled(editor, write, how):
    for number in range(1500):  # minutes of work, of which only the start is ever done
        write(f"many/train{number}.py", GAN * 10)
    uri = editor.open(write("open.py", FIXED))
    check = editor.send("workspace/executeCommand", **CHECK, workDoneToken="check")
    editor.until(lambda: len(editor.params_of("$/progress")) > 1)

    editor.type(uri, BUGGY)
    assert "inplace-on-saved" in editor.hover(uri, "y += 1")
    assert editor.actions(uri, "y += 1")
    assert not editor.has_answered(check)

    if how == "progress":
        editor.notify("window/workDoneProgress/cancel", token="check")
        result = editor.answer(check)
        assert result["cancelled"]
        assert result["files"] < 1500
    else:
        editor.notify("$/cancelRequest", id=check)
        with pytest.raises(Failed, match="-32800"):
            editor.answer(check)
    editor.wait_until_idle()
    assert editor.params_of("$/progress")[-1]["value"]["kind"] == "end"
    assert sum(bool(entry["diagnostics"]) for entry in editor.published.values()) < 1500
