from tests.lsp.editor import CREATED, Editor
from tests.lsp.programs import BUGGY, SQUIGGLE

ANOMALY = "import torch\ntorch.autograd.set_detect_anomaly(True)\n"


def messages(editor):
    editor.wait_until_idle()
    return [params["message"] for params in editor.params_of("window/showMessage")]


def test_rules_and_severity(editor, write):
    uri = editor.open(write("train.py", ANOMALY + BUGGY))
    assert editor.squiggles(uri) == SQUIGGLE
    editor.configure(select=["all"], severity={"inplace-on-saved": "hint"})
    assert [(d["code"], d["severity"]) for d in editor.diagnostics(uri)] == [
        ("anomaly-mode-left-on", 2),
        ("inplace-on-saved", 4),
    ]
    editor.configure(ignore=["inplace-on-saved"])
    assert editor.squiggles(uri) == []


def test_settings_are_fetched_when_the_notification_holds_none(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    assert editor.squiggles(uri) == SQUIGGLE
    editor.settings = {"ignore": ["inplace-on-saved"], "interpreter": "the client's own key"}
    editor.notify("workspace/didChangeConfiguration", settings=None)
    editor.until(lambda: not editor.published[uri]["diagnostics"])
    editor.settings = {}
    assert messages(editor) == []


def test_settings_may_come_with_the_initialization_options(write):
    with Editor(options={"settings": {"severity": {"all": "warning"}}}) as editor:
        [diagnostic] = editor.diagnostics(editor.open(write("train.py", BUGGY)))
        assert diagnostic["severity"] == 2


def test_a_wrong_setting_is_named_and_the_rest_count(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    editor.configure(ignore=["stale-grph", "inplace-on-saved"], checkOn="never", severity=[1])
    assert editor.squiggles(uri) == []
    mistakes = editor.status["message"]
    assert "did you mean `stale-graph`" in mistakes
    assert "gradguard.checkOn: expected `type` or `save`" in mistakes
    assert "gradguard.severity" in mistakes


def test_checking_on_save_only_shifts_until_then(editor, write):
    editor.configure(checkOn="save")
    uri = editor.open(write("train.py", BUGGY))
    assert editor.squiggles(uri) == SQUIGGLE
    editor.type(uri, "\n" + BUGGY.replace("w.exp()", "w + 1"))
    assert editor.squiggles(uri) == SQUIGGLE
    editor.notify("textDocument/didSave", textDocument={"uri": uri})
    assert editor.squiggles(uri) == []
    editor.type(uri, BUGGY)
    assert editor.squiggles(uri) == []
    editor.configure(checkOn="type")
    assert editor.squiggles(uri) == SQUIGGLE


def test_an_ignore_comment_counts_before_it_is_saved(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    editor.type(uri, BUGGY.replace("y += 1", "y += 1  # gradguard: ignore[inplace-on-saved]"))
    assert editor.squiggles(uri) == []


def test_pyproject_is_followed(editor, write):
    uri = editor.open(write("old/train.py", BUGGY))
    assert editor.squiggles(uri) == SQUIGGLE
    editor.touch(write("pyproject.toml", "[tool.gradguard]\nexclude = ['old']\n"), CREATED)
    assert editor.squiggles(uri) == []
    editor.touch(write("pyproject.toml", "[tool.gradguard]\nignore = ['stale-graph']\n"))
    assert editor.squiggles(uri) == SQUIGGLE


def test_a_mistake_in_pyproject_is_marked_there_and_the_last_good_settings_hold(editor, write):
    good = "[project]\n\n[tool.gradguard]\nignore = ['inplace-on-saved']\n"
    pyproject = write("pyproject.toml", good)
    uri = editor.open(write("src/train.py", BUGGY))
    assert editor.squiggles(uri) == []
    for typed, cause in [
        ("sel", "not valid TOML"),
        ("select = [", "not valid TOML"),
        ("selcet = []", "did you mean `select`"),
        ("select = ['stale']", "unknown rule `stale`"),
        ("select = 3", "expected a list"),
    ]:
        editor.touch(write("pyproject.toml", f"{good}{typed}\n"))
        assert editor.squiggles(uri) == []
        assert editor.squiggles(pyproject.as_uri()) == [(None, typed)]
        assert cause in editor.diagnostics(pyproject.as_uri())[0]["message"]
        assert (editor.status["state"], messages(editor)) == ("error", [])
    editor.touch(write("pyproject.toml", "[tool.gradguard]\n"))
    assert editor.squiggles(uri) == SQUIGGLE
    assert (editor.status["state"], editor.diagnostics(pyproject.as_uri())) == ("idle", [])


def test_a_client_with_no_status_bar_gets_one_message_until_the_settings_are_right(write):
    write("pyproject.toml", "[tool.gradguard]\nignroe = []\n")
    with Editor() as editor:
        uri = editor.open(write("train.py", BUGGY))
        assert editor.squiggles(uri) == SQUIGGLE
        editor.touch(write("pyproject.toml", "[tool.gradguard]\nignore = [\n"))
        [message] = messages(editor)
        assert "pyproject.toml: tool.gradguard: unknown key `ignroe`; did you mean" in message
