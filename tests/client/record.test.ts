import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";
import { describe, it, type TestContext } from "node:test";
import { reportBeside } from "../../client/src/debug/launch";
import { RunRecord } from "../../client/src/debug/record";

function setUp(test: TestContext) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "gradguard-"));
  test.after(() => fs.rmSync(folder, { recursive: true }));
  const file = path.join(folder, "new", "run.jsonl");
  const badLines: string[] = [];
  const record = new RunRecord(file, (line) => badLines.push(line));
  return {
    record,
    badLines,
    report: reportBeside(file),
    append: (data: string | Buffer) => fs.appendFileSync(file, data),
    messages: () => record.readNew().map((finding) => finding.message),
  };
}

const lineOf = (line: number, message: string) =>
  JSON.stringify({ rule: "stale-graph", file: "/t.py", line, message, run: { text: "" } }) + "\n";

describe("a run's record", () => {
  it("gives the gradient map each time that it has changed", (test) => {
    const { record, report } = setUp(test);
    assert.equal(record.readNewMap(), undefined);
    for (const map of [{ losses: [] }, { losses: [{}] }]) {
      fs.writeFileSync(report, JSON.stringify({ map }));
      assert.deepEqual([record.readNewMap(), record.readNewMap()], [map, undefined]);
    }
  });

  it("gives each finding once, however many ranks report it", (test) => {
    const { append, messages } = setUp(test);
    append(lineOf(1, "first") + lineOf(1, "another rank"));
    assert.deepEqual(messages(), ["first"]);
    append(lineOf(2, "second"));
    assert.deepEqual(messages(), ["second"]);
    assert.deepEqual(messages(), []);
  });

  it("waits for the rest of a line, even in the middle of a character", (test) => {
    const { append, messages } = setUp(test);
    const bytes = Buffer.from(lineOf(1, "损失"));
    const cut = bytes.indexOf("损") + 1;
    append(bytes.subarray(0, cut));
    assert.deepEqual(messages(), []);
    append(bytes.subarray(cut));
    assert.deepEqual(messages(), ["损失"]);
  });

  it("gives the summary of the run's report, once there is one", (test) => {
    const { record, report } = setUp(test);
    const before = record.readSummary();
    const summary = { backwards: 2, end: "failed" };
    fs.writeFileSync(report, JSON.stringify({ version: 1, findings: [], summary }));
    assert.deepEqual([before, record.readSummary()], [undefined, summary]);
  });

  it("reports a bad line and reads on", (test) => {
    const { append, messages, badLines } = setUp(test);
    append("{oops\nnull\n" + lineOf(1, "good"));
    assert.deepEqual(messages(), ["good"]);
    assert.deepEqual(badLines, ["{oops", "null"]);
  });

  it("is empty once its file is gone", (test) => {
    const { record, append, messages } = setUp(test);
    append(lineOf(1, "late"));
    record.remove();
    assert.deepEqual(messages(), []);
  });
});
