/**
 * The gradient map, as one tree for each loss: the loss, the cuts, the parameters, the optimizers.
 * A network appears under each loss that bears on it, so no two lines ever cross.
 */

import type { GradientMap, MapAnswer, MapGroup, MapLoss, MapPlace } from "../server/protocol";
import { escapeHtml, leadingTo, type Page, prose, type Target } from "./page";

/** Two facts refine the status that the JSON gives. */
type Status = MapGroup["status"] | "by-hand" | "not-applied";

const STATUSES: Record<Status, { label: string; meaning: string }> = {
  "never-stepped": {
    label: "never stepped",
    meaning: "It gets gradients, and no step applies them.",
  },
  "not-applied": {
    label: "not applied",
    meaning: "Its optimizer steps, but never with a gradient that a loss gave it.",
  },
  unreached: { label: "unreached", meaning: "It could learn, but no loss reaches it." },
  unknown: { label: "unknown", meaning: "Code that was not followed may reach it or step it." },
  "by-hand": {
    label: "updated by hand",
    meaning: "No loss reaches it, and the program changes its values itself.",
  },
  frozen: { label: "frozen", meaning: "It does not require gradients." },
  trained: { label: "trained", meaning: "A loss reaches it, and a step applies the gradient." },
};
const MOST_NAMES = 4;
const LONG_PREFIX = 24;
const COUNT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** With `program`, the map is that of its run. */
export function mapPage(answer: MapAnswer, program?: string): Page {
  const drawing = new Drawing(answer.map);
  const name = program ?? answer.script ?? "";
  const body = `<div class="map">
<h1 class="message">Gradient map of ${escapeHtml(name)}</h1>
${source(answer, program !== undefined, drawing.targets)}
${drawing.body(program !== undefined)}
</div>`;
  return { title: `Gradient map: ${name}`, body, targets: drawing.targets };
}

function source({ map, run, changed }: MapAnswer, isMeasured: boolean, targets: Target[]): string {
  const counts = Object.entries(STATUSES).flatMap(([status, { label, meaning }]) => {
    const count = map.groups.filter((group) => statusOf(group, map) === status).length;
    return count
      ? `<span class="badge" data-status="${status}" title="${meaning}">${count} ${label}</span>`
      : [];
  });
  const measure = run && leadingTo({ command: "gradguard.runWithMap", args: [run] }, targets);
  const origin = isMeasured
    ? `Measured in the first iterations of a run.${changed ? " <strong>The code has changed since.</strong>" : ""}`
    : `Read from the code.${measure ? ` <a ${measure}>Measure it in a run</a>` : ""}`;
  return `<p class="tags">${counts.join("")}<span class="origin">${origin}</span></p>`;
}

function statusOf(group: MapGroup, map: GradientMap): Status {
  if (group.updated_by_hand) {
    return "by-hand";
  }
  const isApplied = map.losses.some(
    (loss, number) => group.losses.includes(number) && appliersOf(group, loss, map).length > 0,
  );
  return group.status === "trained" && !isApplied ? "not-applied" : group.status;
}

/** Where it is not known whose gradient a step applies, each that holds the group. */
function appliersOf(group: MapGroup, loss: MapLoss, map: GradientMap): number[] {
  return group.optimizers.filter(
    (it) => map.optimizers[it]?.step && (loss.optimizers?.includes(it) ?? true),
  );
}

class Drawing {
  readonly targets: Target[] = [];

  constructor(private readonly map: GradientMap) {}

  body(isMeasured: boolean): string {
    const { losses, groups, gaps } = this.map;
    const notices = gaps.map((gap) => `<p class="notice">Not seen: ${prose(gap)}.</p>`).join("");
    if (losses.length === 0) {
      const nothing = isMeasured
        ? "No backward filled a gradient, so nothing was trained."
        : "No backward was found, so this file trains nothing by itself.";
      return notices || `<p>${nothing}</p>`;
    }
    const rank = (group: MapGroup) => Object.keys(STATUSES).indexOf(statusOf(group, this.map));
    const idle = groups.filter((it) => it.losses.length === 0).sort((a, b) => rank(a) - rank(b));
    const rest = idle.map(
      (group) => `<li class="branch">${this.group(group)}${this.holders(group)}</li>`,
    );
    return `${notices}${losses.map((loss, number) => this.loss(loss, number)).join("")}
${rest.length ? `<section class="idle"><h2>No loss reaches these</h2><ul>${rest.join("")}</ul></section>` : ""}`;
  }

  private loss(loss: MapLoss, number: number): string {
    const reached = this.map.groups.filter((group) => group.losses.includes(number));
    const isApplied = (group: MapGroup) => appliersOf(group, loss, this.map).length > 0;
    const branches = [
      ...[...reached.filter(isApplied), ...reached.filter((group) => !isApplied(group))].map(
        (group) => this.reached(group, loss),
      ),
      ...this.cuts(number),
      ...loss.gaps.slice(0, 1).map((gap) => {
        const how = loss.status === "lost" ? "The thread is lost" : "This rests on an assumption";
        const where = `<a ${this.link(gap)}>${escapeHtml(gap.place)}</a>`;
        return `<li class="branch gap ${loss.status}"><p>${how} at ${where}: ${prose(gap.reason)}.</p></li>`;
      }),
    ];
    return `<section class="lane">
${this.node("loss", loss, loss.code, escapeHtml(loss.place))}
<ul>${branches.join("") || '<li class="branch gap"><p>It reaches no parameter.</p></li>'}</ul>
</section>`;
  }

  private reached(group: MapGroup, loss: MapLoss): string {
    const appliers = appliersOf(group, loss, this.map);
    if (appliers.length > 0) {
      return `<li class="branch applied">${this.group(group)}<div class="steps">${appliers.map((it) => this.optimizer(it)).join("")}</div></li>`;
    }
    if (group.status !== "trained") {
      return `<li class="branch">${this.group(group)}${this.holders(group)}</li>`;
    }
    const box = this.group({ ...group, gradient_norm: null }); // that is of another loss's gradient
    return `<li class="branch unapplied">${box}<p class="remark">no step applies this gradient</p></li>`;
  }

  /** Cuts with the same parameters behind them share a branch. */
  private cuts(loss: number): string[] {
    const branches = new Map<string, { cuts: MapPlace[]; behind: MapGroup[] }>();
    this.map.cuts.forEach((cut, number) => {
      const behind = this.map.groups.filter((group) => group.cuts.includes(number));
      if (cut.loss === loss && behind.length > 0) {
        const key = behind.map((group) => this.map.groups.indexOf(group)).join();
        branches.set(key, { cuts: [...(branches.get(key)?.cuts ?? []), cut], behind });
      }
    });
    return [...branches.values()].map(({ cuts, behind }) => {
      const nodes = cuts.map((cut) => this.node("cut", cut, cut.code, escapeHtml(cut.place)));
      const wholly = behind.filter((group) => !group.losses.includes(loss));
      const partly = behind.filter((group) => group.losses.includes(loss));
      const remarks = [
        wholly.length > 0 && `cuts off ${this.names(wholly)}`,
        partly.length > 0 && `cuts one of the paths to ${this.names(partly)}`,
      ];
      return `<li class="branch"><div class="cuts">${nodes.join("")}</div><p class="remark">${remarks.filter(Boolean).join("; ")}</p></li>`;
    });
  }

  /** Long ones, as peft makes them, are told by what they have in common. */
  private names(groups: MapGroup[]): string {
    const shared = sharedPath(groups.map(({ name }) => name));
    if (groups.length > 1 && shared.length > LONG_PREFIX) {
      return `${groups.length} groups in <code>${breakable(shared)}</code>`;
    }
    const names = groups
      .slice(0, MOST_NAMES)
      .map(({ name, made }) => `<code ${this.link(made)}>${breakable(name)}</code>`);
    const more = groups.length > MOST_NAMES ? ` and ${groups.length - MOST_NAMES} more` : "";
    return names.join(", ") + more;
  }

  private group(group: MapGroup): string {
    const { name, values, gradient_norm: norm, made } = group;
    const status = statusOf(group, this.map);
    const { label, meaning } = STATUSES[status];
    const facts = [
      status !== "trained" && `<strong title="${meaning}">${label}</strong>`,
      values !== null && `${COUNT.format(values)} value${values === 1 ? "" : "s"}`,
      norm !== null && normText(norm),
    ];
    return this.node("group", made, name, facts.filter(Boolean).join(" · "), status);
  }

  private optimizer(number: number): string {
    const { name = "", made = null, step = null } = this.map.optimizers[number] ?? {};
    return this.node("optimizer", step ?? made, name, `steps at ${escapeHtml(step?.place ?? "")}`);
  }

  /** Of a group that does not learn. */
  private holders({ optimizers, status }: MapGroup): string {
    const names = optimizers.flatMap((number) => {
      const { name, made, step } = this.map.optimizers[number] ?? {};
      const link = `<code ${this.link(made ?? step)}>${escapeHtml(name ?? "")}</code>`;
      return step || status === "unknown" ? link : `${link}, which never steps`;
    });
    const none = status === "unknown" ? "no optimizer in sight" : "in no optimizer";
    return `<p class="remark">${names.length ? `in ${names.join(" and ")}` : none}</p>`;
  }

  /** `detail` is HTML. */
  private node(kind: string, place: MapPlace | null, name: string, detail: string, status = "") {
    return `<div class="node ${kind}" data-status="${escapeHtml(status)}" ${this.link(place)}><code>${breakable(name)}</code><small>${detail}</small></div>`;
  }

  private link(place: Pick<MapPlace, "location"> | null | undefined): string {
    return place?.location ? leadingTo({ location: place.location }, this.targets) : "";
  }
}

/** A long name breaks before its dots. */
function breakable(name: string): string {
  return escapeHtml(name).replace(/(?<=[\w\])])\.(?=\w)/g, "<wbr>.");
}

function sharedPath(names: string[]): string {
  const [first = [], ...rest] = names.map((name) => name.split("."));
  const end = first.findIndex((part, at) => rest.some((other) => other[at] !== part));
  return first.slice(0, end).join(".");
}

/** JSON has no NaN, so a norm that is not finite comes as text. */
function normText(norm: number | string): string {
  const shown = typeof norm === "number" && norm !== 0 ? norm.toPrecision(3) : String(norm);
  const isOdd = typeof norm === "string" || norm === 0;
  return `<span class="norm${isOdd ? " wrong" : ""}">gradient norm ${escapeHtml(shown)}</span>`;
}
