import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { moved } from "../../client/src/views/moving";
import { withoutLinks } from "../../client/src/errors";
import type { Timeline, TimelineEvent } from "../../client/src/server/protocol";
import { markdownPage } from "../../client/src/views/markdownPage";
import { documentOf } from "../../client/src/views/page";
import { timelinePage } from "../../client/src/views/timelinePage";

function at(uri: string, line: number, character = 0) {
  const start = { line, character };
  return { uri, range: { start, end: start } };
}

function event(kind: string, iteration: number | null, version: number | null): TimelineEvent {
  const location = at(`file:///${kind}.py`, 0);
  return { kind, text: "", code: "", place: "", location, iteration, version };
}

function timeline(events: TimelineEvent[], text = "text"): Timeline {
  const texts = { rule: text, severity: text, message: text, why: text };
  return { id: "1", location: at("file:///a.py", 0), ...texts, confirmed: false, events };
}

const textsOf = (html: string, className: string) =>
  [...html.matchAll(new RegExp(`class="${className}[^"]*">([^<]*)`, "g"))].map((match) => match[1]);

describe("the timeline", () => {
  const events = [event("save", null, 0), event("step", 1, 1), event("backward", 2, 1)];
  const page = timelinePage(timeline(events));

  it("shows the iterations, and what becomes of the version", () => {
    assert.deepEqual(textsOf(page.body, "iteration"), ["Iteration 1", "Iteration 2"]);
    assert.deepEqual(textsOf(page.body, "badge"), [
      "version 0",
      "version 0 → 1",
      "needs version 0, finds 1",
    ]);
  });

  it("says what is overwritten where no run has given the versions", () => {
    const badgesOf = (...kinds: string[]) =>
      textsOf(timelinePage(timeline(kinds.map((kind) => event(kind, null, null)))).body, "badge");
    assert.deepEqual(badgesOf("save", "backward", "step", "backward"), [
      "version as saved",
      "overwritten",
      "needs the saved version",
    ]);
    assert.deepEqual(badgesOf("backward", "step", "backward"), []);
  });

  it("leads from each event to its line", () => {
    const indices = [...page.body.matchAll(/class="card".*data-target="(\d+)"/g)];
    assert.deepEqual(
      indices.map((match) => page.targets[Number(match[1])]),
      events.map(({ location }) => ({ location })),
    );
  });

  it("keeps the user's text as text", () => {
    const text = '"><u>`<u>`';
    const marked = { ...event(text, 1, 0), text, code: text, place: text };
    const html = documentOf(timelinePage(timeline([marked], text)), {
      origin: "https://origin",
      style: "page.css",
      script: "page.js",
      nonce: "1",
    });
    assert.doesNotMatch(html, /<u>/);
    assert.match(html, /<code>&#60;u&#62;<\/code>/);
  });
});

describe("a Markdown page", () => {
  const targetsOf = (link: string) => markdownPage("", `[link](${link})`).targets;

  it("links to lines of files, on Windows too, and of cells", () => {
    for (const uri of ["file:///c%3A/my%20gan/t.py", "vscode-notebook-cell:/n.ipynb#W1sZmlsZQ=="]) {
      assert.deepEqual(targetsOf(`${uri}#L12,5`), [{ location: at(uri, 11, 4) }]);
    }
  });

  it("links to other rules", () => {
    const showRule = [{ command: "gradguard.showRule", args: ["stale-graph"] }];
    assert.deepEqual(targetsOf("stale-graph.md"), showRule);
    assert.deepEqual(targetsOf("command:gradguard.showRule?%5B%22stale-graph%22%5D"), showRule);
  });

  it("runs no other command", () => {
    assert.deepEqual(targetsOf("command:workbench.action.quit?%5B%5D"), []);
    assert.doesNotMatch(markdownPage("", "[link](javascript:void)").body, /href/);
  });

  it("shows HTML as text, and highlights Python", () => {
    const { body } = markdownPage("", "<u>x</u>\n\n```python\nfor x in '<u>': pass\n```");
    assert.doesNotMatch(body, /<u>/);
    assert.deepEqual(textsOf(body, "hljs-keyword"), ["for", "in", "pass"]);
  });
});

describe("a notification", () => {
  it("makes no link of the user's code", () => {
    const shown = withoutLinks("`heads[i](file:x)`");
    assert.doesNotMatch(shown, /\]\(/);
    assert.equal(shown.replaceAll("\u200b", ""), "`heads[i](file:x)`");
  });
});

describe("a place on a page", () => {
  const range = (
    ...[line, character, endLine, endCharacter]: [number, number, number, number]
  ) => ({
    start: { line, character },
    end: { line: endLine, character: endCharacter },
  });

  for (const [what, edited, text, expected] of [
    ["lines added above", range(0, 0, 0, 0), "a\r\nb\n", range(7, 4, 7, 9)],
    ["a line added at its start", range(5, 0, 5, 0), "a\n", range(6, 4, 6, 9)],
    ["lines removed above", range(1, 0, 3, 0), "", range(3, 4, 3, 9)],
    ["an indent", range(5, 0, 5, 0), "  ", range(5, 6, 5, 11)],
    ["its own removal", range(4, 0, 6, 0), "", range(4, 0, 4, 0)],
    ["an edit below", range(6, 0, 8, 0), "", range(5, 4, 5, 9)],
  ] as const) {
    it(`follows ${what}`, () => {
      assert.deepEqual(moved(range(5, 4, 5, 9), { range: edited, text }), expected);
    });
  }
});
