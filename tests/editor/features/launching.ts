import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as vscode from "vscode";
import { launch, saveLaunches, useDebugger } from "../support/debugger";
import { act, configure, file, finding, open, run, write } from "../support/documents";
import {
  clickAtOnce,
  notification,
  quickInput,
  quickPickItem,
  screenshot,
} from "../support/workbench";

const CONFIRM = /^Confirm with an instrumented run/;

describe("a launch", () => {
  const { nextStop, exitCode } = useDebugger();
  const seen = () =>
    JSON.parse(fs.readFileSync(file("seen.json").fsPath, "utf8")) as Record<string, unknown>;

  afterEach(() => saveLaunches());

  it("asks for the script behind a lone model, and says that no backward ran", async () => {
    await saveLaunches({
      type: "gradguard",
      request: "launch",
      name: "alone",
      program: "${workspaceFolder}/model_only.py",
    });
    const { uri } = await open("model_only.py");
    const confirmed = act(uri, (await finding(uri, "inplace-on-saved")).range, CONFIRM);
    await quickPickItem("Choose a script").waitFor();
    await screenshot("which-script");
    await clickAtOnce(quickPickItem("alone"));
    await confirmed;
    assert.equal(await exitCode(), 0);
    await notification(/model_only\.py finished: no backward ran, so no gradient was checked/);
  });

  it("runs a file of a package as a module, with Python's configuration for it", async () => {
    await saveLaunches({
      type: "debugpy",
      request: "launch",
      name: "bad",
      module: "pkg.bad",
      args: ["7"],
    });
    const { uri } = await open("pkg/bad.py");
    await act(uri, (await finding(uri, "inplace-on-saved")).range, CONFIRM);
    const stop = await nextStop();
    assert.equal(stop.code, "y.sum().backward()");
    assert.equal(await stop.evaluate("__package__, __import__('sys').argv[1:]"), "('pkg', ['7'])");
  });

  it("gets .env, the terminal's PYTHONPATH, and arguments that the shell splits", async () => {
    write("seen.json", "");
    write(".env", "FROM_FILE=a#b\nFROM_BOTH=file\n");
    for (const system of ["linux", "osx"]) {
      await configure(`terminal.integrated.env.${system}`, { PYTHONPATH: "/terminal" });
    }
    // A terminal that is open has the old settings, and VS Code reuses one by its title.
    const attributes = { args: "${command:pickArgs}", env: { FROM_BOTH: "launch" } };
    const started = launch({ program: "environment.py", consoleTitle: "new", ...attributes });
    await quickInput().fill("--title 'a b' $((1+2))");
    await quickInput().press("Enter");
    assert.ok(await started);
    assert.equal(await exitCode(), 0);
    const { PYTHONPATH, ...rest } = seen();
    assert.deepEqual(rest, {
      args: ["--title", "a b", "3"],
      FROM_FILE: "a#b",
      FROM_BOTH: "launch",
    });
    assert.match(String(PYTHONPATH), /:\/terminal$/);
  });

  it("reads its envFile, and says that the program failed", async () => {
    write("seen.json", "");
    write("failing.env", "STATUS=3\nnonsense\n");
    assert.ok(
      await launch({ program: "environment.py", envFile: "${workspaceFolder}/failing.env" }),
    );
    await notification(/Line 2 of .*failing\.env is not NAME=value/);
    await (await nextStop()).resume(); // as in Python's debugger, at the uncaught SystemExit
    await notification(/environment\.py failed with exit status 3: no backward ran/);
  });

  it("says why it cannot read an envFile", async () => {
    write("wide.env", Buffer.from("\ufeffSTATUS=3\r\n", "utf16le"));
    assert.ok(await launch({ program: "environment.py", envFile: "${workspaceFolder}/wide.env" }));
    await notification(/wide\.env is not saved as UTF-8/);
    assert.equal(await exitCode(), 0);
  });

  it("goes on while DataLoader workers come and go", async () => {
    assert.ok(await launch({ program: "workers.py" }));
    assert.equal(await exitCode(), 0);
    await notification(/workers\.py finished: no findings in 4 backwards/);
  });

  it("says that it was stopped, and how much it had checked", async () => {
    const healthy = await open("healthy.py");
    const place = new vscode.Location(healthy.uri, new vscode.Position(10, 0));
    vscode.debug.addBreakpoints([new vscode.SourceBreakpoint(place)]);
    await run("gradguard.debugFile");
    assert.equal((await nextStop()).code, "optimizer.step()");
    await run("workbench.action.debug.stop");
    await notification(/healthy\.py was stopped: no findings in at least 1 backward/);
  });
});
