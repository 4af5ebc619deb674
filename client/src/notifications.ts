import * as vscode from "vscode";
import { messageOf, UserError, withoutLinks } from "./errors";

/** Button titles, and what each does. */
export type Actions = Record<string, () => unknown>;

const SHOW = {
  information: vscode.window.showInformationMessage,
  warning: vscode.window.showWarningMessage,
  error: vscode.window.showErrorMessage,
};

/** Shows a message without waiting for the user, who may never answer. */
export function notify(level: keyof typeof SHOW, message: string, actions: Actions = {}): void {
  const text = withoutLinks(`gradguard: ${message}`);
  void SHOW[level](text, ...Object.keys(actions)).then((chosen) => {
    if (chosen !== undefined) {
      void reportingErrors(() => actions[chosen]?.());
    }
  });
}

export async function reportingErrors<T>(work: () => T): Promise<Awaited<T> | undefined> {
  try {
    return await work();
  } catch (error) {
    notify("error", messageOf(error), {
      ...remedy(error),
      "Show log": command("gradguard.showLog"),
    });
    return undefined;
  }
}

export function remedy(error: unknown): Actions {
  const setting = error instanceof UserError && error.setting;
  // In a remote window, the user's own tab does not list a machine's settings.
  const open = `workbench.action.${vscode.env.remoteName ? "openRemoteSettings" : "openSettings"}`;
  return setting ? { "Open setting": command(open, { query: setting }) } : {};
}

export function command(name: string, ...args: unknown[]): () => Thenable<unknown> {
  return () => vscode.commands.executeCommand(name, ...args);
}
