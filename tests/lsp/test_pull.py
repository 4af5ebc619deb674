from tests.lsp.editor import Editor
from tests.lsp.programs import BUGGY, FIXED, IN_MODEL, MODEL, SCRIPT

PULLS = {
    "textDocument": {"diagnostic": {}},
    "workspace": {"diagnostics": {"refreshSupport": True}},
}


def pull(editor, uri):
    report = editor.request("textDocument/diagnostic", textDocument={"uri": uri})
    return [item["code"] for item in report["items"]]


def test_a_client_that_pulls_gets_pushes_for_closed_files_only(write, tmp_path):
    with Editor(PULLS, root=tmp_path) as editor:
        assert editor.capabilities["diagnosticProvider"]["interFileDependencies"]
        uri = editor.open(write("lone.py", BUGGY))
        assert pull(editor, uri) == ["inplace-on-saved"]
        editor.type(uri, FIXED)
        assert pull(editor, uri) == []
        assert not editor.published

        model = write("models.py", MODEL)
        script = editor.open(write("train.py", SCRIPT))
        assert editor.squiggles(model.as_uri()) == IN_MODEL
        assert editor.diagnostics(editor.open(model)) == []
        assert pull(editor, model.as_uri()) == ["inplace-on-saved"]

        editor.received.clear()
        editor.type(script, SCRIPT.replace("bump(out)", ""))
        editor.until(lambda: editor.params_of("workspace/diagnostic/refresh"))
        assert pull(editor, model.as_uri()) == []


def test_a_client_may_ask_for_pushes_instead(write):
    with Editor(PULLS, {"pushDiagnostics": True}) as editor:
        assert "diagnosticProvider" not in editor.capabilities
        assert editor.diagnostics(editor.open(write("train.py", BUGGY)))
