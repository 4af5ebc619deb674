import assert from "node:assert/strict";
import * as vscode from "vscode";
import { finding, run } from "../support/documents";
import { eventually } from "../support/waiting";
import { clickAtOnce, screenshot, walkthrough } from "../support/workbench";

describe("the walkthrough", () => {
  const button = (name: string) => walkthrough().getByRole("button", { name, exact: true });
  const inFront = (name: RegExp) =>
    eventually(() => {
      const { document } = vscode.window.activeTextEditor ?? assert.fail("no editor");
      assert.match(document.fileName, name);
      return document;
    });

  it("opens copies of its examples, the first with the finding that it speaks of", async () => {
    await run("gradguard.openWalkthrough");
    await clickAtOnce(button("Open the example"));
    const { range } = await finding(
      (await inFront(/gradguard.gan\.py$/)).uri,
      "step-before-backward",
    );
    await clickAtOnce(walkthrough().getByText("Read the story"));
    await walkthrough()
      .getByText(`on line ${range.start.line + 1}`)
      .waitFor();
    await screenshot("walkthrough");
    await clickAtOnce(walkthrough().getByText("Stop on the write"));
    await clickAtOnce(button("Open the second example"));
    await inFront(/hidden_write\.py$/);
    await clickAtOnce(walkthrough().getByText("Find what does not learn"));
    await clickAtOnce(button("Open the third example"));
    await finding((await inFront(/cut_penalty\.py$/)).uri, "severed-graph");
  });
});
