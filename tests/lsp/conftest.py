import pytest

from tests.lsp.editor import CAPABLE, COMMANDS, Editor


@pytest.fixture(scope="session")
def shared_editor():
    with Editor(CAPABLE, {"commands": COMMANDS}) as editor:
        editor.until(lambda: editor.params_of("workspace/configuration"))
        yield editor


@pytest.fixture
def editor(shared_editor, tmp_path):
    """An editor like VS Code, with `tmp_path` as its one folder. Tests share its server."""
    editor, folder = shared_editor, {"uri": tmp_path.as_uri(), "name": "project"}
    editor.notify("workspace/didChangeWorkspaceFolders", event={"added": [folder], "removed": []})
    editor.wait_until_idle()
    editor.received.clear()
    yield editor
    for uri in list(editor.texts):
        editor.close(uri)
    editor.request("gradguard/clearRunFindings")
    editor.configure()
    editor.notify("workspace/didChangeWorkspaceFolders", event={"added": [], "removed": [folder]})
    editor.wait_until_idle()
    assert not [log for log in editor.params_of("window/logMessage") if log["type"] == 1]
    assert not [entry for entry in editor.published.values() if entry["diagnostics"]]


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        """In one step, or a server that is at work in the background may read an empty file."""
        path, draft = tmp_path / name, tmp_path / "draft"
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(text.encode())
        return draft.replace(path)

    return write
