"""Finds out what a fix may change without changing the gradients.

    by_rule                              which evidence each kind of hazard needs
    evaluation_index, write_log          what the root evaluated and wrote
    syntax_tree, lifetimes, references   where a variable is used, and who else holds its tensor
    effects, training, text_checks       what statements do, and what a backward is meant to train
    overwrites, copies                   for fixes of a write: a new tensor, or a clone
    delays, redoing                      for fixes that move or repeat statements
    carriers, detach_points              for fixes that cut a graph
    repairs                              for fixes that give a parameter to its optimizer
    other_roots                          whether a fix also suits a root that shows no hazard

Only `write_log`, `syntax_tree` and `repairs` are imported before the first hazard.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.analysis.detection import Detection
from gradguard.analysis.fix_evidence.write_log import LoggedWrite, logged
from gradguard.findings import FixPlan
from gradguard.hazards import Hazard
from gradguard.library.state import TorchState

if TYPE_CHECKING:
    from gradguard.analysis.fix_evidence.evaluation_index import EvaluationIndex


class EvidenceGatherer:
    """Keeps the logs of the current root, and indexes them once a hazard needs evidence."""

    def __init__(self, state: TorchState) -> None:
        self.state = state
        self._writes: list[LoggedWrite] = []
        self._index: EvaluationIndex | None = None
        state.tape.on_write = lambda write: self._writes.append(logged(state, write))

    def begin_root(self) -> None:
        self.state.machine.evaluations.clear()
        self._writes.clear()
        self._index = None

    def with_evidence(self, detection: Detection) -> Hazard:
        """Called when a root has ended, while the model still holds its records."""
        from gradguard.analysis.fix_evidence import by_rule

        with self.state.machine.at(detection.site):
            return detection.hazard._replace(evidence=by_rule.gather(self._indexed(), detection))

    def proves(self, plan: FixPlan) -> bool:
        """For the safe plan of a finding that this root does not show."""
        from gradguard.analysis.fix_evidence import other_roots

        return other_roots.holds(self._indexed(), plan)

    def _indexed(self) -> EvaluationIndex:
        from gradguard.analysis.fix_evidence.evaluation_index import EvaluationIndex

        if self._index is None or len(self._index.uses) != len(self.state.machine.evaluations):
            self._index = EvaluationIndex(self.state, self._writes)
        return self._index
