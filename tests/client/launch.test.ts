import assert from "node:assert/strict";
import * as path from "node:path";
import { describe, it } from "node:test";
import {
  checked,
  environmentOf,
  type ChildLaunch,
  forChild,
  forDebugpy,
  type Launch,
  type Surroundings,
} from "../../client/src/debug/launch";

const LINUX: Surroundings = {
  paths: path.posix,
  inherited: { PYTHONPATH: "/inherited" },
  fromFile: {},
  python: "/env/bin/python",
  bundle: { package: "/extension/package", tracerScript: "/extension/start_tracer.py" },
  record: "/logs/run.jsonl",
};

const launch = (attributes: object): Launch => ({
  type: "gradguard",
  request: "launch",
  name: "test",
  ...attributes,
});
const resolved = (attributes: object, folder: string | undefined, around = LINUX) =>
  forDebugpy(checked(launch(attributes), folder, around.paths), around);
const target = ({ env }: Launch) =>
  (JSON.parse(env?.GRADGUARD_ARGUMENTS ?? "") as string[]).slice(2);

describe("a launch configuration", () => {
  it("runs a script under the tracer, with its arguments", () => {
    const result = resolved({ program: "train.py", cwd: "src", args: ["-m", "a b"] }, "/gan");
    assert.equal(result.program, "/extension/start_tracer.py");
    assert.deepEqual([target(result), result.args], [["/gan/src/train.py"], ["-m", "a b"]]);
    assert.equal(result.cwd, "/gan/src");
    assert.equal(result.env?.GRADGUARD_RECORD, "/logs/run.jsonl");
  });

  it("checks for NaN if asked to", () => {
    const result = resolved({ program: "train.py", checkNan: true }, "/gan");
    assert.deepEqual(target(result), ["--check-nan", "/gan/train.py"]);
    assert.throws(() => resolved({ program: "train.py", checkNan: "no" }, "/gan"), /true or false/);
  });

  it("builds the gradient map if asked to", () => {
    const result = resolved({ program: "train.py", map: true }, "/gan");
    assert.deepEqual(target(result), ["--map", "/gan/train.py"]);
    assert.throws(() => resolved({ program: "train.py", map: 1 }, "/gan"), /true or false/);
  });

  it("runs a module", () => {
    const result = resolved({ module: "gan.train" }, "/gan");
    assert.deepEqual([target(result), "module" in result], [["-m", "gan.train"], false]);
  });

  it("leaves a string of arguments to the shell", () => {
    assert.equal(resolved({ module: "m", args: "'a b' $c" }, "/gan").args, "'a b' $c");
    assert.deepEqual(resolved({ module: "m", args: "" }, "/gan").args, []);
  });

  it("keeps the meaning of each attribute of release 0.1.0", () => {
    const same = { args: ["1"], cwd: "/gan", justMyCode: false, console: "internalConsole" };
    const result = resolved({ ...same, program: "t.py", env: { A: "1", B: null } }, "/gan");
    assert.deepEqual({ ...result, ...same }, result);
    assert.deepEqual([result.env?.A, result.env?.B], ["1", null]);
  });

  it("runs a lone file in its own folder", () => {
    assert.equal(resolved({ program: "/downloads/train.py" }, undefined).cwd, "/downloads");
  });

  it("leaves PYTHONPATH to the terminal, unless it or its envFile adds to it", () => {
    const pythonPath = (env: object, fromFile = {}) =>
      resolved({ module: "m", env }, "/gan", { ...LINUX, fromFile }).env?.PYTHONPATH;
    assert.equal(pythonPath({}), undefined);
    assert.equal(pythonPath({ PYTHONPATH: "/own" }, { PYTHONPATH: "src" }), "src:/own:/inherited");
    assert.equal(pythonPath({ PYTHONPATH: null }, { PYTHONPATH: "src" }), null);
  });

  it("passes on what only debugpy knows, and hides the tracer's frames first", () => {
    const own = { module: "x", include: true };
    const result = resolved({ module: "m", stopOnEntry: true, rules: [own] }, "/gan");
    assert.equal(result.stopOnEntry, true);
    assert.deepEqual(result.rules, [
      { path: "/extension/start_tracer.py", include: false },
      { path: "/extension/package/gradguard/**", include: false },
      own,
    ]);
  });

  it("has Windows paths on Windows", () => {
    const bundle = { ...LINUX.bundle, package: "c:\\ext" };
    const around = { ...LINUX, paths: path.win32, bundle, inherited: { Path: "d:\\" } };
    const attributes = { program: "c:\\my gan/train.py", env: { PATH: "c:\\cuda" } };
    const result = resolved(attributes, "c:\\my gan", around);
    assert.deepEqual(target(result), ["c:\\my gan\\train.py"]);
    assert.equal(result.env?.PATH, "c:\\cuda;d:\\");
    assert.deepEqual(result.rules?.[1], { path: "c:\\ext\\gradguard\\**", include: false });
  });

  it("hands a rerun its write and its story, which a child's session does not get back", () => {
    const stop = {
      write: { file: "t.py", line: 1, site: "mul_", hit: 3 },
      story: ["${command:x}"],
    };
    const result = resolved({ program: "t.py" }, "/gan", { ...LINUX, stop });
    assert.deepEqual(JSON.parse(result.env?.GRADGUARD_STOP_AT ?? ""), stop.write);
    assert.match(result.env?.GRADGUARD_STOP_STORY ?? "", /\n\$\{command:x\}$/);
    assert.doesNotMatch(JSON.stringify(forChild(result as Launch as ChildLaunch)), /command:x/);
  });

  it("sets and removes variables", () => {
    const env = environmentOf({ A: "new", B: null }, { A: "", B: "b", C: "c" });
    assert.deepEqual(env, { A: "new", B: undefined, C: "c" });
  });

  for (const [attributes, message] of [
    [{}, /either "program" or "module"/],
    [{ program: "a.py", module: "a" }, /either "program" or "module"/],
    [{ program: 3 }, /"program" .* must be a string/],
    [{ module: "a", args: ["--lr", 1] }, /"args" .* list of strings/],
    [{ module: "a", env: null }, /"env" .* an object/],
    [{ module: "a", request: "attach" }, /must be "launch"/],
  ] as const) {
    it(`is refused with ${JSON.stringify(attributes)}`, () => {
      assert.throws(() => resolved(attributes, "/gan"), message);
    });
  }
});
