"""`gradguard explain`."""

from __future__ import annotations

import argparse
import codecs
import os
import re
import sys

from gradguard.checking.discovery import discover
from gradguard.cli import console
from gradguard.explain import Explanation, decode
from gradguard.explain.matching import Matches, locate, match
from gradguard.findings import Span
from gradguard.reports import text
from gradguard.reports.terminal import coloured, printable
from gradguard.rules import RULES
from gradguard.rules.wording.phrases import listing
from gradguard.settings import Configuration, SettingsError, unknown
from gradguard.source.files import SourceError, SourceFile
from gradguard.source.workspace import Workspace

_KEPT_CHARACTERS = 2_000_000  # the error is at the end of a log, however long that is


def main(argv: list[str]) -> int:
    name = _parser().parse_args(argv).rule
    if name in RULES:
        page = RULES[name].page()
        console.out(_highlight(page) if console.wants_colour() else page)
        return 0
    # People paste the error in the rule's place, too.
    explanation = decode(_read_input() if name is None else name)
    if not explanation:
        console.error(_mistake(name))
        return 2
    colour = console.wants_colour()
    try:
        console.out(_with_cause(explanation, colour))
    except SettingsError as error:
        console.out(explanation.text(colour))
        console.warn(f"your files were not checked: {error}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gradguard explain",
        description="Shows a rule's page. With no rule, decodes a torch error or traceback from\n"
        "standard input, and shows its cause if that lies in the working folder.",
        epilog="rules:\n" + "\n".join(f"  {r.name}\n      {r.summary}" for r in RULES.values()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rule", nargs="?", metavar="RULE", help="one of the rules below")
    return parser


def _mistake(name: str | None) -> str:
    if name is None or " " in name:
        return (
            "found no autograd error in the input; give torch's message, its traceback or a "
            "rule's name (`gradguard explain --help` lists the rules)"
        )
    if os.path.isfile(name):
        return f"to decode the error in a file, run `gradguard explain < {name}`"
    return unknown("rule", name, RULES)


def _highlight(page: str) -> str:
    return re.sub(r"(?m)^#+ .*|\*\*.+?\*\*", lambda part: coloured(part[0], "bold"), page)


def _read_input() -> str:
    if sys.stdin is None:
        return ""
    if sys.stdin.isatty():
        keys = "Ctrl-Z and Enter" if os.name == "nt" else "Ctrl-D"
        console.note(f"Paste torch's error or traceback, then press {keys} on an empty line.")
    kept, decoder = "", None
    while chunk := sys.stdin.buffer.read(_KEPT_CHARACTERS):
        # Windows PowerShell writes a redirected log as UTF-16.
        encoding = "utf-16" if chunk.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"
        decoder = decoder or codecs.getincrementaldecoder(encoding)("replace")
        kept = (kept + decoder.decode(chunk))[-_KEPT_CHARACTERS:]
        if len(chunk) < _KEPT_CHARACTERS:  # another read would wait for a second Ctrl-D
            break
    return kept


def _with_cause(explanation: Explanation, colour: bool) -> str:
    if not explanation.frames or all(RULES[name].needs_a_run for name in explanation.rules):
        return explanation.text(colour)
    from gradguard.checking.check import check_paths  # a rule's page needs no analyser

    workspace = Workspace([os.getcwd()])
    # The error is real, so the rules that cause it count even where the settings leave them out.
    configuration = Configuration(select=explanation.rules)

    def load(path: str) -> SourceFile | None:
        try:
            return workspace.load(path)
        except SourceError:
            return None

    def line_of(span: Span, number: int) -> str | None:
        source = load(span.file)
        return source.line(number, span.cell) if source else None

    files = [entry for entry in discover(["."], configuration) if isinstance(entry, str)]
    places = locate(explanation, files, load)
    if not places:
        hint = "To see the cause, run this in the folder that holds the traceback's files."
        return f"{explanation.text(colour)}\n{hint}\n"
    paths = list(dict.fromkeys(place.file for place in places))
    report = check_paths(paths, workspace, configuration)
    for entry in report.skipped:
        part = "part of " if entry.partial else ""
        console.warn(f"skipped {part}{console.display_path(entry.file)}: {entry.reason}")
    matches = match(explanation, places, report.findings)
    heading = printable(_heading(matches, paths))
    parts = [
        (explanation.brief() if matches.exact else explanation).text(colour),
        coloured(heading, "bold") if colour else heading,
        text.render(matches.exact or matches.possible, line_of, colour),
    ]
    return "\n\n".join(part.rstrip("\n") for part in parts if part) + "\n"


def _heading(matches: Matches, paths: list[str]) -> str:
    if matches.exact:
        return "Found in your code:"
    if matches.possible:
        return (
            "No finding fails on a line of this traceback, but these raise the same kind of error:"
        )
    names = listing([console.display_path(path) for path in paths])
    return f"Reading {names} shows no cause. To find it in a real run, use `gradguard run SCRIPT`."
