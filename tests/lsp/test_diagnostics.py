import json
import subprocess
import sys

import pytest

from tests.lsp.editor import Editor
from tests.lsp.programs import BUGGY, FIXED, GAN, SQUIGGLE

PUBLISH = "textDocument/publishDiagnostics"


def test_a_finding_has_its_rule_and_its_related_places(editor, write):
    uri = editor.open(write("my train.py", BUGGY))
    [diagnostic] = editor.diagnostics(uri)
    assert editor.squiggles(uri) == SQUIGGLE
    assert (diagnostic["source"], diagnostic["severity"]) == ("gradguard", 1)
    places = [related["location"] for related in diagnostic["relatedInformation"]]
    assert [editor.text_at(place["uri"], place["range"]) for place in places] == [
        "w.exp()",
        "y.sum().backward()",
    ]
    assert editor.status.items() >= {"state": "idle", "findings": 1, "message": ""}.items()


def test_findings_follow_the_unsaved_text_and_go_on_close(editor, write):
    uri = editor.open(write("train.py", FIXED))
    assert editor.squiggles(uri) == []
    editor.type(uri, BUGGY)
    assert editor.squiggles(uri) == SQUIGGLE
    editor.close(uri)
    assert editor.diagnostics(uri) == []


def test_no_version_is_shown_with_the_findings_of_another(editor, write):
    uri = editor.open(write("train.py", FIXED))
    for version in range(2, 41):
        editor.type(uri, "\n" * version + (FIXED if version % 2 else BUGGY))
        if version % 7 == 0:
            editor.wait_until_idle()
    editor.wait_until_idle()
    assert editor.published[uri]["version"] == 40
    for published in editor.params_of(PUBLISH):
        version = published["version"]
        lines = [diagnostic["range"]["start"]["line"] for diagnostic in published["diagnostics"]]
        assert lines == ([] if version % 2 else [version + 4])


def test_findings_stay_and_shift_while_a_line_is_half_typed(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    [before] = editor.diagnostics(uri)
    editor.type(uri, "def broken(\n\n" + BUGGY.replace("y += 1", "if w: y += 1"))
    [after] = editor.diagnostics(uri)
    assert editor.squiggles(uri) == SQUIGGLE
    assert editor.published[uri]["version"] == 2
    assert "line 6" in before["message"]
    assert "line 8" in after["message"]
    assert after["data"]["id"] == before["data"]["id"]
    saved = after["relatedInformation"][0]["location"]
    assert editor.text_at(uri, saved["range"]) == "w.exp()"


def test_a_finding_stays_on_the_very_line_that_is_half_typed(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    editor.wait_until_idle()
    for line in ("y += ", "y += torch.linalg.vector_norm(w, "):
        editor.type(uri, BUGGY.replace("y += 1", line))
        assert editor.squiggles(uri) == [("inplace-on-saved", line)]


def test_a_finding_goes_with_its_line_even_while_another_is_half_typed(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    assert editor.squiggles(uri) == SQUIGGLE
    editor.type(uri, "def broken(\n" + BUGGY.replace("y += 1\n", ""))
    assert editor.squiggles(uri) == []


@pytest.mark.parametrize(
    "mended",
    [
        "if w\n" + FIXED,
        FIXED.replace("y = y + 1", "if w\ny = y + 1"),
        FIXED.replace("y = y + 1", "y = y + 1\nif w"),
        BUGGY.replace("y += 1", "print(\ny = y.clone()\ny += 1"),
        (BUGGY.replace("w.exp()", "w + 1") + "if w").replace("\n", "\r\n"),
    ],
    ids=["apart", "above", "below", "inserted", "crlf"],
)
def test_a_finding_that_is_mended_goes_while_another_line_is_half_typed(editor, write, mended):
    uri = editor.open(write("train.py", BUGGY.replace("\n", "\r\n") if "\r" in mended else BUGGY))
    assert editor.squiggles(uri) == SQUIGGLE
    editor.type(uri, mended)
    assert editor.squiggles(uri) == []


def test_a_message_quotes_the_new_text_while_another_line_is_half_typed(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    editor.wait_until_idle()
    editor.type(uri, "if w\n" + BUGGY.replace("y += 1", "y *= 3"))
    [diagnostic] = editor.diagnostics(uri)
    assert diagnostic["message"].startswith("`y *= 3` overwrites")


def test_a_half_typed_line_is_saved_in_silence_but_more_than_that_is_marked(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    editor.wait_until_idle()
    editor.type(uri, BUGGY + "def broken(\n")
    write("train.py", editor.texts[uri])
    editor.notify("textDocument/didSave", textDocument={"uri": uri})
    assert editor.squiggles(uri) == SQUIGGLE
    assert editor.status["message"] == ""
    editor.type(uri, BUGGY + "<<<<<<< HEAD\na = 1\n=======\na = 2\n>>>>>>> main\n")
    assert editor.squiggles(uri) == [*SQUIGGLE, (None, "<<<<<<< HEAD")]
    assert "as it was before this syntax error on line 7" in editor.diagnostics(uri)[1]["message"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1\ndef broken(:\n", "syntax error on line 2"),
        ("x = 1\0", "null byte"),
        ("x = " + "(" * 5000 + ")" * 5000, "parenthes"),
        ("x = 1" + " + 1" * 50_000, "nested too deeply"),
        ("#" * 4_000_001, "too large"),
    ],
    ids=["syntax", "binary", "brackets", "chain", "size"],
)
def test_a_file_that_is_not_analysed_is_named_with_the_cause(editor, tmp_path, text, cause):
    uri = editor.open(tmp_path / "odd.py", text)
    [notice] = editor.diagnostics(uri)
    assert cause in notice["message"]
    assert notice["severity"] == 3
    assert editor.status["message"].startswith("odd.py is not analysed")
    editor.type(uri, BUGGY)
    assert editor.squiggles(uri) == SQUIGGLE


def test_the_server_outlives_cut_off_programs_and_messages_out_of_order(editor, tmp_path):
    for length in range(0, len(GAN), 23):
        editor.open(tmp_path / f"cut{length}.py", GAN[:length])
    uri = editor.open(tmp_path / "surrogate.py", "s = '\ud83d'; " + BUGGY)
    never_opened = {"uri": (tmp_path / "none.py").as_uri(), "version": 3}
    far_away = {"line": 999, "character": 999}
    editor.notify(
        "textDocument/didChange", textDocument=never_opened, contentChanges=[{"text": ""}]
    )
    editor.notify("textDocument/didSave", textDocument=never_opened)
    editor.notify("textDocument/didClose", textDocument=never_opened)
    for document in (never_opened, {"uri": uri}):
        assert not editor.request("textDocument/hover", textDocument=document, position=far_away)
    assert editor.squiggles(uri) == SQUIGGLE
    assert not editor.params_of("window/showMessage")


ODD = {
    "crlf": BUGGY.replace("\n", "\r\n"),
    "cr": BUGGY.replace("\n", "\r"),
    "bom": "\ufeff" + BUGGY.replace("\n\n", "\n").replace("\n", "; ", 3),
    "form feed": "\f\n# \f \u2028 \x85 \x1c\n" + BUGGY,
    "emoji": BUGGY.replace("y += 1", "größe = '😋😋'; y += 1"),
    "new syntax": "type Pair[T] = tuple[T, T]\n" + BUGGY,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_ranges_are_right_in_any_text_and_encoding(tmp_path, encoding):
    with Editor({"general": {"positionEncodings": [encoding]}}) as editor:
        assert editor.encoding == encoding
        for name, text in ODD.items():
            uri = editor.open(tmp_path / f"{name}.py", text)
            assert editor.squiggles(uri) == SQUIGGLE, name
            assert "inplace-on-saved" in editor.hover(uri, "+= 1"), name
            where = {"start": editor.position(uri, "+= 1"), "end": editor.position(uri, " 1")}
            editor.notify(
                "textDocument/didChange",
                textDocument={"uri": uri, "version": 2},
                contentChanges=[{"range": where, "text": "= y +"}],
            )
            assert editor.diagnostics(uri) == [], name


def test_a_bare_client_gets_pushes_and_a_clean_exit(write):
    with Editor() as editor:
        assert "diagnosticProvider" not in editor.capabilities
        uri = editor.open(write("train.py", BUGGY))
        [diagnostic] = editor.until(lambda: editor.published.get(uri))["diagnostics"]
        assert diagnostic.get("code") == "inplace-on-saved", diagnostic["message"]
        assert editor.request("shutdown") is None
        editor.notify("exit")
        assert editor.process.wait() == 0
        assert {message["method"] for message in editor.received} == {PUBLISH}


def test_a_request_before_initialize_gets_the_protocols_error():
    messages = [
        {"method": "textDocument/didClose", "params": {"textDocument": {"uri": "file:///a.py"}}},
        {"id": 1, "method": "gradguard/rules"},
        {"method": "exit"},
    ]
    bodies = [json.dumps({"jsonrpc": "2.0", **message}).encode() for message in messages]
    stream = b"".join(b"Content-Length: %d\r\n\r\n%s" % (len(body), body) for body in bodies)
    command = [sys.executable, "-m", "gradguard", "server"]
    [_, answer] = subprocess.run(command, input=stream, capture_output=True).stdout.split(
        b"\r\n\r\n"
    )
    assert json.loads(answer)["error"]["code"] == -32002


def test_the_server_ends_when_its_client_goes_away(write):
    with Editor() as editor:
        editor.open(write("train.py", BUGGY))
        editor.process.stdin.close()
        assert editor.process.wait() == 1
