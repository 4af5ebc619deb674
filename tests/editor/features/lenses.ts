import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as vscode from "vscode";
import { useDebugger } from "../support/debugger";
import { configure, file, open, replace, run, write } from "../support/documents";
import { eventually } from "../support/waiting";
import { cursorOn, lens, notification, screenshot, status, statusBar } from "../support/workbench";

describe("a code lens", () => {
  const { exitCode } = useDebugger();

  /** Waits until the lenses, but for the map's, are these, each with the code below it. */
  function lensesOf(document: vscode.TextDocument, expected: [string, string][]) {
    return eventually(async () => {
      const lenses = await run<vscode.CodeLens[]>("vscode.executeCodeLensProvider", document.uri);
      const found = lenses.map(({ range, command }) => [document.getText(range), command?.title]);
      assert.deepEqual(
        found.filter(([, title]) => title !== "Gradient map"),
        expected,
      );
    });
  }

  it("names the networks that get gradients, follows edits, and can be turned off", async () => {
    const healthy = await open("healthy.py");
    await lens("gradguard: gradients to model").waitFor();
    await replace(healthy, "import json\n", "print(\nimport json\n");
    await lensesOf(healthy, [["hidden.sum().backward()", "gradguard: gradients to model"]]);

    const edit = new vscode.WorkspaceEdit();
    const renamed = healthy.getText().replace("print(\n", "").replaceAll("model", "critic");
    edit.replace(healthy.uri, new vscode.Range(0, 0, healthy.lineCount, 0), renamed);
    assert.ok(await vscode.workspace.applyEdit(edit));
    await lens("gradguard: gradients to critic").waitFor();
    await configure("gradguard.codeLens", false);
    await lens("gradguard").waitFor({ state: "hidden" });
  });

  it("leads to an assumption, and offers a run where the thread was lost", async () => {
    await open("lost.py");
    await lens("gradguard lost the thread here").waitFor();
    await status("2 backwards: 1 followed on assumptions, 1 lost at lost.py:10");
    await statusBar().getByText("could not follow").waitFor();
    await screenshot("lenses");
    await lens("gradients to critic, on an assumption at line 6").click();
    await cursorOn("loss = trainkit.loss(score)");

    write("trainkit.py", "def loss(score):\n    return score.sum()\n");
    await lens("on an assumption").waitFor({ state: "hidden" });
    await lens("Check with an instrumented run").click();
    assert.equal(await exitCode(), 0);
    await notification(/lost\.py finished: no findings in 1 backward/);
  });

  it("stands in a notebook's cell", async () => {
    const uri = write("lens/residual.ipynb", fs.readFileSync(file("residual.ipynb").fsPath));
    const notebook = await vscode.workspace.openNotebookDocument(uri);
    await vscode.window.showNotebookDocument(notebook);
    await lens("gradguard: gradients to model").waitFor({ state: "attached" });
    await lensesOf(notebook.cellAt(3).document, [
      ["loss.backward()", "gradguard: gradients to model"],
    ]);
    await status("1 backward: 1 followed");
  });
});
