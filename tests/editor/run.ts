/** Installs the .vsix in a real VS Code, and runs the tests of each window there in turn. */

import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";
import { parseArgs } from "node:util";
import { chromium } from "playwright-core";
import { type Assignment, ASSIGNMENT_VARIABLE, type Outcome } from "./assignment";
import { CodeServer } from "./codeServer";
import { eventually } from "./support/waiting";
import { type Opening, WORKSPACES } from "./workspaces";

const WINDOW_PATIENCE_MS = 20 * 60_000;
const START_PATIENCE_MS = 180_000;

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    vsix: { type: "string" },
    python: { type: "string" },
    "code-server": { type: "string" },
    chromium: { type: "string" },
    grep: { type: "string" },
    pictures: { type: "boolean", default: false },
  },
});
const required = (name: "vsix" | "python" | "code-server" | "chromium") =>
  options[name] ?? assert.fail(`--${name} is missing: start this with scripts/test editor`);

async function main(): Promise<void> {
  const temporary = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "gradguard-")));
  process.on("SIGINT", () => process.exit(130));
  try {
    const editor = new CodeServer(required("code-server"), path.join(temporary, "editor"));
    editor.install(
      required("vsix"),
      path.resolve("tests/editor/driver/package.json"),
      path.join(__dirname, "driver", "driver.js"),
    );
    const total: Outcome = { passed: 0, failed: 0 };
    for (const name of positionals.length > 0 ? positionals : Object.keys(WORKSPACES)) {
      const { passed, failed } = await testWindow(name, editor, path.join(temporary, name));
      total.passed += passed;
      total.failed += failed;
    }
    console.log(`editor: ${total.passed} passed, ${total.failed} failed`);
    process.exitCode = total.failed === 0 && total.passed > 0 ? 0 : 1;
  } finally {
    fs.rmSync(temporary, { recursive: true, force: true, maxRetries: 5 });
  }
}

async function testWindow(name: string, editor: CodeServer, folder: string): Promise<Outcome> {
  const prepare =
    WORKSPACES[name] ?? assert.fail(`the windows are ${Object.keys(WORKSPACES).join(", ")}`);
  const assignment: Assignment = {
    tests: path.join(__dirname, "windows", `${name}.js`),
    grep: options.grep,
    folder,
    python: required("python"),
    browserProfile: `${folder}.browser`,
    screenshots: path.resolve("build/screenshots"),
    output: `${folder}.output`,
    outcome: `${folder}.outcome`,
  };
  const opening = prepare(folder, assignment.python);
  const server = await editor.start(name, opening.asksForTrust ?? false, {
    [ASSIGNMENT_VARIABLE]: JSON.stringify(assignment),
    ...(opening.onPath && { PATH: `${opening.onPath}${path.delimiter}${editor.path}` }),
  });
  const browser = await chromium.launchPersistentContext(assignment.browserProfile, {
    executablePath: required("chromium"),
    args: [
      "--remote-debugging-port=0",
      "--disable-gpu",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      "--window-size=1400,900",
      `--force-device-scale-factor=${options.pictures ? 2 : 1}`,
    ],
    viewport: null,
    permissions: ["clipboard-read", "clipboard-write"],
  });
  try {
    const page = browser.pages()[0] ?? (await browser.newPage());
    await page.goto(addressOf(opening, server.address), { timeout: START_PATIENCE_MS });
    await eventually(() => {
      assert.ok(fs.existsSync(assignment.output), `the tests did not start:\n${server.log()}`);
    }, START_PATIENCE_MS);
    return await relayOutput(assignment);
  } finally {
    await browser.close();
    server.stop();
  }
}

function addressOf({ query, extension }: Opening, address: string): string {
  const parameters = new URLSearchParams(query);
  if (extension) {
    const payload = [["extensionDevelopmentPath", `vscode-remote://${address}${extension}`]];
    parameters.set("payload", JSON.stringify(payload));
  }
  return `http://${address}/?${parameters.toString()}`;
}

function relayOutput({ output, outcome }: Assignment): Promise<Outcome> {
  let relayed = 0;
  return eventually(() => {
    const finished = fs.existsSync(outcome);
    const bytes = fs.readFileSync(output);
    process.stdout.write(bytes.subarray(relayed));
    relayed = bytes.length;
    assert.ok(finished, "the tests did not finish");
    return JSON.parse(fs.readFileSync(outcome, "utf8")) as Outcome;
  }, WINDOW_PATIENCE_MS);
}

main().catch((error: unknown) => {
  console.error(error);
  process.exit(1);
});
