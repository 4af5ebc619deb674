import { randomBytes } from "node:crypto";
import * as vscode from "vscode";
import { showPlace } from "../editors";
import { reportingErrors } from "../notifications";
import { moved } from "./moving";
import { documentOf, type Page } from "./page";

/** A webview beside the code that shows one page at a time. */
export class Panel implements vscode.Disposable {
  private panel: vscode.WebviewPanel | undefined;
  private page: Page | undefined;
  private codeColumn = vscode.ViewColumn.One;
  private readonly edits = vscode.workspace.onDidChangeTextDocument((event) => this.move(event));

  constructor(
    private readonly viewType: string,
    private readonly media: vscode.Uri,
  ) {}

  get isOpen(): boolean {
    return this.panel !== undefined;
  }

  show(page: Page): void {
    // A cell's own editor has no column.
    const editor = vscode.window.activeNotebookEditor ?? vscode.window.activeTextEditor;
    this.codeColumn = editor?.viewColumn ?? this.codeColumn;
    const panel = (this.panel ??= this.create(page.title));
    this.update(page);
    if (!panel.visible) {
      panel.reveal(undefined, true);
    }
  }

  /** Changes the page without bringing it to the front. */
  update(page: Page): void {
    const { panel } = this;
    const looksTheSame = page.body === this.page?.body;
    this.page = page;
    if (!panel || looksTheSame) {
      return;
    }
    const { webview } = panel;
    const resource = (name: string) =>
      webview.asWebviewUri(vscode.Uri.joinPath(this.media, name)).toString();
    panel.title = page.title;
    webview.html = documentOf(page, {
      origin: webview.cspSource,
      style: resource("page.css"),
      script: resource("page.js"),
      nonce: randomBytes(16).toString("hex"),
    });
  }

  dispose(): void {
    this.edits.dispose();
    this.panel?.dispose();
  }

  private create(title: string): vscode.WebviewPanel {
    const panel = vscode.window.createWebviewPanel(
      this.viewType,
      title,
      { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true },
      {
        enableScripts: true,
        enableForms: false,
        enableFindWidget: true,
        localResourceRoots: [this.media],
      },
    );
    panel.iconPath = vscode.Uri.joinPath(this.media, "icon.png");
    panel.onDidDispose(() => (this.panel = this.page = undefined));
    panel.webview.onDidReceiveMessage(({ target }: { target: number }) =>
      reportingErrors(() => this.follow(target)),
    );
    return panel;
  }

  private async follow(index: number): Promise<void> {
    const target = this.page?.targets[index];
    if (target && "command" in target) {
      await vscode.commands.executeCommand(target.command, ...target.args);
    } else if (target) {
      const covered = this.codeColumn === this.panel?.viewColumn;
      await showPlace(target.location, covered ? vscode.ViewColumn.Beside : this.codeColumn);
    }
  }

  private move({ document, contentChanges }: vscode.TextDocumentChangeEvent): void {
    for (const target of this.page?.targets ?? []) {
      if (
        "location" in target &&
        vscode.Uri.parse(target.location.uri).toString() === document.uri.toString()
      ) {
        target.location.range = contentChanges.reduce(moved, target.location.range);
      }
    }
  }
}
