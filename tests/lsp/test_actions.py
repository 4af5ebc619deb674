import sys

import pytest

from tests.lsp.editor import CAPABLE, CREATED, Editor
from tests.lsp.programs import BUGGY, FIXED, GAN, MODEL, SCRIPT

FIX_ALL = "source.fixAll.gradguard"
IGNORE = "Ignore this finding on this line"

NO_ZERO_GRAD = """\
net = torch.nn.Linear(2, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(3):
    net(torch.randn(4, 2)).sum().backward()
    opt.step()
"""


def titled(actions, title):
    [action] = [action for action in actions if action["title"] == title]
    return action


def test_actions_are_listed_best_first_and_built_when_chosen(editor, write):
    path = write("train.py", BUGGY)
    uri = editor.open(path)
    actions = editor.actions(uri, "+= 1", ["quickfix"])
    assert not any("edit" in action for action in actions)
    assert [action.get("isPreferred", False) for action in actions].count(True) == 1
    assert actions[0]["isPreferred"]
    assert [action["title"] for action in actions[-3:]] == [
        "Confirm with an instrumented run",
        "Show timeline",
        IGNORE,
    ]
    assert actions[-3]["command"]["arguments"][0]["program"] == str(path)
    assert editor.result_of(editor.resolve(actions[0])["edit"]) == {uri: FIXED}
    assert editor.actions(uri, "import", ["quickfix"]) == []


@pytest.mark.parametrize(
    "odd",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff# \f \u2028\n" + text,
        lambda text: text.replace("1\ny.sum()", "1; '😋'; y.sum()").rstrip(),
    ],
    ids=["crlf", "cr", "bom", "last line"],
)
def test_a_fix_leaves_every_other_character_alone(editor, tmp_path, odd):
    uri = editor.open(tmp_path / "train.py", odd(BUGGY))
    action = editor.resolve(editor.actions(uri, "+= 1")[0])
    assert editor.result_of(action["edit"]) == {uri: odd(FIXED)}


def test_a_step_fix_ends_the_finding(editor, write):
    uri = editor.open(write("gan.py", GAN))
    action = editor.resolve(editor.actions(uri, "opt_d.step()")[0])
    editor.type(uri, editor.result_of(action["edit"])[uri])
    assert "inputs=" in editor.texts[uri]
    assert editor.squiggles(uri) == []


def test_a_fix_may_edit_a_closed_file(editor, write):
    model = write(
        "models.py", "from torch import nn\n\ndef activation():\n    return nn.ReLU(inplace=True)\n"
    )
    text = "from models import activation\n" + BUGGY.replace("y += 1", "y = activation()(y)")
    uri = editor.open(write("train.py", text))
    edits = [editor.resolve(action).get("edit") for action in editor.actions(uri, "activation()(")]
    mended = {model.as_uri(): model.read_text().replace("True", "False")}
    assert mended in [editor.result_of(edit) for edit in edits if edit]


def test_a_finding_that_a_closed_script_causes_can_be_fixed_and_run(editor, write):
    script = write("train.py", SCRIPT)
    uri = editor.open(write("models.py", MODEL))
    editor.wait_until_idle()
    actions = editor.actions(uri, "values.add_")
    confirm = titled(actions, "Confirm with an instrumented run")
    assert confirm["command"]["arguments"][0]["program"] == str(script)
    for changed, text in editor.result_of(editor.resolve(actions[0])["edit"]).items():
        editor.type(changed, text) if changed == uri else editor.open(changed, text)
    assert editor.squiggles(uri) == []


def test_a_run_of_code_that_no_script_is_known_to_start_has_to_be_asked_for(editor, write):
    model = write(
        "models.py", MODEL.replace("torch.sigmoid(self.fc(x))", "self.fc(x).exp().add_(1)")
    )
    uri = editor.open(model)

    def run():
        editor.wait_until_idle()
        [argument] = titled(editor.actions(uri, "add_"), "Confirm with an instrumented run")[
            "command"
        ]["arguments"]
        return argument["program"], argument.get("candidates")

    assert run() == (str(model), [])
    other = write(
        "tune.py", "from kit import Trainer\nfrom models import Net\n\nTrainer(Net()).train()\n"
    )
    editor.touch(other, CREATED)
    assert run() == (str(other), [str(other)])
    script = write("train.py", SCRIPT.replace("bump(out)\n", ""))
    editor.touch(script, CREATED)
    assert run() == (str(script), None)


def test_without_libcsts_parser_all_else_works_and_a_fix_says_why(write):
    start = "import sys; sys.modules['libcst.native'] = None\n"
    start += "from gradguard.lsp.server import main; main()"
    with Editor(CAPABLE, command=[sys.executable, "-c", start]) as editor:
        uri = editor.open(write("train.py", BUGGY))
        assert "edit" not in editor.resolve(editor.actions(uri, "+= 1")[0])
        [message] = editor.params_of("window/showMessage")
        assert (
            "it needs libcst's parser, and there is none here for Python 3." in message["message"]
        )
        assert "libcst's parser" in editor.request("gradguard/fixAll", uri=uri)["refusal"]
        ignore = editor.resolve(titled(editor.actions(uri, "+= 1"), IGNORE))
        assert "# gradguard: ignore" in editor.result_of(ignore["edit"])[uri]
        [notice] = editor.diagnostics(editor.open(write("new.py", "def f[T](x: T) -> 1 2: pass\n")))
        assert "syntax error" in notice["message"]


def test_ignoring_a_finding(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    action = editor.resolve(titled(editor.actions(uri, "+= 1"), IGNORE))
    editor.type(uri, editor.result_of(action["edit"])[uri])
    assert "y += 1  # gradguard: ignore[inplace-on-saved]\n" in editor.texts[uri]
    assert editor.squiggles(uri) == []


def test_fix_all_applies_the_safe_fixes_only(editor, write):
    second = BUGGY.replace("y", "z")
    uri = editor.open(write("train.py", BUGGY + second + NO_ZERO_GRAD))
    assert not editor.actions(uri, "opt.step()")[0].get("isPreferred")
    [action] = editor.actions(uri, "import", ["source.fixAll"])
    assert action["kind"] == FIX_ALL
    text = editor.result_of(editor.resolve(action)["edit"])[uri]
    assert text == FIXED + FIXED.replace("y", "z") + NO_ZERO_GRAD
    editor.type(uri, text)
    assert "edit" not in editor.resolve(action)
    assert editor.params_of("window/showMessage") == []
    assert (
        "no finding here has a safe fix" in editor.request("gradguard/fixAll", uri=uri)["refusal"]
    )


def test_fix_all_sees_edits_that_wait_for_a_save(editor, write):
    editor.configure(checkOn="save")
    uri = editor.open(write("train.py", FIXED))
    editor.wait_until_idle()
    editor.type(uri, BUGGY)
    [action] = editor.actions(uri, "import", [FIX_ALL])
    assert editor.result_of(editor.resolve(action)["edit"]) == {uri: FIXED}


def test_a_fix_that_is_chosen_after_an_edit_fits_the_new_text(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    action = editor.actions(uri, "+= 1")[0]
    editor.type(uri, "import os\n" + BUGGY)
    assert editor.result_of(editor.resolve(action)["edit"]) == {uri: "import os\n" + FIXED}


@pytest.mark.parametrize(("text", "why"), [(FIXED, "is gone"), (BUGGY + "(", "syntax error")])
def test_a_fix_that_cannot_be_made_says_why(editor, write, text, why):
    uri = editor.open(write("train.py", BUGGY))
    action = editor.actions(uri, "+= 1")[0]
    editor.type(uri, text)
    resolved = editor.resolve(action)
    assert "edit" not in resolved
    assert why in resolved["disabled"]["reason"]
    assert why in editor.params_of("window/showMessage")[0]["message"]


def test_a_fix_that_fails_its_verification_says_why(editor, write):
    write("train.py", SCRIPT)
    uri = editor.open(write("models.py", MODEL))
    editor.wait_until_idle()
    [best, *_] = editor.actions(uri, "values.add_")
    write("train.py", "def (")  # and no watcher tells of it
    resolved = editor.resolve(best)
    assert "edit" not in resolved
    [params_of] = editor.params_of("window/showMessage")
    assert resolved["disabled"]["reason"] in params_of["message"]


def test_a_bare_client_gets_its_edits_at_once_and_no_commands(write):
    with Editor() as editor:
        uri = editor.open(write("train.py", BUGGY))
        actions = editor.actions(uri, "+= 1")
        assert all("changes" in action["edit"] for action in actions)
        assert editor.result_of(actions[0]["edit"]) == {uri: FIXED}
        assert "command:" not in editor.hover(uri, "+= 1")


def test_fix_all_spares_what_a_closed_importer_relies_on(editor, write):
    write("train.py", "import torch, losses\nlosses.step(torch.ones(3, requires_grad=True))\n")
    write("evaluate.py", "import torch, losses\nprint(losses.weighted(torch.ones(3), 0.5))\n")
    text = (
        "def weighted(error, weight):\n    return (error * weight).sum()\n"
        "def step(error):\n    weight = error.detach() * 2\n    kept = [weight]\n"
        "    loss = weighted(error, weight)\n    weight *= 0.9\n"
        "    (loss + kept[0].sum()).backward()\n"
    )
    uri = editor.open(write("losses.py", text))
    editor.wait_until_idle()
    titles = [action["title"] for action in editor.actions(uri, "weight *= 0.9")]
    assert any("Clone `weight`" in title and "that evaluate.py" in title for title in titles)
    assert "no finding here has a safe" in editor.request("gradguard/fixAll", uri=uri)["refusal"]
