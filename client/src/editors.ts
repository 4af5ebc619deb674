/** Where the user is, and how to take them elsewhere: in a script or in a notebook. */

import * as vscode from "vscode";
import type { Location, Position } from "vscode-languageclient";

/** In a notebook, no text editor need be active, and the selected cell may be Markdown. */
export function cursor(): { uri: string; position: Position } | undefined {
  const { activeTextEditor: editor, activeNotebookEditor: notebook } = vscode.window;
  const cells = notebook?.notebook.getCells().filter((it) => it.document.languageId === "python");
  const selected = cells?.find(({ index }) => index >= (notebook?.selection.start ?? 0));
  const document = (selected ?? cells?.at(-1))?.document ?? editor?.document;
  const { line = 0, character = 0 } =
    (document === editor?.document && editor?.selection.active) || {};
  return document && { uri: document.uri.toString(), position: { line, character } };
}

/** `vscode.open`, unlike `showTextDocument`, shows a cell inside its notebook. */
export async function showPlace({ uri, range }: Location, viewColumn?: vscode.ViewColumn) {
  const { start, end } = range;
  await vscode.commands.executeCommand("vscode.open", vscode.Uri.parse(uri), {
    viewColumn,
    selection: new vscode.Range(start.line, start.character, end.line, end.character),
  });
}
