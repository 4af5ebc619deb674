/** What each window opens. Its tests are in the file of the same name under windows/. */

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";

export interface Opening {
  /** The address's query: a `folder` or a `workspace`, or `ew` for an empty window. */
  query: Record<string, string>;
  asksForTrust?: boolean;
  /** A folder of further extensions, for this window alone. */
  extension?: string;
  /** A folder to put first on PATH. */
  onPath?: string;
}

const FIXTURES = path.resolve("tests/editor/fixtures");
const EXAMPLES = path.resolve("examples");

export const WORKSPACES: Record<string, (folder: string, python: string) => Opening> = {
  project(folder, python) {
    const project = path.join(folder, "my project");
    fs.cpSync(path.join(FIXTURES, "project"), project, { recursive: true });
    fs.cpSync(EXAMPLES, project, { recursive: true });
    makeTorchEnvironment(path.join(project, ".venv"), python);
    return { query: { folder: project } };
  },

  untrusted(folder, python) {
    const [first, second] = [path.join(folder, "first"), path.join(folder, "second")];
    fs.cpSync(EXAMPLES, first, { recursive: true });
    fs.cpSync(path.join(FIXTURES, "project"), second, { recursive: true });
    for (const environment of ["chosen", ".venv", "tools"]) {
      makeTelltalePython(path.join(first, environment), python, path.join(folder, "started.txt"));
    }
    const workspace = path.join(folder, "two.code-workspace");
    const settings = { "gradguard.python": "${workspaceFolder}/chosen" };
    const folders = [{ path: "first" }, { path: "second" }];
    fs.writeFileSync(workspace, JSON.stringify({ folders, settings }));
    return { query: { workspace }, asksForTrust: true, onPath: path.join(first, "tools", "bin") };
  },

  "no-folder"(folder, python) {
    fs.cpSync(path.join(FIXTURES, "project"), folder, { recursive: true });
    makeTorchEnvironment(path.join(folder, "with-torch"), python);
    execFileSync(python, ["-m", "venv", "--without-pip", path.join(folder, "bare")]);
    return { query: { ew: "true" }, extension: path.join(FIXTURES, "python-extensions") };
  },
};

/** A user's environment: it sees the tests' torch, but neither gradguard nor debugpy. */
function makeTorchEnvironment(environment: string, python: string): void {
  execFileSync(python, ["-m", "venv", "--without-pip", environment]);
  const sitePackages = (program: string) =>
    execFileSync(program, ["-c", "import sysconfig; print(sysconfig.get_path('platlib'))"])
      .toString()
      .trim();
  const [source, target] = [sitePackages(python), sitePackages(`${environment}/bin/python`)];
  for (const name of fs.readdirSync(source).filter((name) => !/gradguard|debugpy/.test(name))) {
    fs.symlinkSync(path.join(source, name), path.join(target, name));
  }
}

/** A working Python that notes in `record` that it was started. */
function makeTelltalePython(environment: string, python: string, record: string): void {
  const script = `#!/bin/sh\necho "$0" >> '${record}'\nexec '${python}' "$@"\n`;
  fs.mkdirSync(path.join(environment, "bin"), { recursive: true });
  for (const name of ["python", "python3"]) {
    fs.writeFileSync(path.join(environment, "bin", name), script, { mode: 0o755 });
  }
}
