import assert from "node:assert/strict";
import * as vscode from "vscode";
import {
  configure,
  file,
  finding,
  hoverOn,
  noFindings,
  open,
  rangeOf,
  replace,
  write,
} from "../support/documents";
import { eventually } from "../support/waiting";
import {
  clickAtOnce,
  hover,
  hoverOnSquiggle,
  pixelsHiddenInHover,
  screenshot,
  status,
  statusBar,
  token,
  view,
} from "../support/workbench";

describe("findings", () => {
  // First, since the count is of the whole window, and VS Code keeps closed files open for a while.
  it("are said to be none only where a backward was followed", async () => {
    await open("healthy.py");
    await statusBar().getByText("no findings").waitFor();
    await open("activations.py");
    await status("No backward was found in this file");
    assert.equal((await statusBar().innerText()).trim(), "gradguard");
  });

  it("underline the step, and with no hover list the forward and the backward", async () => {
    await configure("gradguard.hover", "off");
    const gan = await open("gan.py");
    await eventually(async () => {
      const { range, relatedInformation = [] } = await finding(gan.uri, "step-before-backward");
      assert.equal(gan.getText(range), "optimizer_d.step()");
      const places = relatedInformation.map(({ location }) => gan.getText(location.range));
      assert.deepEqual([places[0], places.at(-1)], ["discriminator(fake)", "loss_g.backward()"]);
    });
    await status("1 finding");
    await status(file(".venv/bin/python").fsPath);
  });

  it("tell their places once, then why and the best fix, all without scrolling", async () => {
    const { uri } = await open("gan.py");
    await eventually(async () => {
      const { relatedInformation = [] } = await finding(uri, "step-before-backward");
      assert.deepEqual(relatedInformation, []);
    });
    await hoverOnSquiggle();
    await screenshot("hover");
    const text = await hover().innerText();
    assert.match(text, /line 19:[^]*line 25:[^]*line 28:[^]*Why: [^]*Safe fix: Move/);
    assert.doesNotMatch(text, /gan\.py\(/);
    assert.ok((await pixelsHiddenInHover()) <= 1);
    await clickAtOnce(hover().locator('a[data-href*="showRule"]'));
    await view(/step-before-backward/);
  });

  it("leave healthy code with hovers that teach, and the rest with none", async () => {
    const healthy = await open("healthy.py");
    await eventually(async () => assert.match(await hoverOn(healthy, "sigmoid"), /saves/i));
    assert.match(await hoverOn(healthy, "step()"), /model/);
    assert.match(await hoverOn(healthy, "backward()"), /model/);
    assert.equal(await hoverOn(healthy, "json.dump"), "");
  });

  it("have the right columns behind an emoji", async () => {
    const scaled = await open("scaled.py");
    assert.equal(
      scaled.getText((await finding(scaled.uri, "inplace-on-saved")).range),
      "gate *= 2",
    );
  });

  it("stay in place while a line is half typed, and go when the bug does", async () => {
    const scaled = await open("scaled.py");
    await finding(scaled.uri, "inplace-on-saved");
    await replace(scaled, "import torch\n", "import torch\nprint(\n");
    await eventually(async () => {
      const { range } = await finding(scaled.uri, "inplace-on-saved");
      assert.deepEqual(range, rangeOf(scaled, "gate *= 2"));
    });
    await replace(scaled, "print(\n", "");
    await replace(scaled, "gate *= 2", "gate = gate * 2");
    await noFindings(scaled.uri);
  });

  it("go when they are mended while another line is half typed", async () => {
    const script = await open("half_typed.py");
    await finding(script.uri, "inplace-on-saved");
    await replace(script, "    h *= 2", "    if x\n    h *= 3");
    await eventually(async () =>
      assert.match((await finding(script.uri, "inplace-on-saved")).message, /^`h \*= 3`/),
    );
    await replace(script, "h *= 3", "h = h * 3");
    await noFindings(script.uri);
  });

  it("show in a model file that is open alone, and follow unsaved edits of its caller", async () => {
    const layers = await open("layers.py");
    await finding(layers.uri, "inplace-on-saved");
    await replace(await open("train.py"), "torch.tanh(", "torch.clone(");
    await noFindings(layers.uri);
  });

  it("are silenced by a comment, which is highlighted", async () => {
    const text = (await open("scaled.py")).getText();
    const uri = write("ignored.py", text.replace("*= 2", "*= 2  # gradguard: ignore[stale-graph]"));
    const ignored = await open("ignored.py");
    await finding(uri, "inplace-on-saved");
    await token("stale-graph").waitFor();
    await replace(ignored, "stale-graph", "inplace-on-saved");
    await noFindings(uri);
  });

  it("are found in an untitled buffer", async () => {
    const content = (await vscode.workspace.openTextDocument(file("scaled.py"))).getText();
    const untitled = await vscode.workspace.openTextDocument({ language: "python", content });
    await vscode.window.showTextDocument(untitled);
    await finding(untitled.uri, "inplace-on-saved");
  });
});
