"""Whether a fix that another root called safe also keeps what this root computes."""

from __future__ import annotations

from gradguard.analysis.fix_evidence import copies, overwrites
from gradguard.analysis.fix_evidence.evaluation_index import EvaluationIndex, piece
from gradguard.findings import FixPlan


def holds(index: EvaluationIndex, plan: FixPlan) -> bool:
    """For a plan whose kind is in `KINDS_FOR_ANY_ROOT`."""
    spans = {span for spans in plan.spans.values() for span in spans}
    if plan.options.get("method") == "detach":
        return False  # this root may differentiate the value
    if plan.kind == "method":
        lines = {span.line for span in spans}
        uses = (each[0] for each in index.by_node.values())
        near = (use for use in uses if use.site.source.locate(use.node.lineno)[1] in lines)
        return all(copies.can_copy(index, use) for use in near if piece(use.site).span in spans)
    writes = {
        site.node: write
        for write, *_ in index.writes
        for site in (write.site, *([write.origin.site] if write.origin else ()))
        if site.is_placed and piece(site).span in spans
    }
    if not writes:  # the line may have written a list or an array here
        return plan.kind == "inplace-flag" or not _has_run(index, plan)
    for write in writes.values():
        facts = overwrites.describe_overwrite(index, write)
        keeps_type = facts.keeps_layout and (facts.keeps_dtype or "cast" in plan.options)
        if not facts.is_private or (plan.kind == "out-of-place" and not keeps_type):
            return False
    return True


def _has_run(index: EvaluationIndex, plan: FixPlan) -> bool:
    (span,) = plan.spans["write"]
    sites = (each[0].site for each in index.by_node.values())
    return any(
        site.source.path == span.file
        and site.source.locate(getattr(site.node, "lineno", 0)) == (span.cell, span.line)
        for site in sites
    )
