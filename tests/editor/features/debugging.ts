import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as vscode from "vscode";
import { launch, saveLaunches, useDebugger } from "../support/debugger";
import {
  act,
  file,
  finding,
  findings,
  noFindings,
  open,
  rangeOf,
  replace,
  run,
  write,
} from "../support/documents";
import { eventually } from "../support/waiting";
import {
  answer,
  clickAtOnce,
  exceptionBox,
  notification,
  output,
  screenshot,
  titleButton,
  variables,
  view,
} from "../support/workbench";

describe("an instrumented run", () => {
  const { nextStop, exitCode } = useDebugger();

  after(() => saveLaunches());

  it("confirms a finding, stops at the backward, and on a rerun before the write", async () => {
    const gan = await open("gan.py");
    const { range } = await finding(gan.uri, "step-before-backward");
    await act(gan.uri, range, /^Confirm with an instrumented run/);

    const atBackward = await nextStop();
    assert.equal(atBackward.code, "loss_g.backward()");
    assert.deepEqual(atBackward.files, [gan.fileName]);
    await exceptionBox().getByText("optimizer_d.step()").first().waitFor();
    await eventually(async () => {
      assert.match((await finding(gan.uri, "step-before-backward")).message, /confirmed by a run/);
    });
    await exceptionBox().getByText("Why: ").first().waitFor();
    await run("workbench.debug.action.focusVariablesView"); // only a window's first run opens it
    await variables().getByText("discriminator").first().waitFor();
    await screenshot("debugger");
    assert.notEqual(await atBackward.evaluate("len(optimizer_d.state)"), "0");

    await answer(/optimizer_d\.step/, "Rerun and stop at the write");
    const atWrite = await nextStop();
    assert.equal(atWrite.code, "optimizer_d.step()");
    assert.equal(await atWrite.evaluate("len(optimizer_d.state)"), "0");
    await atWrite.resume();
    assert.equal((await nextStop()).code, "loss_g.backward()");

    await run("gradguard.showRunReport");
    const report = await output(/^error\[step-before-backward\]/m);
    assert.equal(report.languageId, "gradguard-report");
    await screenshot("run-report");
  });

  it("without the debugger, shows what only a run can see, until it is edited", async () => {
    const hidden = await open("hidden.py");
    assert.ok(await launch({ program: "${file}", env: { METHOD: "mul_" } }, { noDebug: true }));
    assert.equal(await exitCode(), 1);
    const { message, range } = await finding(hidden.uri, "inplace-on-saved");
    assert.match(message, /seen in a run/);
    assert.equal(range.start.line, rangeOf(hidden, "getattr").start.line);

    await answer(/overwrites/, "Show timeline");
    await view(/seen in a run[^]*needs version 0, finds 1/);
    await replace(hidden, "getattr(gate,", "getattr(gate.clone(),");
    await noFindings(hidden.uri);
  });

  it("has an initial configuration, snippets and a schema for launch.json", async () => {
    await open("gan.py");
    await run("workbench.action.debug.configure");
    const launchJson = await eventually(() => {
      const { document } = vscode.window.activeTextEditor ?? assert.fail("no editor");
      assert.equal(document.fileName, file(".vscode/launch.json").fsPath);
      assert.match(document.getText(), /"type": "gradguard"[^]*"program": "\$\{file\}"/);
      return document;
    });

    await replace(launchJson, '"program"', '"justMyCode": 1, "program"');
    await eventually(() => {
      const messages = vscode.languages.getDiagnostics(launchJson.uri).map((it) => it.message);
      assert.deepEqual(messages, ['Incorrect type. Expected "boolean".']);
    });
    const { items } = await run<vscode.CompletionList>(
      "vscode.executeCompletionItemProvider",
      launchJson.uri,
      rangeOf(launchJson, '"configurations": [').end,
    );
    const snippet = (name: string) =>
      (
        items.find(({ label }) => label === `gradguard: ${name}`)
          ?.insertText as vscode.SnippetString
      ).value;
    assert.match(snippet("Module"), /"module": "\$\{1:package.train\}"/);
    assert.match(snippet("torchrun"), /"module": "torch.distributed.run"/);
    assert.match(snippet("accelerate launch"), /"module": "accelerate.commands.launch"/);
  });

  it("starts from the title button with launch.json's arguments, and has breakpoints", async () => {
    const configuration = {
      type: "gradguard",
      request: "launch",
      name: "healthy",
      program: "${workspaceFolder}/healthy.py",
      args: ["--title", "a 'b' $c"],
      env: { SEED: "7" },
    };
    await saveLaunches(configuration);
    write("seen.json", "");
    const healthy = await open("healthy.py");
    const place = new vscode.Location(healthy.uri, rangeOf(healthy, "optimizer.step()"));
    vscode.debug.addBreakpoints([new vscode.SourceBreakpoint(place)]);
    await clickAtOnce(titleButton(/Debug this file with gradguard/));

    const stop = await nextStop();
    assert.deepEqual([stop.reason, stop.code], ["breakpoint", "optimizer.step()"]);
    await stop.resume();
    assert.equal(await exitCode(), 0);
    assert.deepEqual(JSON.parse(fs.readFileSync(file("seen.json").fsPath, "utf8")), {
      args: configuration.args,
      seed: "7",
      name: "__main__",
    });
    await notification(/healthy\.py finished: no findings in 1 backward\./);
    assert.deepEqual(findings(healthy.uri), []);
  });

  it("runs a module with justMyCode off, and reports anew when restarted", async () => {
    assert.ok(await launch({ module: "scaled", justMyCode: false, console: "internalConsole" }));
    assert.equal((await nextStop()).code, "gate.sum().backward()");
    await notification(/`gate \*= 2` overwrites/);
    await run("notifications.clearAll");
    await run("workbench.action.debug.restart");
    assert.equal((await nextStop()).code, "gate.sum().backward()");
    await notification(/`gate \*= 2` overwrites/);
  });

  it("is refused, with the cause, for a script or a Python that is not there", async () => {
    assert.equal(await launch({ program: "missing.py" }), false);
    await notification(/missing\.py does not exist/);
    assert.equal(await launch({ program: "gan.py", python: "nowhere/python" }), false);
    await notification(/nowhere\/python \(from the launch configuration\) does not exist/);
  });
});
