import assert from "node:assert/strict";
import { describe, it } from "node:test";
import type { GradientMap, MapGroup, MapLoss } from "../../client/src/server/protocol";
import { mapPage } from "../../client/src/views/mapPage";

function at(code: string) {
  const start = { line: 0, character: 0 };
  return { code, place: code, location: { uri: code, range: { start, end: start } } };
}

function loss(code: string, optimizers: number[] | null): MapLoss {
  return { ...at(code), optimizers, status: "followed", gaps: [] };
}

function group(name: string, facts: Partial<MapGroup>): MapGroup {
  const none = { losses: [], cuts: [], optimizers: [], values: null, gradient_norm: null };
  return { name, status: "trained", made: at(name), ...none, ...facts };
}

const optimizer = (name: string) => ({ name, made: null, step: at(name) });
const EMPTY: GradientMap = { losses: [], groups: [], cuts: [], optimizers: [], gaps: [] };
const GAN: GradientMap = {
  losses: [loss("loss_d", [1]), loss("loss_g", [0])],
  groups: [
    group("gen", { losses: [1], cuts: [0], optimizers: [0], gradient_norm: "nan" }),
    group("disc", { losses: [0, 1], optimizers: [1], gradient_norm: 0.12345 }),
    group("spare", { status: "unreached" }),
  ],
  cuts: [{ ...at("detach"), kind: "detach", loss: 0 }],
  optimizers: [optimizer("opt_g"), optimizer("opt_d")],
  gaps: [],
};

/** Where each section's parts lead, in order. */
function lanesOf(map: GradientMap): string[] {
  const { body, targets } = mapPage({ map });
  const uriOf = ([, index]: string[]) => {
    const target = targets[Number(index)];
    return target && "location" in target ? target.location.uri : "";
  };
  const sections = body.split("<section").slice(1);
  return sections.map((html) => [...html.matchAll(/data-target="(\d+)"/g)].map(uriOf).join(" "));
}

describe("the gradient map", () => {
  it("names long groups by what they share, and puts frozen ones last", () => {
    const layer = "model.base_model.encoder.layer[*]";
    const groups = [
      group("table", { status: "frozen" }),
      ...["a", "b"].map((it) => group(`${layer}.${it}`, { status: "unreached", cuts: [0] })),
    ];
    const map = { ...GAN, losses: [loss("loss", [0])], groups };
    assert.equal(lanesOf(map).at(-1), `${layer}.a ${layer}.b table`);
    const text = mapPage({ map }).body.replace(/<[^>]*>/g, "");
    assert.ok(text.includes(`cuts off 2 groups in ${layer}`));
  });

  it("says when the code has changed since its run", () => {
    assert.match(mapPage({ map: GAN, changed: true }, "gan.py").body, /has changed since/);
    assert.doesNotMatch(mapPage({ map: GAN, changed: false }, "gan.py").body, /has changed/);
  });

  it("leads from each loss to its parameters, and on only to the steps that apply it", () => {
    assert.deepEqual(lanesOf(GAN), [
      "loss_d disc opt_d detach gen",
      "loss_g gen opt_g disc",
      "spare",
    ]);
  });

  it("leads to each holder where it is not known which applies a loss", () => {
    const map = { ...GAN, losses: [loss("loss_d", null), loss("loss_g", null)] };
    assert.equal(lanesOf(map)[1], "loss_g gen opt_g disc opt_d");
  });

  it("tells an update by hand, a gradient that is never applied and a path that is cut", () => {
    const groups = [
      group("target", { status: "unreached", updated_by_hand: true, cuts: [0] }),
      group("gen", { losses: [0], cuts: [0], optimizers: [0] }),
    ];
    const { body } = mapPage({ map: { ...GAN, groups } });
    assert.match(body, /1 not applied.*1 updated by hand/);
    assert.doesNotMatch(body, /unreached|1 trained/);
    assert.match(body, /cuts off <[^>]*>target<.*cuts one of the paths to <[^>]*>gen</);
  });

  it("shows a run's norms, and marks one that is not finite", () => {
    const { body } = mapPage({ map: GAN }, "gan.py");
    assert.match(body, /"norm">gradient norm 0\.123</);
    assert.match(body, /"norm wrong">gradient norm nan</);
  });

  it("says so if nothing is trained, or a part was lost", () => {
    assert.match(mapPage({ map: EMPTY }).body, /trains nothing/);
    const unread = mapPage({ map: { ...EMPTY, gaps: ["a cell"] } }).body;
    assert.match(unread, /Not seen: a cell/);
    assert.doesNotMatch(unread, /trains nothing/);
    const gaps = [{ ...at("there"), reason: "why" }];
    const losses = [{ ...loss("loss", null), status: "lost" as const, gaps }];
    assert.match(mapPage({ map: { ...EMPTY, losses } }).body, /is lost at .*there.*: why/);
  });

  it("keeps the user's text as text", () => {
    const text = '"><img src=x>';
    const map: GradientMap = {
      losses: [{ ...loss(text, null), gaps: [{ ...at(text), reason: text }] }],
      groups: [
        group(text, { losses: [0], cuts: [0], optimizers: [0], gradient_norm: text }),
        group(text, { status: "frozen", optimizers: [0] }),
      ],
      cuts: [{ ...at(text), kind: text, loss: 0 }],
      optimizers: [optimizer(text)],
      gaps: [text],
    };
    assert.doesNotMatch(mapPage({ map, script: text }).body + mapPage({ map }, text).body, /<img/);
  });
});
