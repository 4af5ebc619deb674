/** What a view shows. Building one needs no VS Code. */

import type { Location } from "vscode-languageclient";

/** The client's commands that the server's Markdown may link to. */
export const LINKED_COMMANDS = [
  "gradguard.confirmWithRun",
  "gradguard.showMap",
  "gradguard.showPlace",
  "gradguard.showRule",
  "gradguard.showTimeline",
];

/** Where a click leads. The page itself holds only an index into a list of these. */
export type Target = { location: Location } | { command: string; args: unknown[] };

export interface Page {
  title: string;
  body: string;
  targets: Target[];
}

export interface Resources {
  /** The origin from which the webview loads the extension's files. */
  origin: string;
  style: string;
  script: string;
  nonce: string;
}

/** The script comes first, so that no link is shown before it works. */
export function documentOf(page: Page, { origin, style, script, nonce }: Resources): string {
  const policy =
    `default-src 'none'; style-src ${origin}; script-src 'nonce-${nonce}'; ` +
    "base-uri 'none'; form-action 'none'";
  return `<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${escapeHtml(page.title)}</title>
<link rel="stylesheet" href="${escapeHtml(style)}">
<script nonce="${nonce}" src="${escapeHtml(script)}"></script>
</head>
<body>
<main>${page.body}</main>
</body>
</html>`;
}

/** Adds a target, and gives the attributes of the element that leads there. */
export function leadingTo(target: Target, targets: Target[]): string {
  return `role="link" tabindex="0" data-target="${targets.push(target) - 1}"`;
}

/** Plain text, in which the user's code stands between backticks. */
export function prose(text: string): string {
  return escapeHtml(text).replace(/`([^`]+)`/g, "<code>$1</code>");
}

export function escapeHtml(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}
