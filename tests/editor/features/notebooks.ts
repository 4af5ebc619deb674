import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as vscode from "vscode";
import {
  act,
  configure,
  file,
  finding,
  findings,
  hoverOn,
  noFindings,
  open,
  replace,
  run,
  write,
} from "../support/documents";
import { eventually } from "../support/waiting";
import {
  clickAtOnce,
  cursorOn,
  fromPalette,
  hover,
  hoverOnSquiggle,
  lens,
  notice,
  screenshot,
  squiggle,
  view,
} from "../support/workbench";

describe("a notebook", () => {
  let copies = 0;

  /** A copy, since VS Code keeps a closed notebook's edits for a while. */
  async function openExample(viewColumn = vscode.ViewColumn.One) {
    const text = fs.readFileSync(file("residual.ipynb").fsPath, "utf8");
    const uri = write(`${++copies}/residual.ipynb`, text);
    const notebook = await vscode.workspace.openNotebookDocument(uri);
    await vscode.window.showNotebookDocument(notebook, { viewColumn });
    const [model, training] = [notebook.cellAt(2).document, notebook.cellAt(3).document];
    return { notebook, model, training, found: await finding(model.uri, "inplace-on-saved") };
  }

  it("has a finding in one cell for the backward of another", async () => {
    const { model, found } = await openExample();
    assert.equal(model.getText(found.range), "out += x");
    assert.match(await hoverOn(model, "out += x"), /loss\.backward\(\)/);
    // A notebook scrolls only as far as it has laid out its cells.
    await eventually(async () => {
      const { AtTop } = vscode.NotebookEditorRevealType;
      vscode.window.activeNotebookEditor?.revealRange(new vscode.NotebookRange(1, 2), AtTop);
      await lens("gradguard").waitFor({ timeout: 1000 });
    });
    await squiggle().waitFor();
    await screenshot("notebook");
  });

  it("has a hover whose links lead to the line in the cell", async () => {
    const { model } = await openExample();
    await hoverOnSquiggle();
    await screenshot("notebook-hover");
    await clickAtOnce(
      hover()
        .getByRole("link", { name: /of cell 4/ })
        .first(),
    );
    await cursorOn("loss.backward()");
    assert.notEqual(vscode.window.activeTextEditor?.document, model);
  });

  it("has a timeline that jumps between cells, in the notebook's own column", async () => {
    await open("healthy.py");
    const { notebook } = await openExample(vscode.ViewColumn.Two);
    await fromPalette("Show timeline");
    await (await view(/cell 4/)).locator('[data-kind="backward"] .card').click();
    await cursorOn("loss.backward()");
    const tabs = vscode.window.tabGroups.all.map((group) => group.tabs.map((tab) => tab.label));
    assert.deepEqual(tabs, [["healthy.py"], ["residual.ipynb"], ["Timeline: inplace-on-saved"]]);
    await eventually(() => assert.equal(vscode.window.activeNotebookEditor?.notebook, notebook));
  });

  it("is mended by a quick fix", async () => {
    const { model, found } = await openExample();
    await act(model.uri, found.range, /out.of.place/i);
    assert.match(model.getText(), /out = out \+ x/);
    await noFindings(model.uri);
  });

  it("has all safe fixes applied from the palette, with no cell in edit mode", async () => {
    const { model } = await openExample();
    await fromPalette("Apply all safe fixes");
    await noFindings(model.uri);
    assert.match(model.getText(), /out = out \+ x/);
  });

  it("is fixed on save, once, in each cell", async () => {
    await configure("notebook.codeActionsOnSave", { "source.fixAll.gradguard": "explicit" });
    const { notebook, model, training } = await openExample();
    const start = training.lineAt(0).text;
    const second = "y = torch.ones(3, requires_grad=True).exp()\ny *= 2\ny.sum().backward()\n";
    const expected = [
      model.getText().replace("out += x", "out = out + x"),
      second.replace("y *= 2", "y = y * 2") + training.getText(),
    ];
    await replace(training, start, second + start);
    await finding(training.uri, "inplace-on-saved");
    await run("workbench.action.files.save");
    await eventually(() =>
      assert.match(fs.readFileSync(notebook.uri.fsPath, "utf8"), /out = out \+ x[^]*y = y \* 2/),
    );
    assert.deepEqual([model.getText(), training.getText()], expected);
  });

  it("marks a cell that is skipped for its syntax error", async () => {
    const cells = [{ cell_type: "code", source: "import torch\ndef (", metadata: {}, outputs: [] }];
    const about = {
      metadata: { language_info: { name: "python" } },
      nbformat: 4,
      nbformat_minor: 2,
    };
    const uri = write("broken.ipynb", JSON.stringify({ cells, ...about }));
    const { notebook } = await vscode.window.showNotebookDocument(
      await vscode.workspace.openNotebookDocument(uri),
    );
    await notice().waitFor();
    const [skipped] = findings(notebook.cellAt(0).document.uri);
    assert.match(skipped?.message ?? "", /^This cell is not analysed: syntax error on line 2/);
  });
});
