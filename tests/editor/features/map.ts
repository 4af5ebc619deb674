import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as vscode from "vscode";
import { useDebugger } from "../support/debugger";
import { configure, file, open, replace, run, write } from "../support/documents";
import { eventually } from "../support/waiting";
import { cursorOn, fromPalette, lens, screenshot, view } from "../support/workbench";

describe("the gradient map", () => {
  const { exitCode } = useDebugger();

  /** An edit draws the page anew, in another frame, so this looks for it at each try. */
  function jump(shown: RegExp, kind: string, text: string, code: string): Promise<void> {
    return eventually(async () => {
      const part = (await view(shown)).locator(`.node.${kind}`, { hasText: text }).first();
      await part.click({ timeout: 3000 });
    }).then(() => cursorOn(code));
  }

  function parts(shown: RegExp, kind: string): Promise<string[]> {
    return eventually(async () => {
      const texts = await (await view(shown)).locator(`.node.${kind}`).allInnerTexts();
      assert.notDeepEqual(texts, []);
      return texts;
    });
  }

  it("opens from the lens, and jumps from a cut and each other part to its line", async () => {
    await open("map/gan.py");
    // A lens takes only real clicks, and loses one if it is drawn anew meanwhile.
    await eventually(async () => {
      await lens("Gradient map").click();
      await eventually(() => assert.equal(vscode.window.tabGroups.all.length, 2), 5000);
    });
    await jump(/gan\.py/, "cut", "fake.detach()", "score = critic(fake.detach())");
    await screenshot("map");
    await jump(/gan\.py/, "loss", "loss_g", "loss_g.backward()");
    await jump(/gan\.py/, "group", "never stepped", "adapter = nn.Linear(8, 8)");
    await jump(/gan\.py/, "optimizer", "opt_d", "opt_d.step()");

    await configure("workbench.colorTheme", "Light Modern");
    await eventually(async () => {
      const map = await view(/gan\.py/);
      const colour = await map.evaluate("getComputedStyle(document.body).backgroundColor");
      assert.equal(colour, "rgb(255, 255, 255)");
    });
    await screenshot("map-light");
  });

  it("follows edits, and runs no script but its own", async () => {
    const gan = await open("map/gan.py");
    await fromPalette("Show gradient map");
    await view(/1 never stepped/);
    await replace(
      gan,
      "generator.parameters()",
      "\n[*generator.parameters(), *adapter.parameters()]",
    );
    await jump(/3 trained/, "cut", "gan.py:17", "score = critic(fake.detach())");

    const inlineScriptRan = await (
      await view(/3 trained/)
    ).evaluate(`
      document.body.append(Object.assign(document.createElement("script"), { text: "ran = 1" }));
      "ran" in window`);
    assert.equal(inlineScriptRan, false);
  });

  it("stays short for SAC and for three hundred layers", async () => {
    await open("map/sac.py");
    await run("gradguard.showMap");
    assert.equal((await parts(/sac\.py/, "loss")).length, 3);
    await screenshot("map-sac");
    await open("map/deep.py");
    await run("gradguard.showMap");
    assert.equal((await parts(/blocks\[290\.\.299\]/, "group")).length, 5);
    await screenshot("map-deep");
  });

  it("jumps between the cells of a notebook", async () => {
    const uri = write("mapped/residual.ipynb", fs.readFileSync(file("residual.ipynb").fsPath));
    await vscode.window.showNotebookDocument(await vscode.workspace.openNotebookDocument(uri));
    await lens("Gradient map").waitFor({ state: "attached" });
    await fromPalette("Show gradient map");
    await jump(/residual\.ipynb/, "loss", "cell 4", "loss.backward()");
  });

  it("is measured in a run, with each group's gradient norm", async () => {
    const gan = await open("map/gan.py");
    await run("gradguard.showMap");
    await (await view(/Read from the code/)).getByText("Measure it in a run").click();
    assert.equal(await exitCode(), 0);
    const [first = ""] = await parts(/Measured/, "group");
    assert.match(first, /^critic[^]*gradient norm \d/);
    await screenshot("map-run");
    await replace(gan, "import torch\n", "import os\nimport torch\n");
    await jump(/Measured[^]*gan\.py:17/, "cut", "fake.detach()", "score = critic(fake.detach())");
  });
});
