import sys

from tests.lsp.editor import CAPABLE, COMMANDS, CREATED, Editor
from tests.lsp.programs import GAN, LOST

FOLLOWED = [
    ("d_loss.backward()", "gradguard: gradients to disc"),
    ("g_loss.backward()", "gradguard: gradients to disc and gen"),
]
ENGINE = "def fit(net, batch):\n    net(batch).sum().backward()\n"
TRAIN = """\
import torch, engine

critic = torch.nn.Linear(2, 1)
engine.fit(critic, torch.ones(2))
"""
IN_ENGINE = [("net(batch).sum().backward()", "gradguard: gradients to critic")]
REFRESH = "workspace/codeLens/refresh"


def test_a_lens_names_the_networks_and_follows_edits(editor, write):
    uri = editor.open(write("gan.py", GAN))
    assert editor.lens_titles(uri) == FOLLOWED
    editor.type(uri, "def broken(\n\n" + GAN)
    assert editor.lens_titles(uri) == FOLLOWED
    editor.type(uri, GAN.replace("d_loss.backward()", "d_loss.backward(retain_graph="))
    assert [title for _, title in editor.lens_titles(uri)] == [title for _, title in FOLLOWED]
    editor.type(uri, GAN.replace("fake.detach()", "fake").replace("    g_loss.backward()\n", ""))
    assert editor.lens_titles(uri) == [("d_loss.backward()", FOLLOWED[1][1])]


def test_an_assumption_is_named_and_leads_to_its_place(editor, write):
    text = "import trainkit\n" + GAN.replace("-disc(fake).mean()", "trainkit.loss(disc(fake))")
    uri = editor.open(write("gan.py", text))
    command = editor.lenses(uri)[1]["command"]
    assert command["title"] == f"{FOLLOWED[1][1]}, on an assumption at line 11"
    assert command["arguments"][0]["range"]["start"] == editor.position(uri, "trainkit.loss")
    hover = editor.hover(uri, "g_loss.backward")
    assert f"- [line 11]({uri}#L11,14): `trainkit.loss`: it is not known" in hover


def test_a_lost_backward_says_where_and_offers_a_run(editor, write):
    path = write("train.py", LOST)
    uri = editor.open(path)
    told, offer = (lens["command"] for lens in editor.lenses(uri))
    assert (told["title"], told["tooltip"]) == (
        "gradguard lost the thread here",
        "no path that was followed leads here",
    )
    assert offer["command"] == "gradguard.confirmWithRun"
    assert offer["arguments"] == [{"program": str(path)}]
    assert "This backward could not be followed" in editor.hover(uri, "backward")
    editor.wait_until_idle()
    summary = f"1 backward: 1 lost at train.py:5 ({told['tooltip']})"
    assert editor.status["backwards"] == {uri: {"count": 1, "lost": 1, "summary": summary}}


def test_the_run_is_of_the_script_that_imports_the_file_and_is_asked_for_among_several(
    editor, write
):
    uri = editor.open(write("engine.py", ENGINE.replace("    net(", "    return\n    net(")))

    def offer():
        editor.wait_until_idle()
        return editor.lenses(uri)[1]["command"]["arguments"][0]

    assert offer()["candidates"] == []
    editor.received.clear()
    editor.touch(first := write("a.py", TRAIN), CREATED)
    assert offer() == {"program": str(first)}
    assert editor.params_of(REFRESH)
    editor.touch(second := write("b.py", TRAIN), CREATED)
    assert offer()["candidates"] == [str(first), str(second)]


def test_a_script_answers_for_the_backward_that_it_runs_in_another_file(editor, write):
    write("engine.py", ENGINE)
    uri = editor.open(write("train.py", TRAIN))
    assert editor.lenses(uri) == []
    editor.wait_until_idle()
    assert editor.status["backwards"][uri]["summary"] == "1 backward: 1 followed"


def test_what_a_script_knows_moves_with_the_code_while_it_waits_for_a_save(write, tmp_path):
    start = "from gradguard.lsp import project, server; project._SLOW_SECONDS = -1; server.main()"
    write("train.py", TRAIN)
    with Editor(CAPABLE, {"commands": COMMANDS}, tmp_path, [sys.executable, "-c", start]) as editor:
        uri = editor.open(write("engine.py", ENGINE))
        editor.wait_until_idle()
        assert editor.lens_titles(uri) == IN_ENGINE
        for text in ("\n" + ENGINE, "import os\n\n\n" + ENGINE):
            editor.type(uri, text)
            editor.wait_until_idle()
            assert editor.lens_titles(uri) == IN_ENGINE
        editor.close(uri)
        editor.open(uri, ENGINE)
        assert editor.lens_titles(uri) == IN_ENGINE


def test_a_name_is_not_drawn_as_an_icon(editor, write):
    script = TRAIN.replace("critic, torch.ones(2)", "critic, kit.loss(critic(torch.ones(2)))")
    write("$(bug).py", script.replace("engine\n", "engine, kit\n"))
    uri = editor.open(write("engine.py", ENGINE))
    editor.wait_until_idle()
    [(_, title)] = editor.lens_titles(uri)
    assert title.endswith(" at $\u200b(bug).py:4")


def test_lenses_can_be_turned_off(editor, write):
    uri = editor.open(write("gan.py", GAN))
    editor.wait_until_idle()
    editor.received.clear()
    editor.configure(codeLens=False)
    assert editor.lenses(uri) == []
    assert editor.params_of(REFRESH)


def test_a_bare_client_gets_no_command_that_it_cannot_carry_out(write):
    with Editor() as editor:
        [lens] = editor.lenses(editor.open(write("train.py", LOST)))
        assert lens["command"]["command"] == ""
