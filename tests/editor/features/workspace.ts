import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as vscode from "vscode";
import {
  configure,
  file,
  finding,
  findings,
  hoverOn,
  noFindings,
  open,
  rename,
  replace,
  run,
  serverId,
  write,
} from "../support/documents";
import { eventually } from "../support/waiting";
import {
  answer,
  clickAtOnce,
  notifications,
  output,
  quickPickItem,
  screenshot,
  status,
  statusBar,
} from "../support/workbench";

const HELPER = "import torch\n\ndef squash(x):\n    return torch.sigmoid(x)\n";
const CALLER = `import torch
from helper import squash

gate = squash(torch.ones(3, requires_grad=True))
gate *= 2
gate.sum().backward()
`;

describe("the workspace", () => {
  it("is watched: a finding follows an imported file, on disk and unsaved", async () => {
    write("helper.py", HELPER);
    write("caller.py", CALLER);
    const { uri } = await open("caller.py");
    await finding(uri, "inplace-on-saved");
    write("helper.py", HELPER.replace("sigmoid", "clone"));
    await noFindings(uri);
    await replace(await open("helper.py"), "clone", "tanh");
    await finding(uri, "inplace-on-saved");
  });

  it("has its pyproject.toml obeyed, and a mistake in it named", async () => {
    const { uri } = await open("gan.py");
    await finding(uri, "step-before-backward");
    write("pyproject.toml", '[tool.gradguard]\nignore = ["step-before-backward"]\n');
    await noFindings(uri);
    write("pyproject.toml", '[tool.gradguard]\nignore = ["step-befor-backward"]\n');
    await status("step-befor-backward");
    fs.rmSync(file("pyproject.toml").fsPath);
    await finding(uri, "step-before-backward");
  });

  it("stays calm while auto save writes half-typed lines, and its settings hold", async () => {
    const source = fs.readFileSync(file("scaled.py").fsPath, "utf8");
    const leaf = write("leaf.py", "import torch\nw = torch.ones(3, requires_grad=True)\nw += 1\n");
    const ignored = write("typing_in.py", source);
    write("pyproject.toml", '[tool.gradguard]\nignore = ["inplace-on-saved"]\n# more\n');
    await configure("files.autoSave", "afterDelay");
    await configure("files.autoSaveDelay", 10);
    await open("typing_in.py");
    const script = await open("leaf.py");
    await finding(leaf, "inplace-on-leaf");
    await run("notifications.clearAll");
    await replace(script, "w += 1", "if w\nw += 1");
    await eventually(() => assert.equal(script.isDirty, false));

    const settings = await open("pyproject.toml");
    for (const [old, typed, cause] of [
      ["# more", "sel", "not valid TOML"],
      ["sel", 'select = ["stale"]', "unknown rule `stale`"],
    ] as const) {
      await replace(settings, old, typed);
      await eventually(() => assert.ok(findings(settings.uri)[0]?.message.includes(cause)));
      assert.deepEqual(findings(ignored), []);
    }
    await finding(leaf, "inplace-on-leaf");
    await screenshot("pyproject");
    assert.deepEqual(await notifications(), []);
  });

  it("has a folder renamed, and the open script's finding appears", async () => {
    await hoverOn(await open("folder-rename/train.py"), "backward"); // answered after the check
    assert.deepEqual(findings(file("folder-rename/models/net.py")), []);
    await vscode.workspace.fs.rename(file("folder-rename/model"), file("folder-rename/models"));
    await finding(file("folder-rename/models/net.py"), "inplace-on-saved");
    await vscode.workspace.fs.rename(file("folder-rename/models"), file("folder-rename/model"));
    await noFindings(file("folder-rename/models/net.py"));
  });

  it("is checked as a whole, closed files too, and what was skipped is named", async () => {
    const closed = write("closed.py", fs.readFileSync(file("scaled.py").fsPath, "utf8"));
    write("broken.py", "import torch\ndef (:\n");
    await run("gradguard.checkWorkspace");
    await finding(closed, "inplace-on-saved");
    await answer(/\d+ findings in \d+ files\. 1 file could not be checked/, "Show log");
    await output(/broken\.py: syntax error/);

    await finding(await rename("closed.py", "renamed.py"), "inplace-on-saved");
    await noFindings(closed);
  });

  it("has a check that shows its progress and can be cancelled", async () => {
    const gan = fs.readFileSync(file("gan.py").fsPath, "utf8");
    // Minutes of work, so the check cannot end before the click.
    const copies = Array.from({ length: 1000 }, (_, n) => write(`many/${n}.py`, gan.repeat(20)));
    const summary = run("gradguard.checkWorkspace");
    // The progress of an earlier check stays for 800 ms, however soon that ended.
    await answer(/Checking the workspace: \d+ of 1,\d{3} files/, "Cancel");
    assert.equal(await summary, undefined);
    assert.ok(copies.some((uri) => findings(uri).length === 0));
    await finding((await open("gan.py")).uri, "step-before-backward");
  });

  it("gets a new server from the status bar's menu", async () => {
    const first = await serverId();
    await clickAtOnce(statusBar().getByRole("button"));
    await clickAtOnce(quickPickItem("Restart server"));
    await eventually(async () => assert.notEqual(await serverId(), first));
    const scaled = await open("scaled.py");
    await finding(scaled.uri, "inplace-on-saved");
    await replace(scaled, "gate *= 2", "gate = gate * 2");
    await noFindings(scaled.uri);
  });
});
