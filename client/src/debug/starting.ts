/** The commands that start a run. */

import * as vscode from "vscode";
import { UserError } from "../errors";
import { THIS_MACHINE } from "../python/candidates";
import type { Launch } from "./launch";
import { launchFor, usableLaunches } from "./scripts";

/** With `candidates`, the server knows of no script that gets to the code in question. */
export interface RunRequest {
  program?: string;
  candidates?: string[];
}

/** Attributes on top of the launch configuration's. */
type Extra = Pick<Launch, "map" | "noDebug">;
type Choice = vscode.QuickPickItem & { start: () => Promise<boolean> | Thenable<boolean> };

let lastArguments = "";

export async function debugFile(script = activeScript(), extra: Extra = {}): Promise<boolean> {
  requireTrust();
  const folder = vscode.workspace.getWorkspaceFolder(script);
  return vscode.debug.startDebugging(folder, { ...launchOn(script), ...extra });
}

/** With no request, of the file in front. A stop at a finding would hold the map back. */
export function runWithMap(request?: RunRequest): Promise<boolean> {
  const extra = { map: true, noDebug: true };
  return request ? confirmWithRun(request, extra) : debugFile(undefined, extra);
}

export async function confirmWithRun(
  { program, candidates }: RunRequest,
  extra: Extra = {},
): Promise<boolean> {
  requireTrust();
  if (program && !candidates) {
    return debugFile(vscode.Uri.file(program), extra);
  }
  const chosen = await vscode.window.showQuickPick(choices(candidates ?? [], extra), {
    title: "Which script trains the model?",
    placeHolder: "A run has to get to a backward to see anything",
  });
  return (await chosen?.start()) ?? false;
}

/** `${command:pickArgs}`. With no answer, VS Code gives up the launch. */
export async function pickArgs(): Promise<string | undefined> {
  const answer = await vscode.window.showInputBox({
    title: "Command line arguments",
    prompt: "As you would type them in a terminal",
    value: lastArguments,
  });
  lastArguments = answer ?? lastArguments;
  return answer;
}

export function launchOn(script: vscode.Uri): Launch {
  const folder = vscode.workspace.getWorkspaceFolder(script);
  return launchFor(script.fsPath, folder?.uri.fsPath, savedIn(folder), THIS_MACHINE);
}

export function activeScript(): vscode.Uri {
  const document = vscode.window.activeTextEditor?.document;
  if (document?.uri.scheme === "vscode-notebook-cell") {
    throw new UserError("To watch a notebook run, start it with `%load_ext gradguard`.");
  }
  if (document?.languageId !== "python" || document.uri.scheme !== "file") {
    throw new UserError("Open a saved Python file to run.");
  }
  return document.uri;
}

export function requireTrust(): void {
  if (!vscode.workspace.isTrusted) {
    throw new UserError("An instrumented run executes your code: trust the workspace first.");
  }
}

function choices(candidates: string[], extra: Extra): Choice[] {
  const configurations = (vscode.workspace.workspaceFolders ?? []).flatMap((folder) =>
    savedIn(folder)
      .filter(({ program }) => program !== "${file}")
      .map((launch) => ({
        label: launch.name,
        description: "launch.json",
        start: () => vscode.debug.startDebugging(folder, { ...launch, ...extra }),
      })),
  );
  const scripts = candidates.map((script) => ({
    label: vscode.workspace.asRelativePath(script),
    start: () => debugFile(vscode.Uri.file(script), extra),
  }));
  return [
    ...scripts,
    ...configurations,
    { label: "Choose a script...", start: () => browse(extra) },
  ];
}

async function browse(extra: Extra): Promise<boolean> {
  const [script] = (await vscode.window.showOpenDialog({ filters: { Python: ["py"] } })) ?? [];
  return script !== undefined && debugFile(script, extra);
}

function savedIn(folder: vscode.WorkspaceFolder | undefined): Launch[] {
  const saved = folder && vscode.workspace.getConfiguration("launch", folder).get("configurations");
  return usableLaunches(saved);
}
