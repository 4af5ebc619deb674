import type * as vscode from "vscode";
import { cursor } from "../editors";
import { UserError } from "../errors";
import { MAP, type MapQuery } from "../server/protocol";
import type { Server } from "../server/server";
import { mapPage } from "./mapPage";
import type { Page } from "./page";
import { Panel } from "./panel";

interface Subject {
  query: MapQuery;
  /** Of a run. */
  program?: string;
}

/** The panel with the gradient map. While it is open, it asks the server again after each edit. */
export class MapView implements vscode.Disposable {
  private readonly panel: Panel;
  private readonly subscription: vscode.Disposable;
  private subject: Subject | undefined;
  private lastRun: string | undefined;
  private isLoading = false;
  private isStale = false;

  constructor(
    private readonly server: Server,
    media: vscode.Uri,
  ) {
    this.panel = new Panel("gradguard.map", media);
    this.subscription = server.onDidChangeStatus(({ state }) => {
      if (state !== "busy") {
        void this.refresh();
      }
    });
  }

  /** With no query, of the file in front. */
  async show(query: MapQuery | undefined = cursor()): Promise<void> {
    if (!query) {
      throw new UserError("Open a Python file or a notebook to see its gradient map.");
    }
    await this.open({ query });
  }

  /** A run's later maps only update its page: the user may have closed it, or moved on. */
  async showRun(query: MapQuery & { run: string }, program: string): Promise<void> {
    if (query.run !== this.lastRun) {
      this.lastRun = query.run;
      await this.open({ query, program });
    } else if (this.subject?.program !== undefined) {
      this.subject.query = query;
      await this.refresh();
    }
  }

  dispose(): void {
    this.subscription.dispose();
    this.panel.dispose();
  }

  private async open(subject: Subject): Promise<void> {
    [this.subject, this.isStale] = [subject, false];
    const page = await this.pageOf(subject);
    if (subject === this.subject) {
      this.panel.show(page);
      await this.catchUp();
    }
  }

  private async refresh(): Promise<void> {
    this.isStale = true;
    await this.catchUp();
  }

  /** One request at a time, however fast the edits come. */
  private async catchUp(): Promise<void> {
    while (this.isStale && !this.isLoading && this.subject && this.panel.isOpen) {
      const { subject } = this;
      [this.isStale, this.isLoading] = [false, true];
      const page = await this.pageOf(subject).catch(() => undefined); // a dead server has said so
      this.isLoading = false;
      if (page && subject === this.subject) {
        this.panel.update(page);
      }
    }
  }

  private async pageOf(subject: Subject): Promise<Page> {
    const answer = await this.server.request(MAP, subject.query);
    subject.query = answer.uri ? { uri: answer.uri } : subject.query;
    return mapPage(answer, subject.program);
  }
}
