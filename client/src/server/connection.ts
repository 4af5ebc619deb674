import type * as vscode from "vscode";
import {
  CloseAction,
  ErrorAction,
  LanguageClient,
  RevealOutputChannelOn,
} from "vscode-languageclient/node";
import type { Bundle } from "../bundle";
import { LINKED_COMMANDS } from "../views/page";

/** The language client for one server process. When that dies, Server makes a new one. */
export class Connection extends LanguageClient {
  constructor(python: string, { serverScript, root }: Bundle, log: vscode.LogOutputChannel) {
    super(
      "gradguard",
      "gradguard",
      { command: python, args: ["-I", "-S", "-X", "utf8", serverScript], options: { cwd: root } },
      {
        documentSelector: [
          { language: "python", scheme: "file" },
          { language: "python", scheme: "untitled" },
          { language: "python", notebook: "*" },
        ],
        initializationOptions: {
          pushDiagnostics: true,
          storyInHover: true,
          commands: LINKED_COMMANDS,
        },
        markdown: { isTrusted: { enabledCommands: LINKED_COMMANDS } },
        outputChannel: log,
        revealOutputChannelOn: RevealOutputChannelOn.Never,
        initializationFailedHandler: () => false,
        errorHandler: {
          error: () => ({ action: ErrorAction.Continue }),
          closed: () => ({ action: CloseAction.DoNotRestart, message: "The server has ended." }),
        },
      },
    );
  }

  /** Logs only: the library would show several notifications for one failure. */
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }
}
