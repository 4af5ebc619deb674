import * as vscode from "vscode";
import { cursor } from "../editors";
import { UserError } from "../errors";
import { notify } from "../notifications";
import {
  EXPLAIN,
  RULE_PAGE,
  RULES,
  TIMELINE,
  type Timeline,
  type TimelineQuery,
} from "../server/protocol";
import type { Server } from "../server/server";
import { markdownPage } from "./markdownPage";
import type { Page } from "./page";
import { Panel } from "./panel";
import { timelinePage } from "./timelinePage";

const GONE = '<p class="notice">This finding is no longer reported. This is how it was.</p>';

/** The commands that ask the server for a page and show it. */
export class Views implements vscode.Disposable {
  private readonly timeline: Panel;
  private readonly manual: Panel;
  private readonly subscription: vscode.Disposable;
  private shown: { timeline: Timeline; page: Page } | undefined;

  constructor(
    private readonly server: Server,
    media: vscode.Uri,
  ) {
    this.timeline = new Panel("gradguard.timeline", media);
    this.manual = new Panel("gradguard.manual", media);
    this.subscription = server.onDidChangeStatus(({ state }) => {
      if (state !== "busy") {
        this.refreshTimeline().catch(() => undefined); // a server that is gone has said so
      }
    });
  }

  /** With no query, of the finding nearest to the cursor. */
  async showTimeline(query: TimelineQuery | undefined = cursor()): Promise<void> {
    const timeline = query && (await this.server.request(TIMELINE, query));
    if (timeline) {
      this.shown = { timeline, page: timelinePage(timeline) };
      this.timeline.show(this.shown.page);
    } else {
      notify("information", "There is no finding here to show a timeline of.");
    }
  }

  async showRule(name?: string): Promise<void> {
    const rule = name ?? (await this.pickRule());
    if (rule === undefined) {
      return;
    }
    const page = await this.server.request(RULE_PAGE, { rule });
    if (!page) {
      throw new UserError(`There is no rule named ${rule}.`);
    }
    this.manual.show(markdownPage(rule, page.markdown));
  }

  /** Explains the selection if that is an error of torch's, else the clipboard. */
  async explainError(): Promise<void> {
    const editor = vscode.window.activeTextEditor;
    const selection = editor?.document.getText(editor.selection) ?? "";
    const page =
      (await this.explain(selection)) ??
      (await this.explain(await vscode.env.clipboard.readText()));
    if (page) {
      this.manual.show(markdownPage("Error explained", page.markdown));
    } else {
      notify(
        "information",
        "Neither the selection nor the clipboard holds an autograd error. " +
          "Copy torch's message, best with its traceback, and try again.",
      );
    }
  }

  dispose(): void {
    this.subscription.dispose();
    this.timeline.dispose();
    this.manual.dispose();
  }

  private async refreshTimeline(): Promise<void> {
    const { shown } = this;
    if (!shown?.timeline.id || !this.timeline.isOpen) {
      return;
    }
    const timeline = await this.findAgain(shown.timeline);
    if (shown !== this.shown) {
      return;
    }
    if (timeline) {
      this.shown = { timeline, page: timelinePage(timeline) };
    }
    this.timeline.update(
      timeline ? this.shown.page : { ...shown.page, body: GONE + shown.page.body },
    );
  }

  /** After an undo, or in a new server, the same finding has another id. */
  private async findAgain({ id, rule, message, location }: Timeline): Promise<Timeline | null> {
    const same = await this.server.request(TIMELINE, { id });
    if (same) {
      return same;
    }
    const { uri, range } = location;
    const near = await this.server.request(TIMELINE, { uri, position: range.start });
    const words = (text: string) => text.replace(/\d+/g, "");
    return near?.rule === rule && words(near.message) === words(message) ? near : null;
  }

  private async explain(text: string) {
    return text.trim() === "" ? null : this.server.request(EXPLAIN, { text });
  }

  private async pickRule(): Promise<string | undefined> {
    const rules = await this.server.request(RULES, {});
    const items = rules.map(({ name, summary }) => ({ label: name, detail: summary }));
    const options = { title: "gradguard rules", matchOnDetail: true };
    return (await vscode.window.showQuickPick(items, options))?.label;
  }
}
