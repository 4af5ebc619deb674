import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { assignment } from "../assignment";
import { act, finding, noFindings, open, rangeOf, run, select } from "../support/documents";
import { eventually } from "../support/waiting";
import { actionNamed, lens, page, screenshot } from "../support/workbench";

describe("quick fixes", () => {
  it("move the step from the light bulb's menu, and the GAN then trains", async () => {
    const gan = await open("gan.py");
    const { range } = await finding(gan.uri, "step-before-backward");
    await lens("gradguard").waitFor();
    select(new vscode.Range(range.start, range.start));
    await eventually(async () => {
      await run("editor.action.quickFix");
      await actionNamed(/Move/).waitFor({ timeout: 3000 });
    });
    await screenshot("quick-fix");
    await page.keyboard.press("Enter");
    await noFindings(gan.uri);
    assert.match(gan.getText(), /loss_g\.backward\(\s*inputs=[^]*optimizer_d\.step\(\)/);
    const { stdout } = await promisify(execFile)(assignment().python, ["-c", gan.getText()]);
    assert.match(stdout, /^discriminator \d/);
  });

  it("write the out-of-place form", async () => {
    const scaled = await open("scaled.py");
    const expected = scaled.getText().replace("gate *= 2", "gate = gate * 2");
    await act(scaled.uri, (await finding(scaled.uri, "inplace-on-saved")).range, /out.of.place/i);
    assert.equal(scaled.getText(), expected);
    await noFindings(scaled.uri);
  });

  it("edit a constructor in another file", async () => {
    const script = await open("shared_activation.py");
    await act(script.uri, (await finding(script.uri, "inplace-on-saved")).range, /inplace=False/);
    await noFindings(script.uri);
    assert.equal(script.isDirty, false);
    assert.match((await open("activations.py")).getText(), /nn\.ReLU\(inplace=False\)/);
  });

  it("ignore a finding on its line", async () => {
    const gan = await open("gan.py");
    await act(gan.uri, (await finding(gan.uri, "step-before-backward")).range, /^Ignore/);
    rangeOf(gan, "optimizer_d.step()  # gradguard: ignore[step-before-backward]");
    await noFindings(gan.uri);
  });

  it("are all applied by one command", async () => {
    const scaled = await open("scaled.py");
    await finding(scaled.uri, "inplace-on-saved");
    await run("gradguard.fixAll");
    await noFindings(scaled.uri);
    assert.match(scaled.getText(), /gate = gate \* 2/);
  });
});
