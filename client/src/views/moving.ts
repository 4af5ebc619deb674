/** Keeps the places that a page leads to on their code while the user edits it. */

import type { Position, Range } from "vscode-languageclient";

export interface Change {
  range: Range;
  text: string;
}

export function moved({ start, end }: Range, change: Change): Range {
  return { start: movedPosition(start, change), end: movedPosition(end, change) };
}

function movedPosition(position: Position, { range: { start, end }, text }: Change): Position {
  if (isBefore(position, end)) {
    return isBefore(position, start) ? position : { line: start.line, character: start.character };
  }
  const lines = text.split(/\r\n|\r|\n/);
  const line = position.line - end.line + start.line + lines.length - 1;
  if (position.line > end.line) {
    return { line, character: position.character };
  }
  const newEnd = (lines.length === 1 ? start.character : 0) + (lines.at(-1)?.length ?? 0);
  return { line, character: position.character - end.character + newEnd };
}

function isBefore(one: Position, other: Position): boolean {
  return one.line < other.line || (one.line === other.line && one.character < other.character);
}
