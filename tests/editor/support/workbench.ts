/** What a person sees and clicks, through Playwright. All selectors of VS Code's are here. */

import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as path from "node:path";
import { chromium, type Frame, type Locator, type Page } from "playwright-core";
import * as vscode from "vscode";
import { assignment } from "../assignment";
import { run, serverCaughtUp, tidyUp } from "./documents";
import { eventually, PATIENCE_MS } from "./waiting";

export let page: Page;

/** Call it at the top of a window's tests. */
export function useWorkbench(): void {
  before(async () => {
    const portFile = path.join(assignment().browserProfile, "DevToolsActivePort");
    const port = Number.parseInt(fs.readFileSync(portFile, "utf8"));
    const browser = await chromium.connectOverCDP(`http://127.0.0.1:${port}`);
    page = browser.contexts()[0]?.pages()[0] ?? assert.fail("the browser has no page");
    page.setDefaultTimeout(PATIENCE_MS);
    await tidyUp();
  });

  afterEach(async function () {
    if (this.currentTest?.state === "failed") {
      await screenshot(`failed ${this.currentTest.title}`.replace(/\W+/g, "-"));
    }
    await page.keyboard.press("Escape");
    await tidyUp();
    await serverCaughtUp();
  });
}

export async function screenshot(name: string): Promise<void> {
  const file = path.join(assignment().screenshots, `${name}.png`);
  await page.screenshot({ path: file, animations: "disabled" });
}

export const statusBar = () => page.locator('.statusbar-item[id="gradguard.gradguard.status"]');
export const hover = () => page.locator(".monaco-hover:visible");
export const exceptionBox = () => page.locator(".exception-widget");
export const variables = () => page.locator(".debug-variables");
export const squiggle = () => page.locator(".squiggly-error, .squiggly-warning").first();
export const notice = () => page.locator(".squiggly-info").first();
export const lens = (text: string) => page.locator(".codelens-decoration").getByText(text).first();
/** Text that has a colour of its own. */
export const token = (text: string) => page.locator(".view-line").getByText(text, { exact: true });
export const titleButton = (label: RegExp) => page.locator(".editor-actions").getByLabel(label);
export const actionNamed = (title: RegExp) =>
  page.locator(".action-widget .monaco-list-row", { hasText: title }).first();
export const walkthrough = () => page.locator(".gettingStartedContainer");
export const quickInput = () => page.locator(".quick-input-box input:visible");
export const quickPickItem = (label: string) =>
  page.locator(".quick-input-list .monaco-list-row", { hasText: label }).first();

/**
 * VS Code draws its lists, toolbars and hovers anew whenever it likes, and a real click is lost if
 * that happens while the button is down. This one takes no time.
 */
export async function clickAtOnce(target: Locator): Promise<void> {
  await target.filter({ visible: true }).dispatchEvent("click");
}

/** Rests the mouse on the first squiggle until gradguard's part of the hover is there. */
export async function hoverOnSquiggle(): Promise<void> {
  await lens("gradguard").waitFor({ state: "attached" }); // it moves the lines below it
  await eventually(async () => {
    const box = (await squiggle().boundingBox()) ?? assert.fail("no squiggle is shown");
    await page.mouse.move(0, 0);
    await page.mouse.move(box.x + box.width / 2, box.y + box.height / 2, { steps: 2 });
    await hover().getByText("About this rule").waitFor({ timeout: 3000 });
  });
}

export function pixelsHiddenInHover(): Promise<number> {
  const content = hover().locator(".monaco-hover-content");
  return content.evaluate((it) => it.scrollHeight - it.clientHeight);
}

/** Only those that the palette offers here. */
export async function fromPalette(title: string): Promise<void> {
  await run("workbench.action.quickOpen", `>gradguard: ${title}`);
  await clickAtOnce(quickPickItem(`gradguard: ${title}`));
}

export async function notifications(): Promise<string[]> {
  await run("notifications.showList");
  return page.locator(".notifications-center .notification-list-item").allTextContents();
}

/** Toasts go away by themselves and only three are shown, so this looks in the centre. */
export function notification(text: RegExp): Promise<Locator> {
  const item = page.locator(".notifications-center .notification-list-item", { hasText: text });
  return eventually(async () => {
    await run("notifications.showList");
    await item.first().waitFor({ timeout: 500 });
    return item.first();
  });
}

export async function answer(text: RegExp, button: string): Promise<void> {
  await clickAtOnce((await notification(text)).getByRole("button", { name: button }));
}

/** Waits until the status bar's tooltip says this. */
export function status(text: string): Promise<void> {
  return eventually(async () => {
    const label = (await statusBar().getAttribute("aria-label")) ?? "";
    assert.ok(label.includes(text), `the status bar says: ${label}`);
  });
}

/** The content of the webview that shows this text. */
export function view(text: RegExp): Promise<Frame> {
  return eventually(async () => {
    for (const frame of page.frames().slice(1)) {
      if (await frame.locator("main", { hasText: text }).isVisible()) {
        return frame;
      }
    }
    assert.fail(`no view shows ${text.source}`);
  });
}

/** Waits until the output channel that is shown holds this text, and gives its document. */
export function output(text: RegExp): Promise<vscode.TextDocument> {
  return eventually(() => {
    const shown = vscode.window.visibleTextEditors.map((editor) => editor.document);
    const document = shown.find(({ uri }) => uri.scheme === "output") ?? assert.fail("no output");
    assert.match(document.getText(), text);
    return document;
  });
}

/** Waits until the cursor is on a line with this code. */
export function cursorOn(code: string): Promise<void> {
  return eventually(() => {
    const { document, selection } = vscode.window.activeTextEditor ?? assert.fail("no editor");
    assert.equal(document.lineAt(selection.start.line).text.trim(), code);
  });
}

export async function trustWorkspace(): Promise<void> {
  await run("workbench.trust.manage");
  await clickAtOnce(
    page.locator(".workspace-trust-editor").getByRole("button", { name: /^Trust/ }),
  );
  await eventually(() => assert.ok(vscode.workspace.isTrusted));
}
