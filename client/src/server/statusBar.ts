import * as vscode from "vscode";
import type { Status } from "./protocol";
import type { Server } from "./server";
import { statusText } from "./statusText";

const MENU = [
  { label: "$(list-unordered) Show problems", command: "workbench.actions.view.problems" },
  { label: "$(checklist) Check workspace", command: "gradguard.checkWorkspace" },
  { label: "$(type-hierarchy) Show gradient map", command: "gradguard.showMap" },
  { label: "$(question) Explain error", command: "gradguard.explainError" },
  { label: "$(book) Show rule page", command: "gradguard.showRule" },
  { label: "$(output) Show log", command: "gradguard.showLog" },
  { label: "$(refresh) Restart server", command: "gradguard.restart" },
  {
    label: "$(gear) Settings",
    command: "workbench.action.openSettings",
    args: ["@ext:gradguard.gradguard"],
  },
];

// Most checks end sooner, and a spinner at every keystroke would only flicker.
const SPINNER_DELAY_MS = 500;

/** Shows the server's state and what it has found and followed, while Python is being edited. */
export function createStatusBar(server: Server): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("status", vscode.StatusBarAlignment.Right, 90);
  item.name = "gradguard";
  item.command = "gradguard.showMenu";
  let spinner: NodeJS.Timeout | undefined;
  let shown: Status = { state: "busy", findings: 0, message: "starting" };

  function render(status = shown): void {
    shown = status;
    const { activeNotebookEditor, activeTextEditor } = vscode.window;
    const inFront = activeNotebookEditor?.notebook ?? activeTextEditor?.document;
    const { text, tooltip } = statusText(status, inFront?.uri.toString());
    const python = server.interpreter;
    item.text = text;
    item.tooltip = python ? `${tooltip}\nPython ${python.version}: ${python.path}` : tooltip;
    item.backgroundColor =
      status.state === "error" ? new vscode.ThemeColor("statusBarItem.errorBackground") : undefined;
  }

  function update(status: Status): void {
    clearTimeout(spinner);
    if (status.state === "busy") {
      spinner = setTimeout(() => render(status), SPINNER_DELAY_MS);
    } else {
      render(status);
    }
  }

  function showBesidePython(): void {
    const { visibleTextEditors, visibleNotebookEditors } = vscode.window;
    const python = visibleTextEditors.some((editor) => editor.document.languageId === "python");
    if (python || visibleNotebookEditors.length > 0) {
      item.show();
    } else {
      item.hide();
    }
  }

  render();
  showBesidePython();
  return vscode.Disposable.from(
    item,
    { dispose: () => clearTimeout(spinner) },
    server.onDidChangeStatus(update),
    vscode.window.onDidChangeActiveTextEditor(() => render()),
    vscode.window.onDidChangeActiveNotebookEditor(() => render()),
    vscode.window.onDidChangeVisibleTextEditors(showBesidePython),
    vscode.window.onDidChangeVisibleNotebookEditors(showBesidePython),
    // A change of language comes as a close and an open.
    vscode.workspace.onDidOpenTextDocument(showBesidePython),
    vscode.commands.registerCommand("gradguard.showMenu", showMenu),
  );
}

async function showMenu(): Promise<void> {
  const chosen = await vscode.window.showQuickPick(MENU, { title: "gradguard" });
  if (chosen) {
    await vscode.commands.executeCommand(chosen.command, ...(chosen.args ?? []));
  }
}
