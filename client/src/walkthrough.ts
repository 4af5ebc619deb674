/** The tour for a new user, and its examples. package.json holds the steps. */

import * as fs from "node:fs";
import * as path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import * as vscode from "vscode";
import { notify } from "./notifications";

const OFFERED = "walkthroughOffered";
const MOST_ATTEMPTS = 5;
const RETRY_MS = 200;

/** VS Code reads walkthroughs when it first needs one, and in a new profile shows its own meanwhile. */
export async function openWalkthrough(context: vscode.ExtensionContext): Promise<void> {
  const isShown = () =>
    vscode.window.tabGroups.activeTabGroup.activeTab?.label.includes("gradguard");
  let attempts = 0;
  do {
    const id = `${context.extension.id}#start`;
    await vscode.commands.executeCommand("workbench.action.openWalkthrough", id);
    await sleep(RETRY_MS);
  } while (++attempts < MOST_ATTEMPTS && !isShown());
}

/** VS Code opens it by itself only after an install from inside a window. */
export async function offerWalkthroughOnce(context: vscode.ExtensionContext): Promise<void> {
  if (!context.globalState.get(OFFERED)) {
    await context.globalState.update(OFFERED, true);
    notify("information", "See it find, fix and debug a gradient bug, in five steps.", {
      "Take the tour": () => openWalkthrough(context),
    });
  }
}

/** A fresh copy, outside the user's project, that they are free to fix. */
export async function openExample(context: vscode.ExtensionContext, name = "gan.py") {
  const copy = path.join(context.globalStorageUri.fsPath, path.basename(name));
  fs.cpSync(path.join(context.extensionPath, "examples", path.basename(name)), copy);
  const options = { preview: false, viewColumn: vscode.ViewColumn.Beside };
  await vscode.window.showTextDocument(vscode.Uri.file(copy), options);
}
