import pytest

from tests.lsp.editor import CAPABLE, COMMANDS, Editor
from tests.lsp.programs import BUGGY, FIXED, GAN, MODEL, SCRIPT


def hints(editor, uri):
    everything = {"start": {"line": 0, "character": 0}, "end": {"line": 99, "character": 0}}
    return editor.request("textDocument/inlayHint", textDocument={"uri": uri}, range=everything)


def test_a_finding_tells_its_story_with_links(editor, write):
    uri = editor.open(write("train.py", BUGGY))
    text = editor.hover(uri, "+= 1")
    order = [text.index(f"{uri}#L{place}") for place in ("4,5", "5,1", "6,1")]
    assert order == sorted(order)
    assert "command:gradguard.showTimeline?" in text
    assert "command:gradguard.showRule?%5B%22inplace-on-saved%22%5D" in text


def test_healthy_code_says_what_is_known_and_nothing_else(editor, write):
    uri = editor.open(write("train.py", FIXED))
    assert "saves" in editor.hover(uri, "exp()")
    assert f"{uri}#L6" in editor.hover(uri, "exp()")
    assert editor.hover(uri, "import torch") is None
    editor.type(uri, GAN)
    assert "overwrites the parameters of `gen`" in editor.hover(uri, "opt_g.step()")
    assert "`disc`" in editor.hover(uri, "d_loss.backward()")


def test_a_write_is_called_safe_only_if_it_is(editor, write):
    uri = editor.open(write("train.py", BUGGY.replace("w.exp()", "w + 1")))
    assert "safe" in editor.hover(uri, "+= 1")
    editor.type(uri, BUGGY.replace("y += 1", "y += 1  # gradguard: ignore"))
    assert "safe" not in (editor.hover(uri, "+= 1") or "")


def test_a_model_knows_the_backward_of_its_script(editor, write):
    script = write("train.py", SCRIPT.replace("bump(out)\n", ""))
    model = editor.open(write("models.py", MODEL))
    editor.wait_until_idle()
    assert f"{script.as_uri()}#L6" in editor.hover(model, "sigmoid")


def test_hovers_shift_while_a_line_is_half_typed(editor, write):
    uri = editor.open(write("train.py", FIXED))
    editor.wait_until_idle()
    editor.type(uri, "(\n" + FIXED)
    assert f"{uri}#L7" in editor.hover(uri, "exp()")
    editor.type(uri, "(\n" + FIXED.replace("exp()", "neg()"))
    assert "`neg` saves nothing" in editor.hover(uri, "neg()")
    editor.type(uri, FIXED.replace("exp()", "exp(1 +)"))
    assert editor.hover(uri, "exp(") is None


def test_hovers_can_be_turned_down(editor, write):
    uri = editor.open(write("train.py", GAN))
    editor.configure(hover="findings")
    assert editor.hover(uri, "opt_d.step()")
    assert editor.hover(uri, "opt_g.step()") is None
    editor.configure(hover="off")
    assert editor.hover(uri, "opt_d.step()") is None


def test_inlay_hints_are_off_until_asked_for(editor, write):
    uri = editor.open(write("train.py", FIXED))
    assert hints(editor, uri) == []
    editor.configure(inlayHints=True)
    [hint] = hints(editor, uri)
    assert hint["label"] == "# saves exp's output"
    assert hint["position"] == editor.position(uri, "\ny = y + 1")
    assert editor.params_of("workspace/inlayHint/refresh")


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("loss = head(h).mean()", "# saves h, head.weight"),
        ("h = head(h + 1)", "# saves h + 1, head.weight"),
        ("loss = (h * gate).sum()", "# saves h, gate"),
        ("loss = h[0] * gate[0]", "# saves h[0], gate[0]"),
        ("loss = (h + 1) ** len(gate)", "# saves an input of pow"),
        ("loss = (h - 1).log()", "# saves h - 1"),
        ("loss = torch.log(h - 1)", "# saves h - 1"),
    ],
)
def test_a_hint_stands_behind_the_line_and_names_the_inputs(editor, write, line, label):
    start = "import torch\nhead = torch.nn.Linear(3, 3)\nw = torch.ones(3, requires_grad=True)\n"
    text = (
        f"{start}h, gate = w + 1, w + 2\n{line}\n({line.partition(' ')[0]} + 1).sum().backward()\n"
    )
    uri = editor.open(write("train.py", text))
    editor.configure(inlayHints=True)
    [hint] = hints(editor, uri)
    assert (hint["label"], hint["position"]) == (label, {"line": 4, "character": len(line)})


def test_a_client_that_shows_both_in_one_box_gets_the_places_once(write):
    with Editor(CAPABLE, {"commands": COMMANDS, "storyInHover": True}) as editor:
        editor.until(lambda: editor.params_of("workspace/configuration"))
        uri = editor.open(write("train.py", BUGGY))
        assert editor.diagnostics(uri)[0]["relatedInformation"] == []
        editor.configure(hover="off")
        assert len(editor.diagnostics(uri)[0]["relatedInformation"]) == 2
