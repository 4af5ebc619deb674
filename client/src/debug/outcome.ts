/** What to say of a run that is over. */

import { counted } from "../words";
import type { Summary } from "./record";

export interface Outcome {
  /** Whether the user ended it. */
  stopped: boolean;
  exitCode: number | undefined;
  findings: number;
  summary: Summary | undefined;
}

export function hasFinished({ stopped, exitCode }: Outcome): boolean {
  return !stopped && exitCode === 0;
}

export function outcomeText(program: string, outcome: Outcome): string {
  const { stopped, exitCode, findings, summary } = outcome;
  // The debugger pauses a program that fails, and the user then presses Stop.
  const status = stopped || exitCode === undefined ? "" : ` with exit status ${exitCode}`;
  const isFailure = stopped ? summary?.end === "failed" : exitCode !== 0;
  const ending = isFailure ? `failed${status}` : stopped ? "was stopped" : "finished";
  if (!summary?.backwards) {
    const found = findings ? `${counted(findings, "finding")}, and ` : "";
    return `${program} ${ending}: ${found}no backward ran${findings ? "" : ", so no gradient was checked"}.`;
  }
  // A process that is killed has not written its last count.
  const count = `${summary.end === "cut-off" ? "at least " : ""}${counted(summary.backwards, "backward")}`;
  return `${program} ${ending}: ${counted(findings, "finding")} in ${count}.`;
}
