import assert from "node:assert/strict";
import * as vscode from "vscode";
import {
  configure,
  finding,
  findings,
  hoverOn,
  noFindings,
  open,
  rangeOf,
  replace,
  run,
  write,
} from "../support/documents";
import { eventually } from "../support/waiting";
import { page, screenshot } from "../support/workbench";

describe("the settings", () => {
  it("choose the rules and their severity", async () => {
    const { uri } = await open("gan.py");
    await finding(uri, "step-before-backward");
    await configure("gradguard.ignore", ["step-before-backward"]);
    await noFindings(uri);
    await configure("gradguard.ignore", []);
    await configure("gradguard.severity", { "step-before-backward": "hint" });
    await eventually(() =>
      assert.equal(findings(uri)[0]?.severity, vscode.DiagnosticSeverity.Hint),
    );
    await configure("gradguard.select", ["stale-graph"]);
    await noFindings(uri);
  });

  it("limit the hovers", async () => {
    const gan = await open("gan.py");
    await eventually(async () => assert.notEqual(await hoverOn(gan, "loss_d.backward"), ""));
    await configure("gradguard.hover", "findings");
    await eventually(async () => assert.equal(await hoverOn(gan, "loss_d.backward"), ""));
    assert.notEqual(await hoverOn(gan, "optimizer_d.step"), "");
    await configure("gradguard.hover", "off");
    await eventually(async () => assert.equal(await hoverOn(gan, "optimizer_d.step"), ""));
  });

  it("switch on inlay hints for what is saved", async () => {
    const healthy = await open("healthy.py");
    const whole = new vscode.Range(0, 0, healthy.lineCount, 0);
    const hints = () =>
      run<vscode.InlayHint[]>("vscode.executeInlayHintProvider", healthy.uri, whole);
    await eventually(async () => assert.notEqual(await hoverOn(healthy, "sigmoid"), ""));
    assert.deepEqual(await hints(), []);
    await configure("gradguard.inlayHints", true);
    await eventually(async () => {
      const [hint] = await hints();
      assert.match(JSON.stringify(hint?.label), /# saves torch.ones\(4, 2\), sigmoid's output/);
      assert.deepEqual(hint?.position, healthy.lineAt(rangeOf(healthy, "sigmoid").start).range.end);
    });
    await page.getByText(/#\ssaves/).waitFor();
    await screenshot("inlay-hints");
  });

  it("hold the check back until the file is saved", async () => {
    await configure("gradguard.checkOn", "save");
    const leafWrite = "import torch\nweight = torch.ones(3, requires_grad=True)\nweight += 1\n";
    write("on_save.py", leafWrite);
    write("on_save_witness.py", leafWrite);
    const script = await open("on_save.py");
    await finding(script.uri, "inplace-on-leaf");
    await replace(script, "requires_grad=True", "requires_grad=False");
    await hoverOn(script, "weight"); // sends the edit, and is answered once that is dealt with
    // Diagnostics arrive in order, so any for the edit come before those of a file opened now.
    await finding((await open("on_save_witness.py")).uri, "inplace-on-leaf");
    assert.equal(findings(script.uri).length, 1);
    await script.save();
    await noFindings(script.uri);
  });
});
