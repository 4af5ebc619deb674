from itertools import count

import pytest

from tests.lsp.editor import linked_commands
from tests.lsp.programs import SQUIGGLE

CELLS = [
    "# A title",
    "%matplotlib inline\n!pip list\nimport torch\nw = torch.randn(3, requires_grad=True)",
    "y = w.exp()",
    "# Some words",
    "y += 1",
    "y.sum().backward()",
]


class Notebook:
    """A cell that starts with `# ` is Markdown."""

    def __init__(self, editor, uri, texts):
        self.editor, self.uri, self._numbers = editor, uri, count()
        cells, items = self._new_cells(texts)
        self.cells = [cell["document"] for cell in cells]
        notebook = {"uri": uri, "notebookType": "jupyter-notebook", "version": 1, "cells": cells}
        editor.notify(
            "notebookDocument/didOpen", notebookDocument=notebook, cellTextDocuments=items
        )

    def splice(self, start, removed, texts=()):
        cells, items = self._new_cells(texts)
        closed = [{"uri": uri} for uri in self.cells[start : start + removed]]
        self.cells[start : start + removed] = [cell["document"] for cell in cells]
        array = {"start": start, "deleteCount": removed, "cells": cells}
        self.change(structure={"array": array, "didOpen": items, "didClose": closed})

    def type(self, index, text):
        uri = self.cells[index]
        self.editor.texts[uri] = text
        self.editor.versions[uri] += 1
        document = {"uri": uri, "version": self.editor.versions[uri]}
        self.change(textContent=[{"document": document, "changes": [{"text": text}]}])

    def change(self, **cells):
        notebook = {"uri": self.uri, "version": 2}
        method = "notebookDocument/didChange"
        self.editor.notify(method, notebookDocument=notebook, change={"cells": cells})

    def close(self):
        self.editor.notify(
            "notebookDocument/didClose",
            notebookDocument={"uri": self.uri},
            cellTextDocuments=[{"uri": uri} for uri in self.cells],
        )

    def _new_cells(self, texts):
        cells, items = [], []
        for text in texts:
            uri = f"vscode-notebook-cell:/book.ipynb#W{next(self._numbers)}sZmlsZQ%3D%3D"
            self.editor.texts[uri], self.editor.versions[uri] = text, 1
            is_markdown = text.startswith("# ")
            cells.append({"kind": 1 if is_markdown else 2, "document": uri})
            items.append(self.editor.item(uri, "markdown" if is_markdown else "python"))
        return cells, items


@pytest.fixture(params=["saved", "untitled"])
def notebook(editor, tmp_path, request):
    saved = (tmp_path / "book.ipynb").as_uri()
    notebook = Notebook(editor, saved if request.param == "saved" else "untitled:1.ipynb", CELLS)
    yield notebook
    notebook.close()


def test_state_flows_across_cells_and_markdown_counts(editor, notebook):
    cells = notebook.cells
    assert editor.squiggles(cells[4]) == SQUIGGLE
    [diagnostic] = editor.diagnostics(cells[4])
    assert "line 1 of cell 6" in diagnostic["message"]
    assert [r["location"]["uri"] for r in diagnostic["relatedInformation"]] == [cells[2], cells[5]]
    notebook.type(2, "# a comment\ny = w.exp()")
    name, saved = linked_commands(editor.hover(cells[4], "y += 1"))[0]
    assert (name, saved["uri"]) == ("showPlace", cells[2])
    assert saved["range"]["start"] == {"line": 1, "character": 4}
    assert "saves" in editor.hover(cells[2], "exp()")
    notebook.type(2, "y = w + 1")
    assert editor.squiggles(cells[4]) == []


def test_cells_come_go_and_move(editor, notebook):
    write, backward = notebook.cells[4:]
    notebook.splice(0, 0, ["# More words"])
    assert "cell 7" in editor.diagnostics(write)[0]["message"]

    def reorder(*uris):
        cells = [{"kind": 2, "document": uri} for uri in uris]
        notebook.change(structure={"array": {"start": 5, "deleteCount": 2, "cells": cells}})

    reorder(backward, write)
    assert editor.squiggles(write) == []
    reorder(write, backward)
    assert editor.squiggles(write) == SQUIGGLE
    notebook.splice(5, 1)
    assert editor.squiggles(write) == []


def test_a_half_typed_cell_keeps_its_last_meaning(editor, notebook):
    editor.wait_until_idle()
    notebook.type(2, "print(\ny = w.exp()")
    notebook.type(4, "print(1)\ny += 1")
    assert editor.squiggles(notebook.cells[4]) == SQUIGGLE
    saved = editor.diagnostics(notebook.cells[4])[0]["relatedInformation"][0]["location"]
    assert editor.text_at(saved["uri"], saved["range"]) == "w.exp()"


def test_a_cell_that_never_parsed_is_named_and_the_rest_is_checked(editor, notebook):
    notebook.splice(1, 0, ["def ("])
    assert editor.squiggles(notebook.cells[5]) == SQUIGGLE
    assert "cell 2" in editor.status["message"]
    [notice] = editor.diagnostics(notebook.cells[1])
    assert notice["message"].startswith("This cell is not analysed: syntax error on line 1")


def test_a_new_cell_that_gets_broken_code_is_marked_until_it_parses(editor, notebook):
    notebook.splice(1, 0, [""])
    editor.wait_until_idle()
    notebook.type(1, "def (")
    assert editor.squiggles(notebook.cells[1]) == [(None, "def (")]
    notebook.type(1, "def f(): pass")
    assert editor.squiggles(notebook.cells[1]) == []


def test_one_cell_answers_for_all_safe_fixes(editor, notebook):
    notebook.splice(6, 0, ["z = w.exp()\nz += 1\nz.sum().backward()"])
    cells = [notebook.cells[index] for index in (2, 4, 6)]
    [action] = [action for cell in cells for action in editor.actions(cell, "", ["source.fixAll"])]
    fixed = editor.result_of(editor.resolve(action)["edit"])
    assert fixed == {cells[1]: "y = y + 1", cells[2]: "z = w.exp()\nz = z + 1\nz.sum().backward()"}
    assert editor.result_of(editor.request("gradguard/fixAll", uri=cells[0])["edit"]) == fixed


def test_a_lens_stands_in_its_cell_and_names_the_way_to_a_run(editor, notebook):
    backward = notebook.cells[5]
    notebook.splice(0, 0, ["# More words"])
    assert editor.lens_titles(backward) == [("y.sum().backward()", "gradguard: gradients to w")]
    assert editor.lenses(notebook.cells[5]) == []
    notebook.type(6, "if False:\n    y.sum().backward()")
    assert [title for _, title in editor.lens_titles(backward)] == [
        "gradguard lost the thread here",
        "check it with %load_ext gradguard",
    ]


def test_a_fix_edits_the_cell(editor, notebook):
    cell = notebook.cells[4]
    action = editor.resolve(editor.actions(cell, "y += 1")[0])
    assert editor.result_of(action["edit"]) == {cell: "y = y + 1"}
    assert "Confirm with an instrumented run" not in [a["title"] for a in editor.actions(cell, "y")]
