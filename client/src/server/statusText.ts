/** What the status bar says. Knows nothing of VS Code. */

import { counted } from "../words";
import type { Status } from "./protocol";

/** The findings are those of the window, and the backwards those of the file in front. */
export function statusText(status: Status, inFront: string | undefined) {
  const { state, findings, message } = status;
  const backwards = state === "idle" ? status.backwards?.[inFront ?? ""] : undefined;
  const isLost = Boolean(backwards?.lost);
  const isClear = backwards?.count && !isLost && findings === 0 && !message;
  const icon = { busy: "loading~spin", idle: isLost ? "question" : "shield", error: "error" }[
    state
  ];
  const verdict = [findings, isLost && "could not follow", isClear && "no findings"].filter(
    Boolean,
  );
  const lines = [message || (state === "busy" ? "checking" : counted(findings, "finding"))];
  if (backwards) {
    lines.push(backwards.summary);
  }
  return {
    text: `$(${icon}) gradguard${verdict.length > 0 ? `: ${verdict.join(", ")}` : ""}`,
    tooltip: `gradguard: ${lines.join("\n")}`,
  };
}
