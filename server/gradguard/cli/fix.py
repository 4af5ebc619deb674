"""`gradguard check --fix` and `--diff`."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gradguard import fixes
from gradguard.checking.check import CheckResult
from gradguard.cli import console
from gradguard.findings import Skipped
from gradguard.source import editing, writing
from gradguard.source.files import Content, SourceError
from gradguard.source.workspace import Workspace

Contents = dict[str, Content]
_Declined = dict[tuple[int, str], str]  # reasons, by the finding's position and the plan's title

_MOST_ROUNDS = 200  # each fix ends a finding, so only a fault of ours could get this far


def apply_fixes(
    check: Callable[[Workspace], CheckResult], workspace: Workspace, *, unsafe: bool, diff: bool
) -> CheckResult:
    """Fixes in memory until nothing more can be fixed, then writes. Returns what is left."""
    first = report = check(workspace)
    sources = {}
    contents: Contents = {}
    made: list[tuple[str, frozenset[str]]] = []  # the title and the files of each fix
    declined: _Declined = {}  # in the last round
    for _ in range(_MOST_ROUNDS):
        declined.clear()
        current = workspace.fork(contents)
        # A safe fix can make another one safe, so the unsafe ones wait until none is left.
        changes = _round(report, current, made, declined, safe=True)
        if unsafe and not changes:
            changes = _round(report, current, made, declined, safe=False)
        if not changes:
            break
        for path in changes.keys() - contents.keys():
            sources[path] = current.load(path)
        contents.update(changes)
        report = check(workspace.fork(contents))

    dropped = list(_dropped(report, declined))
    failures = []
    for path, content in sorted(contents.items()):
        if diff:
            source, name = sources[path], console.display_path(path)
            encoding = source.origin.encoding if source.origin else "utf-8"
            console.out(editing.diff(source.content, content, name, encoding))
            continue
        try:
            writing.write(sources[path], content)
        except SourceError as error:
            failures.append(Skipped(path, f"not fixed: {error.reason}", crashed=True))
        workspace.invalidate(path)
    if failures:
        report = check(workspace.fork())
    unwritten = {failure.file for failure in failures}
    titles = [line for line, files in made if not files & unwritten]
    _summarise(titles, dropped, report, unsafe, diff)
    if not diff:
        for path in contents.keys() - unwritten:  # the excerpts that follow show the new text
            workspace.set_overlay(path, contents[path])
    return first if diff else report._replace(skipped=report.skipped + failures)


def _round(
    report: CheckResult,
    workspace: Workspace,
    made: list[tuple[str, frozenset[str]]],
    declined: _Declined,
    *,
    safe: bool,
) -> Contents:
    """Fixes that cannot affect each other: after an edit, the other plans for a file are stale."""
    changes: Contents = {}
    touched: set[str] = set()
    checked = set(report.files)
    for position, finding in enumerate(report.findings):
        files = set(fixes.files_of(finding))
        if files & touched:
            continue
        for plan in finding.fixes:
            edited = frozenset(span.file for spans in plan.spans.values() for span in spans)
            if plan.safe != safe or edited & touched or not edited <= checked | files:
                continue
            try:
                edits = fixes.build(finding, plan, workspace, _roots(edited, report))
            except fixes.Declined as reason:
                declined[position, plan.title] = str(reason)
                continue
            changes.update(fixes.applied(edits, workspace))
            touched |= files | edited
            place = console.display_path(finding.span.file)
            made.append((f"{place}: {plan.title}", edited))
            break
    return changes


def _roots(files: frozenset[str], report: CheckResult) -> list[str]:
    """All checked files that are one of these, or import one."""
    return [path for path, read in report.dependencies.items() if not files.isdisjoint(read)]


def _dropped(left: CheckResult, declined: _Declined) -> Iterator[str]:
    """A line for each finding that offers fixes, none of which holds."""
    for position, finding in enumerate(left.findings):
        reasons = [declined.get((position, plan.title)) for plan in finding.fixes]
        if reasons and all(reasons):
            place, title = console.display_path(finding.span.file), finding.fixes[0].title
            yield f'{place}: Dropped the fix "{title}", because {reasons[0]}'


def _summarise(
    made: list[str], dropped: list[str], left: CheckResult, unsafe: bool, diff: bool
) -> None:
    for line in (*made, *dropped):
        console.note(line)
    console.note(f"{'Would make' if diff else 'Made'} {len(made)} fix{'es' * (len(made) != 1)}.")
    waiting = sum(any(not plan.safe for plan in finding.fixes) for finding in left.findings)
    if waiting and not unsafe:
        subject = "1 finding has" if waiting == 1 else f"{waiting} findings have"
        console.note(f"{subject} a fix that changes what is computed: see --unsafe-fixes --diff.")
