/** Renders the server's Markdown. VS Code's own preview drops links to `file:` lines. */

import highlighter from "highlight.js/lib/core";
import python from "highlight.js/lib/languages/python";
import MarkdownIt from "markdown-it";
import type { Location } from "vscode-languageclient";
import { escapeHtml, leadingTo, LINKED_COMMANDS, type Page, type Target } from "./page";

highlighter.registerLanguage("python", python);

export function markdownPage(title: string, markdown: string): Page {
  const targets: Target[] = [];
  const renderer = new MarkdownIt({
    html: false,
    highlight: (code, language) => (language === "python" ? highlightPython(code) : ""),
  }).disable("image");
  // Every link passes through `link_open`, which decides what it may do.
  renderer.validateLink = () => true;
  renderer.normalizeLink = (link) => link;
  renderer.renderer.rules.link_open = (tokens, index) => {
    const link = tokens[index]?.attrGet("href") ?? "";
    if (link.startsWith("https://")) {
      return `<a href="${escapeHtml(link)}">`;
    }
    const target = targetOf(link);
    const style = link.startsWith("command:gradguard.confirmWithRun?") ? 'class="button" ' : "";
    return target ? `<a ${style}${leadingTo(target, targets)}>` : '<a class="dead">';
  };
  // Without `html`, a comment would be shown as text.
  return { title, body: renderer.render(markdown.replace(/^<!--.*-->$/gm, "")), targets };
}

export function highlightPython(code: string): string {
  return highlighter.highlight(code, { language: "python", ignoreIllegals: true }).value;
}

function targetOf(link: string): Target | undefined {
  const [, rule] = /^([a-z-]+)\.md$/.exec(link) ?? [];
  if (rule) {
    return { command: "gradguard.showRule", args: [rule] };
  }
  const [, command, query] = /^command:([\w.]+)\?(.*)$/.exec(link) ?? [];
  if (command && query && LINKED_COMMANDS.includes(command)) {
    const args = [JSON.parse(decodeURIComponent(query)) as unknown].flat();
    return command === "gradguard.showPlace"
      ? { location: args[0] as Location }
      : { command, args };
  }
  const [, uri, line = "1", column = "1"] =
    /^((?:file|untitled|vscode-notebook-cell):.*?)(?:#L(\d+)(?:,(\d+))?)?$/.exec(link) ?? [];
  const start = { line: Number(line) - 1, character: Number(column) - 1 };
  return uri ? { location: { uri, range: { start, end: start } } } : undefined;
}
