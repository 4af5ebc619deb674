import pytest

from tests.cli.checks import gradguard
from tests.lsp.editor import CAPABLE, Editor, Failed
from tests.lsp.programs import GAN, LOST
from tests.lsp.test_lenses import ENGINE, TRAIN
from tests.lsp.test_notebooks import Notebook


def code_at(editor, place):
    return editor.text_at(place["location"]["uri"], place["location"]["range"])


def test_the_places_follow_edits_while_a_line_is_half_typed(editor, write):
    path = write("gan.py", GAN)
    uri = editor.open(path)
    for text in (GAN, "\n\n" + GAN, "def broken(\n" + GAN):
        editor.type(uri, text)
        answer = editor.request("gradguard/map", uri=uri)
        assert [code_at(editor, cut) for cut in answer["map"]["cuts"]] == ["fake.detach()"]
    assert (answer["script"], answer["run"]) == ("gan.py", {"program": str(path)})


def test_a_helpers_map_is_that_of_the_script_that_runs_it(editor, write):
    write("train.py", TRAIN)
    uri = editor.open(write("engine.py", ENGINE))
    editor.wait_until_idle()
    answer = editor.request("gradguard/map", uri=uri)
    [group] = answer["map"]["groups"]
    assert (answer["script"], group["name"]) == ("train.py", "critic")
    assert group["made"]["place"] == "train.py:3"


def test_a_notebooks_places_are_in_its_cells(editor, tmp_path):
    cells = ["import torch\nnet = torch.nn.Linear(2, 1)", "# Words", "net(x).sum().backward()"]
    notebook = Notebook(editor, (tmp_path / "a.ipynb").as_uri(), cells)
    answer = editor.request("gradguard/map", uri=notebook.cells[0])
    assert answer["map"]["losses"][0]["location"]["uri"] == notebook.cells[2]
    notebook.splice(1, 1)
    [loss] = editor.request("gradguard/map", uri=answer["uri"])["map"]["losses"]
    assert loss["place"] == "a.ipynb, cell 2, line 1"
    notebook.close()


def test_a_runs_map_moves_with_the_code(editor, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uri = editor.open(write("gan.py", GAN))
    data = gradguard("map", "--format", "json", "gan.py").json["map"]
    about = {"cwd": str(tmp_path), "run": "first"}
    editor.request("gradguard/runFindings", report={"version": 1, "findings": []}, **about)
    assert not editor.request("gradguard/map", map=data, **about)["changed"]
    edited = "\n\n" + GAN.replace("    g_loss.backward()\n", "")
    write("gan.py", edited)
    editor.type(uri, edited)
    answer = editor.request("gradguard/map", map=data, **about)
    kept, gone = answer["map"]["losses"]
    assert answer["changed"]
    assert (code_at(editor, kept), gone["location"]) == ("d_loss.backward()", None)
    with pytest.raises(Failed, match="`line` must be"):
        editor.request("gradguard/map", map={"losses": [{"file": "gan.py"}]}, **about)


def test_a_file_that_is_gone_says_so(editor, tmp_path):
    [gap] = editor.request("gradguard/map", uri=(tmp_path / "gone.py").as_uri())["map"]["gaps"]
    assert gap.startswith("the file cannot be read")


def test_a_lens_opens_the_map_unless_the_backward_was_lost(write):
    with Editor(CAPABLE, {"commands": ["gradguard.showMap"]}) as editor:
        uri = editor.open(write("gan.py", GAN))
        command = editor.lenses(uri)[1]["command"]
        assert (command["command"], command["arguments"]) == ("gradguard.showMap", [{"uri": uri}])
        assert len(editor.lenses(editor.open(write("lost.py", LOST)))) == 1
