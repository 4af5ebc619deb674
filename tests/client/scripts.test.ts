import assert from "node:assert/strict";
import * as path from "node:path";
import { describe, it } from "node:test";
import { launchFor, usableLaunches } from "../../client/src/debug/scripts";
import { THIS_MACHINE } from "../../client/src/python/candidates";

/** The first file is the script. */
function launch(files: Record<string, string>, saved: object[] = [], paths = path.posix) {
  const machine = {
    ...THIS_MACHINE,
    paths,
    isFile: (file: string) => file in files,
    read: (file: string) => files[file],
  };
  const all = saved.map((it) => ({ type: "gradguard", request: "launch", ...it }));
  return launchFor(Object.keys(files)[0] ?? "", paths.resolve("/p"), usableLaunches(all), machine);
}

describe("a script with no configuration", () => {
  const PACKAGE = { "/p/src/a/__init__.py": "", "/p/src/a/b/__init__.py": "" };

  for (const [why, files, module, cwd] of [
    ["a relative import", { "/p/src/a/b/t.py": "from . import x", ...PACKAGE }, "a.b.t", "/p/src"],
    ["an import of its package", { "/p/src/a/t.py": "import a.b", ...PACKAGE }, "a.t", "/p/src"],
    ["two dots and no __init__.py", { "/p/a/b/t.py": "from ..m import x" }, "a.b.t", "/p"],
    ["an import of its folder", { "/p/src/t.py": "from src.m import x" }, "src.t", "/p"],
  ] as const) {
    it(`runs as a module if it has ${why}`, () => {
      const result = launch(files);
      assert.deepEqual([result.program, result.module, result.cwd], [undefined, module, cwd]);
    });
  }

  for (const [why, files] of [
    ["imports nothing of its package", { "/p/src/a/t.py": "import torch", ...PACKAGE }],
    ["imports a file beside it", { "/p/src/t.py": "import src.m\nimport u", "/p/src/u.py": "" }],
    ["imports a package named as the workspace", { "/p/t.py": "import p" }],
    ["lies in a folder that is no name", { "/p/my-code/t.py": "from . import x" }],
  ] as const) {
    it(`runs by its path if it ${why}`, () => {
      assert.equal(launch(files).program, Object.keys(files)[0]);
    });
  }

  it("has a dotted name on Windows too", () => {
    assert.equal(launch({ "c:\\p\\a\\t.py": "from . import x" }, [], path.win32).module, "a.t");
  });
});

describe("the configuration for a script", () => {
  const chosen = (...saved: object[]) => launch({ "/p/a/t.py": "" }, saved).name;

  it("names it as its program, its module or its launcher's script", () => {
    for (const own of [
      { program: "${workspaceFolder}/a/t.py" },
      { program: "t.py", cwd: "a" },
      { module: "a.t" },
      { module: "torch.distributed.run", args: ["--nproc-per-node=2", "a/t.py"] },
      { module: "accelerate.commands.launch", args: "a/t.py --lr 1" },
    ]) {
      const others = [
        { name: "any", program: "${file}" },
        { name: "other", module: "b.t" },
      ];
      assert.equal(chosen(...others, { name: "own", ...own }), "own");
    }
  });

  it("may be that of Python's debugger, but ours comes first", () => {
    const python = { name: "Python's", type: "debugpy", program: "${file}" };
    assert.equal(chosen(python), "Python's");
    assert.equal(launch({ "/p/t.py": "" }, [python]).type, "gradguard");
    assert.equal(chosen(python, { name: "ours", program: "${file}" }), "ours");
  });

  it("is none for tests, for attaching or for another language", () => {
    const any = { name: "any", type: "debugpy", program: "${file}" };
    const others = [{ purpose: ["debug-test"] }, { request: "attach" }, { type: "node" }];
    assert.equal(chosen(...others.map((other) => ({ ...any, ...other }))), "gradguard: t.py");
    assert.deepEqual([usableLaunches(3), usableLaunches([null, 3])], [[], []]);
  });
});
