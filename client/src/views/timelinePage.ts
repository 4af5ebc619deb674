/** A finding's story as a column of events, with the tensor's version beside it. */

import type { Timeline, TimelineEvent } from "../server/protocol";
import { highlightPython } from "./markdownPage";
import { escapeHtml, leadingTo, type Page, prose, type Target } from "./page";

const WRITES = ["write", "step"];

export function timelinePage(timeline: Timeline): Page {
  const { rule, severity, message, why, confirmed, events } = timeline;
  const targets: Target[] = [];
  const rows = events.map((event, index) => {
    const before = events.slice(0, index);
    return iterationHeading(event, before) + row(event, before, targets);
  });
  const rulePage = leadingTo({ command: "gradguard.showRule", args: [rule] }, targets);
  const body = `
<p class="tags">
  <span class="severity ${escapeHtml(severity)}">${escapeHtml(severity)}</span>
  <a ${rulePage}>${escapeHtml(rule)}</a>
  ${confirmed ? '<span class="badge">seen in a run</span>' : ""}
</p>
<h1 class="message">${prose(message)}</h1>
<ol class="timeline">${rows.join("")}</ol>
${why ? `<h2>Why it matters</h2><p>${prose(why)}</p>` : ""}`;
  return { title: `Timeline: ${rule}`, body, targets };
}

function iterationHeading({ iteration }: TimelineEvent, before: TimelineEvent[]): string {
  const previous = before.at(-1)?.iteration ?? null;
  if (iteration === previous) {
    return "";
  }
  const heading = iteration === null ? "Outside the loop" : `Iteration ${iteration}`;
  return `<li class="iteration">${heading}</li>`;
}

function row(event: TimelineEvent, before: TimelineEvent[], targets: Target[]): string {
  const { kind, text, code, place, location } = event;
  return `
<li class="event" data-kind="${escapeHtml(kind)}">
  <div class="card" ${leadingTo({ location }, targets)}>
    <div class="heading">
      <span class="kind">${escapeHtml(kind)}</span>
      <span class="place">${escapeHtml(place)}</span>
      ${versionBadge(event, before)}
    </div>
    <div>${prose(text)}</div>
    ${code ? `<pre><code>${highlightPython(code)}</code></pre>` : ""}
  </div>
</li>`;
}

function versionBadge({ kind, version }: TimelineEvent, before: TimelineEvent[]): string {
  if (version === null) {
    return stateBadge(kind, before);
  }
  const last = before.findLast((event) => event.version !== null)?.version ?? version;
  const saved = before.findLast((event) => event.kind === "save")?.version ?? version;
  if (kind === "backward" && saved !== version) {
    return `<span class="badge wrong">needs version ${saved}, finds ${version}</span>`;
  }
  return last === version || kind === "save"
    ? `<span class="badge">version ${version}</span>`
    : `<span class="badge wrong">version ${last} → ${version}</span>`;
}

/** Only a run knows torch's counter. The order of events still tells whether it has moved. */
function stateBadge(kind: string, before: TimelineEvent[]): string {
  if (kind === "save") {
    return '<span class="badge">version as saved</span>';
  }
  const saved = before.findLastIndex((event) => event.kind === "save");
  if (saved >= 0 && WRITES.includes(kind)) {
    return '<span class="badge wrong">overwritten</span>';
  }
  const written = before.findLastIndex((event) => WRITES.includes(event.kind));
  return kind === "backward" && saved >= 0 && written > saved
    ? '<span class="badge wrong">needs the saved version</span>'
    : "";
}
