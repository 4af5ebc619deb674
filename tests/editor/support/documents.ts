/** Documents and their findings, through VS Code's API. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";
import * as vscode from "vscode";
import { assignment } from "../assignment";
import { eventually } from "./waiting";

export const run = vscode.commands.executeCommand;

const written = new Set<string>();
const originalSettings = new Map<string, unknown>();

/** A file of the first workspace folder, or of the window's fixtures if there is none. */
export function file(name: string): vscode.Uri {
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? assignment().folder;
  return vscode.Uri.file(path.resolve(folder, name));
}

export async function open(name: string): Promise<vscode.TextDocument> {
  const options = { preview: false, viewColumn: vscode.ViewColumn.One };
  return (await vscode.window.showTextDocument(file(name), options)).document;
}

/** Writes a file behind the editor's back. It is removed after the test. */
export function write(name: string, text: string | Buffer): vscode.Uri {
  const { fsPath } = file(name);
  written.add(fs.mkdirSync(path.dirname(fsPath), { recursive: true }) ?? fsPath);
  fs.writeFileSync(fsPath, text);
  return file(name);
}

/** Renames a file or folder that `write` has made. */
export async function rename(old: string, name: string): Promise<vscode.Uri> {
  written.add(file(name).fsPath);
  await vscode.workspace.fs.rename(file(old), file(name));
  return file(name);
}

export function rangeOf(document: vscode.TextDocument, text: string): vscode.Range {
  const offset = document.getText().indexOf(text);
  assert.notEqual(offset, -1, `${document.fileName} does not hold ${text}`);
  return new vscode.Range(document.positionAt(offset), document.positionAt(offset + text.length));
}

export function select(range: vscode.Range): void {
  const editor = vscode.window.activeTextEditor ?? assert.fail("no editor is active");
  editor.selection = new vscode.Selection(range.start, range.end);
}

export async function replace(document: vscode.TextDocument, old: string, text: string) {
  const edit = new vscode.WorkspaceEdit();
  edit.replace(document.uri, rangeOf(document, old), text);
  assert.ok(await vscode.workspace.applyEdit(edit));
}

export function findings(uri: vscode.Uri): vscode.Diagnostic[] {
  return vscode.languages.getDiagnostics(uri).filter(({ source }) => source === "gradguard");
}

/** Waits until a file has just one finding, of this rule. */
export function finding(uri: vscode.Uri, rule: string): Promise<vscode.Diagnostic> {
  return eventually(() => {
    const all = findings(uri);
    assert.deepEqual(
      all.map(({ code }) => code),
      [rule],
    );
    return all[0] ?? assert.fail();
  });
}

export function noFindings(uri: vscode.Uri): Promise<void> {
  return eventually(() => assert.deepEqual(findings(uri), []));
}

export async function hoverOn(document: vscode.TextDocument, text: string): Promise<string> {
  const { start } = rangeOf(document, text);
  const hovers = await run<vscode.Hover[]>("vscode.executeHoverProvider", document.uri, start);
  return hovers
    .flatMap(({ contents }) => contents)
    .map((content) => (content as vscode.MarkdownString).value)
    .join("\n");
}

/** Carries out a code action as the light bulb does. */
export async function act(uri: vscode.Uri, range: vscode.Range, title: RegExp): Promise<void> {
  const list = (toResolve: number) =>
    run<vscode.CodeAction[]>("vscode.executeCodeActionProvider", uri, range, "quickfix", toResolve);
  // The list may grow between two requests, as the server hears from the file's importers.
  const { edit, command } = await eventually(async () => {
    const titles = (await list(0)).map((action) => action.title);
    const found = titles.findIndex((it) => title.test(it));
    assert.notEqual(found, -1, `${title.source} is not among: ${titles.join("; ")}`);
    const action = (await list(found + 1))[found] ?? assert.fail();
    assert.match(action.title, title);
    return action;
  });
  if (command) {
    await run(command.command, ...((command.arguments ?? []) as unknown[]));
  } else {
    assert.ok(edit && (await vscode.workspace.applyEdit(edit)), "the fix was declined");
  }
}

export async function configure(setting: string, value: unknown): Promise<void> {
  const settings = vscode.workspace.getConfiguration();
  if (!originalSettings.has(setting)) {
    originalSettings.set(setting, settings.inspect(setting)?.globalValue);
  }
  await settings.update(setting, value, vscode.ConfigurationTarget.Global);
}

/** Drops unsaved edits, closes every editor, and puts the files and settings back. */
export async function tidyUp(): Promise<void> {
  for (const [setting, value] of originalSettings) {
    await configure(setting, value);
  }
  originalSettings.clear();
  // A fix opens a tab for each other file that it edits, but not at once.
  for (const document of vscode.workspace.textDocuments) {
    if (document.isDirty && document.uri.scheme === "file") {
      await vscode.window.showTextDocument(document);
    }
  }
  await eventually(async () => {
    await run("workbench.action.focusActiveEditorGroup");
    for (let left = tabCount(); left > 0; left--) {
      await run("workbench.action.revertAndCloseActiveEditor");
    }
    assert.equal(tabCount(), 0);
  });
  written.forEach((name) => fs.rmSync(name, { recursive: true, force: true }));
  written.clear();
  await run("workbench.action.closePanel");
  await run("workbench.action.closeSidebar");
  await run("notifications.clearAll");
}

/** Drops what runs found. The answer waits for any restart, and for the check of every edit. */
export async function serverCaughtUp(): Promise<void> {
  await run("gradguard.clearRunFindings");
}

/** The server's process id, once it has answered. It is a child of this extension host. */
export function serverId(): Promise<number> {
  return eventually(async () => {
    assert.notEqual(await hoverOn(await open("scaled.py"), "gate *= 2"), "");
    const query = ["-P", String(process.pid), "-f", "start_server.py"];
    const found = execFileSync("pgrep", query).toString();
    assert.match(found, /^\d+\n$/);
    return Number(found);
  });
}

function tabCount(): number {
  return vscode.window.tabGroups.all.flatMap((group) => group.tabs).length;
}
