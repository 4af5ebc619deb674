import assert from "node:assert/strict";
import { it } from "node:test";
import type { Status } from "../../client/src/server/protocol";
import { statusText } from "../../client/src/server/statusText";

const backwards = {
  followed: { count: 2, lost: 0, summary: "2 backwards: 2 followed" },
  lost: { count: 1, lost: 1, summary: "1 backward: 1 lost at a.py:3 (why)" },
  none: { count: 0, lost: 0, summary: "No backward was found in this file" },
};
const IDLE: Status = { state: "idle", findings: 0, message: "", backwards };

for (const [inFront, changes, text] of [
  ["followed", {}, "$(shield) gradguard: no findings"],
  ["followed", { findings: 2 }, "$(shield) gradguard: 2"],
  ["followed", { message: "a.py is analysed only in part" }, "$(shield) gradguard"],
  ["followed", { state: "busy" }, "$(loading~spin) gradguard"],
  ["lost", {}, "$(question) gradguard: could not follow"],
  ["lost", { findings: 2 }, "$(question) gradguard: 2, could not follow"],
  ["none", {}, "$(shield) gradguard"],
  [undefined, {}, "$(shield) gradguard"],
] as const) {
  it(`the status bar says "${text}" for ${inFront}, ${JSON.stringify(changes)}`, () => {
    assert.equal(statusText({ ...IDLE, ...changes }, inFront).text, text);
  });
}

it("the status bar's tooltip says where the file in front was lost", () => {
  const { tooltip } = statusText(IDLE, "lost");
  assert.equal(tooltip, "gradguard: no findings\n1 backward: 1 lost at a.py:3 (why)");
});
