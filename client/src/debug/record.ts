/** Reads the file to which a run appends its findings, one JSON object a line, and its report. */

import * as fs from "node:fs";
import * as path from "node:path";
import { reportBeside, type Write } from "./launch";

/** A finding of the JSON report. The server reads the rest of it. */
export interface RunFinding {
  rule: string;
  severity: string;
  message: string;
  file: string;
  line: number;
  run: { text: string; write: Write | null };
}

/** What the run has checked so far, in all of its processes. */
export interface Summary {
  backwards: number;
  /** "cut-off" until the program has ended by itself. */
  end: string;
}

export class RunRecord {
  private bytesRead = 0;
  private mapText: string | undefined;
  private readonly seen = new Set<string>();

  /** Starts empty: a restarted session keeps its configuration, and with it this file's name. */
  constructor(
    private readonly file: string,
    private readonly onBadLine: (line: string) => void,
  ) {
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, "");
    fs.rmSync(reportBeside(file), { force: true });
  }

  /** Undefined until the run has written its report. */
  readSummary(): Summary | undefined {
    return this.readReport().summary;
  }

  /** The gradient map, if it has changed. It comes once the first iterations are over. */
  readNewMap(): object | undefined {
    const { map } = this.readReport();
    const text = JSON.stringify(map);
    const isNew = text !== this.mapText;
    this.mapText = text;
    return isNew ? map : undefined;
  }

  /** The findings since the last call. Several ranks may each report one, which counts once. */
  readNew(): RunFinding[] {
    if ((fs.statSync(this.file, { throwIfNoEntry: false })?.size ?? 0) <= this.bytesRead) {
      return [];
    }
    const unread = fs.readFileSync(this.file).subarray(this.bytesRead);
    const wholeLines = unread.subarray(0, unread.lastIndexOf("\n") + 1);
    this.bytesRead += wholeLines.length;
    return wholeLines
      .toString("utf8")
      .split("\n")
      .filter((line) => line.trim() !== "")
      .flatMap((line) => this.parse(line) ?? [])
      .filter((finding) => this.isFirst(finding));
  }

  remove(): void {
    fs.rmSync(this.file, { force: true });
    fs.rmSync(reportBeside(this.file), { force: true });
  }

  private readReport(): { summary?: Summary; map?: object } {
    try {
      return (JSON.parse(fs.readFileSync(reportBeside(this.file), "utf8")) as object | null) ?? {};
    } catch {
      return {};
    }
  }

  private parse(line: string): RunFinding | undefined {
    try {
      const finding = JSON.parse(line) as Partial<RunFinding> | null;
      if (typeof finding?.message === "string" && typeof finding.run?.text === "string") {
        return finding as RunFinding;
      }
    } catch {
      // Reported below, like a line of the wrong shape.
    }
    this.onBadLine(line);
    return undefined;
  }

  private isFirst({ rule, file, line }: RunFinding): boolean {
    const cause = JSON.stringify([rule, file, line]);
    const first = !this.seen.has(cause);
    this.seen.add(cause);
    return first;
  }
}
