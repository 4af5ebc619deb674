/** Lone files in an empty window, beside mocks of the Python extensions. */

import assert from "node:assert/strict";
import { useDebugger } from "../support/debugger";
import { configure, file, finding, noFindings, open, run, serverId } from "../support/documents";
import { eventually } from "../support/waiting";
import { answer, notification, page, status, useWorkbench } from "../support/workbench";

useWorkbench();

describe("a file with no folder", () => {
  const { nextStop } = useDebugger();
  const selectInterpreter = (name: string) => run("python.mock.select", file(name).fsPath);

  it("is checked, with its imports, on a Python from PATH, and the tour is offered", async () => {
    await finding((await open("shared_activation.py")).uri, "inplace-on-saved");
    await notification(/Take the tour/);
    await run("gradguard.checkWorkspace");
    await notification(/Open a folder first/);
  });

  it("follows the Python extension to a Python with no packages, which cannot run it", async () => {
    const { uri } = await open("scaled.py");
    await selectInterpreter("bare/bin/python");
    await status(file("bare/bin/python").fsPath);
    await finding(uri, "inplace-on-saved");
    await run("gradguard.debugFile");
    await answer(/bare\/bin\/python \(from the Python extension\) has no torch/, "Open setting");
    await page.getByText("The Python (3.10 or newer) for the server").waitFor();
  });

  it("follows the Python Environments extension instead, where that is in use", async () => {
    await open("scaled.py");
    await selectInterpreter("bare/bin/python");
    await status(file("bare/bin/python").fsPath);
    await run("python-envs.mock.select", file("with-torch/bin/python").fsPath);
    await configure("python.useEnvironmentsExtension", true);
    await status(file("with-torch/bin/python").fsPath);
    await run("python-envs.mock.select", file("bare/bin/python").fsPath);
    await status(file("bare/bin/python").fsPath);
  });

  it("says what to do when the setting names no Python, and recovers", async () => {
    const { uri } = await open("scaled.py");
    await configure("gradguard.python", "/no/such/python");
    await notification(/Python 3.10 or newer is needed, but \/no\/such\/python .* does not exist/);
    await status("name it in the setting gradguard.python");
    await configure("gradguard.python", file("with-torch").fsPath);
    await status(file("with-torch/bin/python").fsPath);
    await finding(uri, "inplace-on-saved");
  });

  it("gets a new server after a crash, and a message after the second", async () => {
    const { uri } = await open("scaled.py");
    const first = await serverId();
    process.kill(first, "SIGKILL");
    await eventually(async () => assert.notEqual(await serverId(), first));
    await finding(uri, "inplace-on-saved");
    process.kill(await serverId(), "SIGKILL");
    await noFindings(uri);
    await answer(/The server keeps stopping/, "Restart");
    await finding(uri, "inplace-on-saved");
  });

  it("is debugged by F5, with no launch.json", async () => {
    await selectInterpreter("with-torch/bin/python");
    await open("shared_activation.py");
    await page.keyboard.press("F5");
    assert.equal((await nextStop()).code, "loss.backward()");
  });
});
