import assert from "node:assert/strict";
import { it } from "node:test";
import { outcomeText } from "../../client/src/debug/outcome";

for (const [stopped, exitCode, findings, backwards, end, text] of [
  [false, 0, 0, 3, "finished", "finished: no findings in 3 backwards"],
  [false, 0, 0, 0, "finished", "finished: no backward ran, so no gradient was checked"],
  [false, 1, 1, 0, "failed", "failed with exit status 1: 1 finding, and no backward ran"],
  [false, 247, 0, 8, "cut-off", "failed with exit status 247: no findings in at least 8 backwards"],
  [true, 247, 0, 2, "failed", "failed: no findings in 2 backwards"],
  [true, 247, 2, 1, "cut-off", "was stopped: 2 findings in at least 1 backward"],
] as const) {
  it(`a run ends with "${text}"`, () => {
    const outcome = { stopped, exitCode, findings, summary: { backwards, end } };
    assert.equal(outcomeText("t.py", outcome), `t.py ${text}.`);
  });
}
