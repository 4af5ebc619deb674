"""What the editor shows under the pointer, behind a line and above a backward.

`link(span)` gives the address of a place, such as "file:///train.py#L27,9".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradguard.findings import Finding, Span, TimelineEntry
from gradguard.gaps import BackwardStatus
from gradguard.hazards import Note, SavedValue
from gradguard.reports.backwards import reason
from gradguard.reports.brief import first_sentence
from gradguard.reports.markdown import hyperlink, markdown
from gradguard.rules import RULES
from gradguard.rules.wording.phrases import listing, place, quote
from gradguard.rules.wording.snippets import shorten

Link = Callable[[Span], str]

_MOST_CALLS = 3
_MOST_NAMES = 8
_MOST_GAPS = 5
_MOST_NAMES_IN_LENS = 3
_LONGEST_HINT = 43  # VS Code cuts off what is longer


def finding_markdown(
    finding: Finding, link: Link, *, message: bool = False, more: Sequence[str] = ()
) -> str:
    """The places in the order of time, one sentence of why, the best fix, and the `more` links.

    VS Code shows 250 pixels, some twelve lines, and the diagnostic's message takes the first of
    them. So that is left out unless asked for, and the rest is for the rule's page.
    """
    rule = RULES.get(finding.rule)  # a stored report may come from a later release
    title = f"**gradguard** {markdown(quote(finding.rule))}: {markdown(finding.message)}"
    lines = [f"**Why:** {markdown(first_sentence(finding.why))}"] if finding.why else []
    if finding.fixes:
        best = finding.fixes[0]
        lines.append(f"**{'Safe' if best.safe else 'Possible'} fix:** {markdown(best.title)}")
    elif rule:
        lines.append(f"**What to do:** {markdown(first_sentence(rule.advice))}")
    if calls := [related for related in finding.related if related.role == "call"]:
        # After another file's name, a bare "line 15" would read as a line of that file.
        calls.sort(key=lambda call: call.span.file != finding.span.file)
        links = [_link(call.span, finding.span, link) for call in calls]
        more = [*more, f"Calls on the way: {listing(links, _MOST_CALLS)}"]
    lines += [" · ".join(more)] if more else []
    blocks = [title if message else "", _story(finding, link), "  \n".join(lines)]
    return "\n\n".join(filter(None, blocks))


def note_markdown(note: Note, link: Link) -> str:
    """Empty when the note has nothing to say."""
    until = _link(note.until, note.span, link) if note.until else ""
    names = listing([markdown(quote(name)) for name in note.names], _MOST_NAMES)
    if note.kind == "saves":
        text = _saves(note, until)
    elif note.kind == "safe-write":
        text = _safe_write(note.reason, names or "this tensor", until)
    elif note.kind == "step":
        text = names and (
            f"This step overwrites the parameters of {names} in place. "
            "Any backward that needs their present values must come before it."
        )
    else:
        text = names and f"This backward adds gradients to {names}."
    return text and f"**gradguard**: {text}"


def gaps_markdown(backward: BackwardStatus, link: Link) -> str:
    is_lost = backward.status == "lost"
    verdict = "could not be followed" if is_lost else "was followed on assumptions"
    rows = [
        f"- {_link(gap.span, backward.span, link)}: {markdown(reason(gap))}."
        for gap in backward.gaps[:_MOST_GAPS]
    ]
    if more := len(backward.gaps) - len(rows):
        rows.append(f"- and {more} more")
    return "\n".join([f"**gradguard**: This backward {verdict}.\n", *rows])


def lens_title(backward: BackwardStatus) -> str:
    """Plain text, and short: the editor cuts it off at its edge."""
    gap = next(iter(backward.gaps), None)
    is_elsewhere = gap and (gap.span[:2], gap.span.cell) != (backward.span[:2], backward.span.cell)
    where = f"at {place(gap.span, backward.span)}" if gap and is_elsewhere else "here"
    if backward.status == "lost":
        return f"gradguard lost the thread {where}"
    names = listing([shorten(name) for name in backward.networks], _MOST_NAMES_IN_LENS)
    text = f"gradients to {names}" if names else "followed"
    return f"gradguard: {text}{f', on an assumption {where}' if gap else ''}"


def line_hint(notes: Sequence[Note]) -> str | None:
    """What the operations of a line save. It stands at the end, and reads as a comment."""
    values = [(note, value) for note in notes for value in _identified(note)]
    words = (shorten(v.name) if v.name else _described(v, note.operation) for note, v in values)
    names = list(dict.fromkeys(words))
    if not names:
        return None
    for count in range(len(names), 0, -1):
        rest = f" and {len(names) - count} more" if count < len(names) else ""
        if len(hint := f"# saves {', '.join(names[:count])}{rest}") <= _LONGEST_HINT:
            return hint
    return f"# saves {len(names)} tensor{'s' if len(names) > 1 else ''}"


def _story(finding: Finding, link: Link) -> str:
    iterations = {entry.iteration for entry in finding.story} - {None}
    rows = []
    for number, entry in enumerate(finding.story, 1):
        when = _when(entry, with_iteration=iterations != {1})
        rows.append(
            f"{number}. {_link(entry.span, finding.span, link)}{when}: {markdown(entry.text)}."
        )
    return "\n".join(rows)


def _when(entry: TimelineEntry, with_iteration: bool) -> str:
    text = f", iteration {entry.iteration}" if with_iteration and entry.iteration else ""
    return text if entry.version is None else f"{text}, version {entry.version}"


def _saves(note: Note, until: str) -> str:
    words = [_word_for(each) for each in note.saved_on_gpu if each.role != "internal"]
    on_gpu = f" On a GPU it also saves {listing(words, _MOST_NAMES)}." if words else ""
    return _saves_anywhere(note, until) + on_gpu


def _word_for(value: SavedValue) -> str:
    return markdown(quote(value.name) if value.name else _described(value))


def _saves_anywhere(note: Note, until: str) -> str:
    subject = markdown(quote(note.operation)) if note.operation else "This operation"
    if not note.saved:
        return f"{subject} saves nothing for backward."
    end = f"the backward at {until}" if until else "its backward"
    if not (values := _identified(note)):
        return f"{subject} saves a value until {end}."
    words = [_word_for(each) for each in values]
    names, count = listing(words, _MOST_NAMES), len(values)
    saved = f"{names} for backward{', among other values' if count < len(note.saved) else ''}"
    return (
        f"{subject} saves {saved}. Do not overwrite {'them' if count > 1 else 'it'} before {end}."
    )


def _safe_write(kind: str, name: str, until: str) -> str:
    backward = f"the backward at {until}" if until else "the backward"
    because = {
        "unsaved": f"no operation has saved {name} for backward",
        "released": f"{backward} is already done with {name}",
        "unreached": f"no later backward needs the old value of {name}",
    }.get(kind)
    return f"This in-place write is safe here: {because}." if because else ""


def _identified(note: Note) -> list[SavedValue]:
    """Leaves out an operation's internal tensors, which may be constants, copies or scratch."""
    return [each for each in note.saved if each.role != "internal"]


def _described(value: SavedValue, operation: str = "") -> str:
    if of := value.operation or operation:
        return f"an input of {of}" if value.role == "input" else f"{of}'s {value.role}"
    return f"its {value.role}"


def _link(span: Span, origin: Span, link: Link) -> str:
    return hyperlink(place(span, origin), link(span))
