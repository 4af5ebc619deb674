import { randomUUID } from "node:crypto";
import * as path from "node:path";
import * as vscode from "vscode";
import { UserError } from "../errors";
import { type Actions, command, notify, reportingErrors } from "../notifications";
import type { RunFindings } from "../server/runFindings";
import type { MapView } from "../views/mapView";
import { type CheckedLaunch, DEBUG_TYPE, type DebugpyLaunch, isChild, type Write } from "./launch";
import { hasFinished, type Outcome, outcomeText } from "./outcome";
import { type RunFinding, RunRecord } from "./record";

interface Run extends Outcome {
  id: string;
  session: vscode.DebugSession;
  launch: CheckedLaunch;
  record: RunRecord;
  /** Of a rerun, until it has stopped at its write or the user knows that it has not. */
  awaitsWrite: boolean;
  restarts: boolean;
  hasMap: boolean;
}

interface Rerun {
  run: Run;
  write: Write;
  id: Promise<string | undefined>;
}

interface Message {
  command?: string;
  arguments?: { restart?: boolean; terminateDebuggee?: boolean };
  event?: string;
  body?: { exitCode?: number; exceptionId?: string; details?: object };
}

// Runs without the debugger send no event. Polling also works on network file systems, where
// watching does not.
const POLL_MS = 500;
const SHOW_REPORT: Actions = { "Show report": command("gradguard.showRunReport") };

/** Brings what instrumented runs find to the server, the output channel and the user. */
export class Runs implements vscode.Disposable {
  private readonly report = vscode.window.createOutputChannel("gradguard run", "gradguard-report");
  private readonly tracking: vscode.Disposable;
  /** By the path of their record, which the sessions of child processes know too. */
  private readonly active = new Map<string, Run>();
  private lastWrite: Rerun | undefined;

  constructor(
    private readonly findings: RunFindings,
    private readonly map: MapView,
    private readonly log: vscode.LogOutputChannel,
  ) {
    this.tracking = vscode.debug.registerDebugAdapterTrackerFactory(DEBUG_TYPE, {
      createDebugAdapterTracker: (session) =>
        isChild(session.configuration) ? this.trackChild(session) : this.track(session),
    });
  }

  showReport(): void {
    this.report.show(true);
  }

  async rerunToWrite(target = this.lastWrite): Promise<boolean> {
    if (!target) {
      throw new UserError("No run has found a write to stop at.");
    }
    const { run, write, id } = target;
    for (const { session, launch } of this.active.values()) {
      if (programOf(launch) === programOf(run.launch)) {
        await stop(session);
      }
    }
    const stopAtWrite = { id: (await id) ?? "", write };
    const launch = { ...run.launch, noDebug: false, map: false, stopAtWrite };
    return vscode.debug.startDebugging(run.session.workspaceFolder, launch);
  }

  dispose(): void {
    this.tracking.dispose();
    this.report.dispose();
  }

  /** Called for each start of the program, so also when a session is restarted. */
  private track(session: vscode.DebugSession): vscode.DebugAdapterTracker {
    const { python, gradguard } = session.configuration as DebugpyLaunch;
    const run: Run = {
      id: randomUUID(),
      session,
      launch: gradguard.original,
      record: new RunRecord(gradguard.record, (line) => {
        this.log.warn(`The run wrote a line that is no finding: ${line}`);
      }),
      awaitsWrite: gradguard.original.stopAtWrite !== undefined,
      restarts: false,
      hasMap: false,
      stopped: false,
      exitCode: undefined,
      findings: 0,
      summary: undefined,
    };
    const polling = setInterval(() => this.collect(run), POLL_MS);
    const end = () => {
      if (this.active.get(gradguard.record) === run) {
        this.active.delete(gradguard.record);
        clearInterval(polling);
        this.collect(run);
        run.summary = run.record.readSummary();
        run.record.remove();
        this.ended(run);
      }
    };
    this.started(run, python);
    this.active.set(gradguard.record, run);
    const listener = this.listen(run, (message) => {
      run.stopped = true;
      run.restarts ||= message.arguments?.restart === true;
    });
    return {
      ...listener,
      onDidSendMessage(message: Message) {
        listener.onDidSendMessage(message);
        run.exitCode = message.event === "exited" ? message.body?.exitCode : run.exitCode;
      },
      onWillStopSession: end,
      onExit: end,
    };
  }

  /** Stop acts on the session in front. A job that loses one rank would only fail. */
  private trackChild({ configuration }: vscode.DebugSession): vscode.DebugAdapterTracker {
    const run = this.active.get((configuration as DebugpyLaunch).gradguard.record);
    if (!run) {
      return {};
    }
    return this.listen(run, ({ command, arguments: given }) => {
      // VS Code also just disconnects from a worker that ends before its session has begun.
      const kills = (command === "terminate" || given?.terminateDebuggee) && !given?.restart;
      if (kills && !run.stopped && run.exitCode === undefined) {
        run.stopped = true;
        void stop(run.session);
      }
    });
  }

  private listen(run: Run, onStopByUser: (request: Message) => void) {
    let isOver = false;
    return {
      onWillReceiveMessage(message: Message) {
        if (!isOver && ["terminate", "disconnect"].includes(message.command ?? "")) {
          onStopByUser(message);
        }
      },
      onDidSendMessage: ({ event, body }: Message) => {
        isOver ||= event === "exited" || event === "terminated";
        if (event === "gradguardFinding") {
          this.collect(run);
        } else if (event === "gradguardWrite") {
          run.awaitsWrite = false;
        } else if (body?.exceptionId?.startsWith("gradguard: ")) {
          delete body.details; // a traceback that ends in the whole story once more
        }
      },
    };
  }

  private started(run: Run, python: string): void {
    const program = programOf(run.launch);
    if (run.launch.stopAtWrite) {
      this.report.appendLine(`\ngradguard: running ${program} again, up to the write\n`);
    } else {
      if (this.active.size === 0) {
        this.report.clear();
      }
      this.offerRerun(undefined);
      this.report.appendLine(`gradguard: running ${program} on ${python}\n`);
    }
    void this.tellServer(run, []);
  }

  private collect(run: Run): void {
    run.record.readNew().forEach((finding) => this.found(run, finding));
    const map = run.launch.map && run.record.readNewMap();
    if (map) {
      run.hasMap = true;
      const query = { map, cwd: run.launch.cwd, run: run.id };
      void reportingErrors(() => this.map.showRun(query, nameOf(run.launch)));
    }
  }

  private found(run: Run, finding: RunFinding): void {
    run.findings += 1;
    this.report.appendLine(`${finding.run.text.trimEnd()}\n`);
    const id = this.tellServer(run, [finding]);

    const actions: Actions = {};
    const { write } = finding.run;
    if (write) {
      this.offerRerun({ run, write, id });
      actions["Rerun and stop at the write"] = () => this.rerunToWrite({ run, write, id });
    }
    actions["Show timeline"] = async () => {
      const query = (await id) ? { id: await id } : { finding, cwd: run.launch.cwd };
      await vscode.commands.executeCommand("gradguard.showTimeline", query);
    };
    notify(finding.severity === "error" ? "error" : "warning", finding.message, actions);
    const awaited = run.launch.stopAtWrite?.write;
    if (write?.file === awaited?.file && write?.site === awaited?.site) {
      this.missedWrite(run);
    }
  }

  private ended(run: Run): void {
    const text = outcomeText(nameOf(run.launch), run);
    if (run.launch.map && !run.hasMap && !run.restarts) {
      notify("warning", "The run ended before it had a gradient map.", SHOW_REPORT);
    }
    if (!run.launch.stopAtWrite) {
      this.report.appendLine(`gradguard: ${text}`);
      if (run.findings === 0 && !run.restarts) {
        const isClean = hasFinished(run) && Boolean(run.summary?.backwards);
        notify(isClean || run.stopped ? "information" : "warning", text, SHOW_REPORT);
      }
    } else if (run.stopped) {
      this.report.appendLine("gradguard: the rerun was stopped. The findings above still stand.");
    } else {
      this.report.appendLine(`gradguard: ${text}`);
      this.missedWrite(run, text);
      if (hasFinished(run)) {
        void this.tellServer(run, [], false);
      }
    }
  }

  private missedWrite(run: Run, outcome?: string): void {
    if (run.awaitsWrite) {
      run.awaitsWrite = false;
      const cause =
        run.launch.subProcess === false
          ? 'With "subProcess": false, a child process cannot stop.'
          : "It counts how often that line writes, so it needs the same code, data and seed.";
      const text = `The rerun did not reach the write. ${outcome ?? cause}`;
      this.report.appendLine(`gradguard: the rerun did not reach the write. ${cause}`);
      notify("warning", text, SHOW_REPORT);
    }
  }

  private offerRerun(target: Rerun | undefined): void {
    this.lastWrite = target;
    void vscode.commands.executeCommand("setContext", "gradguard.canRerun", target !== undefined);
  }

  /** A rerun is there to look at a finding, so that stays unless the rerun gets to its end. */
  private tellServer(run: Run, findings: RunFinding[], keepEarlier = !!run.launch.stopAtWrite) {
    const { id, launch } = run;
    const about = { run: id, program: programOf(launch), cwd: launch.cwd };
    return this.findings.add(about, findings, keepEarlier);
  }
}

/** VS Code rejects this for a session that is just ending by itself. */
async function stop(session: vscode.DebugSession): Promise<void> {
  await Promise.allSettled([vscode.debug.stopDebugging(session)]);
}

/** A launcher's module alone would not tell one job from another. */
function programOf({ program, module = "", args = [] }: CheckedLaunch): string {
  const words = typeof args === "string" ? args.split(/\s+/) : args;
  const script = words.find((word) => word.endsWith(".py"));
  return program || `-m ${module}${script ? ` ${script}` : ""}`;
}

function nameOf(launch: CheckedLaunch): string {
  return launch.program ? path.basename(launch.program) : programOf(launch);
}
