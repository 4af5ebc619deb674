import * as vscode from "vscode";
import { messageOf } from "../errors";
import { CLEAR_RUN_FINDINGS, RUN_FINDINGS, type RunFindingsParams } from "./protocol";
import type { Server } from "./server";

type Run = Pick<RunFindingsParams, "run" | "program" | "cwd">;

/** Tells the server what runs have found, and remembers that for the next server. */
export class RunFindings implements vscode.Disposable {
  private readonly told = new Map<string, RunFindingsParams>();
  private readonly subscription: vscode.Disposable;

  constructor(
    private readonly server: Server,
    private readonly log: vscode.LogOutputChannel,
  ) {
    this.subscription = server.onDidStart(() => {
      this.told.forEach((params) => void this.send(params, true));
    });
  }

  /** Gives the id of the run's latest finding. Earlier runs of the program go, unless they are kept. */
  async add(run: Run, findings: object[], keepEarlier: boolean): Promise<string | undefined> {
    const params = this.told.get(run.run) ?? {
      ...run,
      report: { version: 1, findings: [], skipped: [] },
    };
    for (const [name, { program }] of keepEarlier ? [] : this.told) {
      if (program === run.program) {
        this.told.delete(name);
      }
    }
    this.told.set(run.run, params);
    params.report.findings.push(...findings);
    const count = params.report.findings.length;
    return (await this.send(params, keepEarlier))[count - 1];
  }

  async clear(): Promise<void> {
    this.told.clear();
    await this.server.request(CLEAR_RUN_FINDINGS, {});
  }

  dispose(): void {
    this.subscription.dispose();
  }

  private async send(params: RunFindingsParams, keepEarlier: boolean): Promise<string[]> {
    try {
      const { ids, texts } = await this.server.request(RUN_FINDINGS, { ...params, keepEarlier });
      params.texts = texts;
      return ids;
    } catch (error) {
      this.log.error(`The run's findings cannot be shown in the code: ${messageOf(error)}`);
      return [];
    }
  }
}
