import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { parseEnvFile } from "../../client/src/debug/envFile";

const parsed = (text: string) => parseEnvFile(Buffer.from(text), { HOME: "/home/me" });

describe("a .env file", () => {
  for (const [text, value] of [
    ["A=1", "1"],
    ["  export A = b c  ", "b c"],
    ["A=", ""],
    ["A= # none", ""],
    ["A=a#b=c", "a#b=c"],
    ["A=0,1 # two GPUs", "0,1"],
    ["A=' a # b '  # why", " a # b "],
    ['A="one\ntwo\\nthree"', "one\ntwo\nthree"],
    ["A=it's\nB='x'", "it's"],
    ["A=C:\\new\\data", "C:\\new\\data"],
    ["B=b\nA=${B}:${HOME}:${NONE}:\\${B}:$B", "b:/home/me::${B}:$B"],
    ["A=1\n# A=2\n\nA=3", "3"],
  ] as const) {
    it(`gives ${JSON.stringify(value)} for ${JSON.stringify(text)}`, () => {
      assert.deepEqual([parsed(text).variables.A, parsed(text).badLines], [value, []]);
    });
  }

  it("is read as Windows saves it", () => {
    assert.deepEqual(parsed("\ufeffA=é\r\nB='2'\r\n").variables, { A: "é", B: "2" });
  });

  it("names the lines that set nothing", () => {
    assert.deepEqual(parsed("A=1\n\nB: 2\nC=3"), { variables: { A: "1", C: "3" }, badLines: [3] });
  });
});
