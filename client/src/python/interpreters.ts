import * as fs from "node:fs";
import * as path from "node:path";
import * as vscode from "vscode";
import type { Bundle } from "../bundle";
import { messageOf, UserError } from "../errors";
import {
  type Candidate,
  liesIn,
  resolveChoice,
  systemCandidates,
  THIS_MACHINE,
  workspaceCandidates,
} from "./candidates";
import { describe, type Description, hasTorch, loadsParser } from "./probe";
import { pythonExtension } from "./pythonExtension";

export type Interpreter = Candidate & Description;

const SETTING = "the setting gradguard.python";
const LAUNCH = "the launch configuration";

/** Chooses the Python for the server and the Python for a run. */
export class Interpreters implements vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<void>();
  /** Fires when the choice may have become another. */
  readonly onDidChange = this.changed.event;
  private readonly subscriptions: vscode.Disposable[];
  private readonly followed = new Set<string>();

  constructor(
    private readonly bundle: Bundle,
    private readonly log: vscode.LogOutputChannel,
  ) {
    this.subscriptions = [
      vscode.workspace.onDidGrantWorkspaceTrust(() => this.changed.fire()),
      vscode.workspace.onDidChangeConfiguration((event) => {
        const settings = ["gradguard.python", "python.useEnvironmentsExtension"];
        if (settings.some((setting) => event.affectsConfiguration(setting))) {
          this.changed.fire();
        }
      }),
    ];
  }

  /** The server needs no torch, so any recent Python will do; best one that can load libcst. */
  async forServer(): Promise<Interpreter> {
    const folders = vscode.workspace.workspaceFolders ?? [];
    const configured = this.configured(folders[0]);
    const candidates = configured
      ? [configured]
      : [...(await this.selected(folders[0])), ...this.discovered(folders)];
    const refusals: string[] = [];
    const libcst = path.join(this.bundle.libraries, "libcst");
    const hasParsers = fs.readdirSync(libcst).some((name) => name.startsWith("native."));
    let withoutParser: Interpreter | undefined;
    for await (const interpreter of this.usable(candidates, refusals)) {
      if (!hasParsers || (await loadsParser(interpreter.path, libcst, this.bundle.root))) {
        return interpreter;
      }
      this.log.warn(`No bundled parser fits ${interpreter.path}, and most quick fixes need one.`);
      withoutParser ??= interpreter;
    }
    if (withoutParser) {
      return withoutParser;
    }
    throw noneFits("Python 3.10 or newer", refusals);
  }

  /** A Python that the user chose is never swapped for another: it holds their packages. */
  async forRun(
    folder: vscode.WorkspaceFolder | undefined,
    requested: string | undefined,
    env: NodeJS.ProcessEnv,
  ): Promise<Interpreter> {
    const chosen = requested
      ? this.choice(requested, folder, LAUNCH)
      : (this.configured(folder) ?? (await this.selected(folder))[0]);
    const folders = [...(folder ? [folder] : []), ...(vscode.workspace.workspaceFolders ?? [])];
    const candidates = chosen ? [chosen] : this.discovered(folders);
    const refusals: string[] = [];
    for await (const interpreter of this.usable(candidates, refusals)) {
      if (await hasTorch(interpreter.path, this.bundle.root, env).catch(() => false)) {
        return interpreter;
      }
      refusals.push(this.refuse(interpreter, "has no torch"));
    }
    const needed = "Python 3.10 or newer with torch";
    throw requested
      ? new UserError(`${needed} is needed, but ${refusals[0]} Change "python" in launch.json.`)
      : noneFits(needed, refusals);
  }

  dispose(): void {
    vscode.Disposable.from(this.changed, ...this.subscriptions).dispose();
  }

  private configured(folder: vscode.WorkspaceFolder | undefined): Candidate | undefined {
    const value = vscode.workspace.getConfiguration("gradguard", folder).get<unknown>("python");
    if (typeof value !== "string" || value.trim() === "") {
      return undefined;
    }
    const candidate = this.choice(value.trim(), folder, SETTING);
    return this.mayRun(candidate) ? candidate : undefined;
  }

  private choice(text: string, folder: vscode.WorkspaceFolder | undefined, source: string) {
    return { path: resolveChoice(text, folder?.uri.fsPath, THIS_MACHINE), source };
  }

  private async selected(folder: vscode.WorkspaceFolder | undefined): Promise<Candidate[]> {
    if (!vscode.workspace.isTrusted) {
      return [];
    }
    try {
      const extension = await pythonExtension();
      if (extension && !this.followed.has(extension.name)) {
        this.followed.add(extension.name);
        this.subscriptions.push(extension.onDidSelect(() => this.changed.fire()));
      }
      const program = await extension?.selected(folder?.uri);
      return extension && program ? [{ path: program, source: extension.name }] : [];
    } catch (error) {
      this.log.warn(`The Python extension names no interpreter: ${messageOf(error)}`);
      return [];
    }
  }

  private discovered(folders: readonly vscode.WorkspaceFolder[]): Candidate[] {
    const roots = vscode.workspace.isTrusted ? folders.map((folder) => folder.uri.fsPath) : [];
    return [...workspaceCandidates(roots, THIS_MACHINE), ...systemCandidates(THIS_MACHINE)].filter(
      (candidate) => this.mayRun(candidate),
    );
  }

  /** PATH and the user's own settings can lead into an untrusted workspace too. */
  private mayRun(candidate: Candidate): boolean {
    const roots = (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri.fsPath);
    if (vscode.workspace.isTrusted || !liesIn(candidate.path, roots, THIS_MACHINE)) {
      return true;
    }
    this.refuse(candidate, "lies in a workspace that is not trusted");
    return false;
  }

  private async *usable(candidates: Candidate[], refusals: string[]): AsyncGenerator<Interpreter> {
    const tried = new Set<string>();
    for (const candidate of candidates) {
      if (tried.has(candidate.path)) {
        continue;
      }
      tried.add(candidate.path);
      try {
        yield { ...candidate, ...(await describe(candidate.path, this.bundle.root)) };
      } catch (error) {
        refusals.push(this.refuse(candidate, messageOf(error)));
      }
    }
  }

  private refuse(candidate: Candidate, reason: string): string {
    const refusal = `${candidate.path} (from ${candidate.source}) ${reason}.`;
    this.log.info(refusal);
    return refusal;
  }
}

function noneFits(needed: string, refusals: string[]): UserError {
  const cause = refusals[0] ?? "none was found.";
  const advice = `Install one, or name it in ${SETTING}.`;
  return new UserError(`${needed} is needed, but ${cause} ${advice}`, "gradguard.python");
}
