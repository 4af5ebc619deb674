import json
import subprocess
import sys

import pytest

from tests.lsp.editor import Failed
from tests.lsp.programs import BUGGY, HIDDEN, SQUIGGLE

BOTH = """\
import contextlib
with contextlib.suppress(RuntimeError):
    import buggy
with contextlib.suppress(RuntimeError):
    import hidden
"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """What a real run says of each program, with relative paths."""
    folder = tmp_path_factory.mktemp("run")
    for name, text in {"both.py": BOTH, "buggy.py": BUGGY, "hidden.py": HIDDEN}.items():
        (folder / name).write_text(text)
    command = [sys.executable, "-m", "gradguard", "run", "--report", "report.json", "both.py"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    findings = json.loads((folder / "report.json").read_text())["findings"]
    return {finding["file"]: {"version": 1, "findings": [finding]} for finding in findings}


@pytest.fixture
def report(editor, reports, tmp_path):
    def report(name=None, run="first", cwd=tmp_path, **more):
        report = reports[name] if name else {"version": 1, "findings": []}
        params = {"report": report, "cwd": str(cwd), "run": run, "program": "both.py", **more}
        return editor.request("gradguard/runFindings", **params)["ids"]

    return report


def test_a_run_confirms_the_static_finding(editor, write, report):
    uri = editor.open(write("buggy.py", BUGGY))
    [before] = editor.diagnostics(uri)
    [name] = report("buggy.py")
    assert report("buggy.py") == [name]
    [after] = editor.diagnostics(uri)
    assert after["message"] == before["message"] + " (confirmed by a run)"
    assert after["data"] == {"id": before["data"]["id"], "confirmed": True}
    timeline = editor.request("gradguard/timeline", id=name)
    assert timeline["confirmed"]
    assert {event["version"] for event in timeline["events"]} >= {0, 1}
    assert "Confirm with an instrumented run" not in [
        a["title"] for a in editor.actions(uri, "y +")
    ]

    editor.type(uri, BUGGY.replace("y += 1", "y += 2"))
    assert [d["data"]["confirmed"] for d in editor.diagnostics(uri)] == [False]


def test_a_run_finding_goes_when_its_static_twin_is_cured_elsewhere(editor, write, report):
    uri = editor.open(write("buggy.py", BUGGY))
    report("buggy.py")
    editor.type(uri, BUGGY.replace("requires_grad=True", "requires_grad=False"))
    assert editor.squiggles(uri) == []


def test_what_only_a_run_saw_shifts_until_its_code_is_edited(editor, write, report):
    uri = editor.open(write("hidden.py", HIDDEN))
    assert editor.squiggles(uri) == []
    report("hidden.py")
    [diagnostic] = editor.diagnostics(uri)
    assert diagnostic["message"].endswith("(seen in a run)")
    places = [related["location"] for related in diagnostic["relatedInformation"]]
    assert "y.sum().backward()" in [
        editor.text_at(uri, p["range"]) for p in places if p["uri"] == uri
    ]

    for text, squiggles in [
        ("import os\n" + HIDDEN.replace('"start"', '"go"'), SQUIGGLE),
        (HIDDEN.replace("    y += 1", "    # why?\n\n    y += 1"), SQUIGGLE),
        (HIDDEN.replace("    y += 1", "    y = y.clone()\n    y += 1"), []),
        (HIDDEN.replace("torch.exp", "torch.neg"), []),
        (HIDDEN, SQUIGGLE),
    ]:
        editor.type(uri, text)
        assert editor.squiggles(uri) == squiggles, text
    editor.configure(ignore=["inplace-on-saved"])
    assert editor.squiggles(uri) == []


def test_what_only_a_run_saw_has_fixes_that_are_not_called_safe(editor, write, report):
    uri = editor.open(write("hidden.py", HIDDEN))
    report("hidden.py")
    best = editor.actions(uri, "y += 1")[0]
    assert not best.get("isPreferred")
    editor.type(uri, editor.result_of(editor.resolve(best)["edit"])[uri])
    assert editor.texts[uri] == HIDDEN.replace("y += 1", "y = y + 1")
    assert editor.squiggles(uri) == []


def test_a_new_run_replaces_the_last(editor, write, report):
    uri = write("hidden.py", HIDDEN).as_uri()
    report("hidden.py")
    assert editor.squiggles(uri) == SQUIGGLE
    report(run="second")
    assert editor.squiggles(uri) == []


def test_a_rerun_keeps_the_findings_until_it_is_told_to_replace_them(editor, write, report):
    uri = write("hidden.py", HIDDEN).as_uri()
    report("hidden.py")
    report(run="second", keepEarlier=True)
    assert editor.squiggles(uri) == SQUIGGLE
    report("hidden.py", run="second", keepEarlier=True)
    assert editor.squiggles(uri) == SQUIGGLE
    report(run="third")
    assert editor.squiggles(uri) == []


def test_a_run_can_be_told_again_after_its_file_has_changed(editor, write, report):
    path = write("hidden.py", HIDDEN)
    ids = report("hidden.py")
    told = {"report": {"version": 1, "findings": []}, "run": "first"}
    texts = editor.request("gradguard/runFindings", **told)["texts"]
    editor.request("gradguard/clearRunFindings")
    editor.touch(write("hidden.py", "\n\n" + HIDDEN))
    assert report("hidden.py", texts=texts) == ids
    assert editor.squiggles(path.as_uri()) == SQUIGGLE


def test_the_write_of_a_run_is_followed_to_its_line_on_disk(editor, write, report):
    path = write("hidden.py", HIDDEN)
    [name] = report("hidden.py")
    write("hidden.py", "import os\n" + HIDDEN)
    moved = editor.request("gradguard/runWrite", id=name, file=str(path), line=8)
    assert moved["line"] == 9
    assert moved["story"][1] == "2. hidden.py:9: `y += 1` overwrites `y` in place"
    write("hidden.py", HIDDEN.replace("    y += 1\n", ""))
    assert editor.request("gradguard/runWrite", id=name, file=str(path), line=8)["line"] is None


def test_a_save_during_the_run_does_not_misplace_its_findings(editor, write, report):
    uri = editor.open(write("hidden.py", HIDDEN))
    report()
    editor.type(uri, "\n\n" + HIDDEN)
    write("hidden.py", editor.texts[uri])
    report("hidden.py")
    assert editor.squiggles(uri) == SQUIGGLE


def test_a_folder_that_is_open_through_a_link(editor, report, tmp_path, tmp_path_factory):
    real, link = tmp_path_factory.mktemp("real"), tmp_path / "link"
    (real / "hidden.py").write_text(HIDDEN)
    link.symlink_to(real)
    folders = [{"uri": link.as_uri(), "name": "link"}]
    editor.notify("workspace/didChangeWorkspaceFolders", event={"added": folders, "removed": []})
    uri = editor.open(link / "hidden.py")
    report("hidden.py", cwd=real)
    assert editor.squiggles(uri) == SQUIGGLE
    editor.notify("workspace/didChangeWorkspaceFolders", event={"added": [], "removed": folders})


def test_code_without_a_file_has_a_timeline_but_no_squiggle(editor, report):
    [name] = report("hidden.py")
    assert editor.status["findings"] == 0
    assert editor.request("gradguard/timeline", id=name)["events"]


def test_a_malformed_report_is_refused_with_the_cause(editor, reports):
    [finding] = reports["buggy.py"]["findings"]
    for report, cause in [
        (None, "`report`"),
        ({"version": 2, "findings": []}, "version 2"),
        ({"version": 1, "findings": [{"rule": "x"}]}, "missing"),
        ({"version": 1, "findings": [{**finding, "line": "5"}]}, "wrong type"),
    ]:
        with pytest.raises(Failed, match=f"-32602.*{cause}"):
            editor.request("gradguard/runFindings", report=report, run="first")
