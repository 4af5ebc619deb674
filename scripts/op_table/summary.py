"""Turns the observations of all samples into one row, which is sure only where they agree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gradguard.library.tensor.op_table import Op, Result, Saved

from .layouts import STRIDED, STRIDED_MATRICES, Layout
from .probe import Observation, Subject, Trial, observe


def probe_row(subjects: Sequence[Subject]) -> Op:
    return _Evidence(subjects).row()


class _Evidence:
    def __init__(self, subjects: Sequence[Subject]) -> None:
        self._subjects = subjects
        self._ordinary = [observe(subject) for subject in subjects]
        self._strided = self._observe(STRIDED)
        self._strided_matrices: list[Observation] | None = None  # few rows need them
        self._names = list(
            dict.fromkeys(p.name for seen in self._ordinary for p in seen.without_grad.places)
        )
        causes = {place.name for seen in self._ordinary for place in seen.alone}
        self._differentiable = [name for name in self._names if name in causes]

    def row(self) -> Op:
        trials = [seen.without_grad for seen in self._ordinary]
        given = {name: [trial for trial in trials if _has(trial, name)] for name in self._names}
        return Op(
            arguments=self._subjects[0].arguments,
            differentiable=tuple(self._differentiable),
            results=tuple(self._results()),
            many=self._subjects[0].many,
            saves=tuple(saved for what in self._ever_saved() for saved in self._saves(what)),
            writes=tuple(n for n in given if all(n in t.writes for t in given[n])),
            writes_silently=tuple(
                n for n in given if all(n in t.writes_silently for t in given[n])
            ),
        )

    def _observe(self, layouts: Sequence[Layout]) -> list[Observation]:
        observations = []
        for subject in self._subjects:
            for layout in layouts:
                try:
                    observations.append(observe(subject, layout, with_use=False))
                except RuntimeError as error:
                    if "contiguous" not in str(error) and "stride" not in str(error):
                        raise
        return observations

    def _results(self) -> Iterator[Result]:
        counts = {len(seen.together.results) for seen in self._ordinary}
        if len(counts) > 1:
            raise ValueError("the samples differ in their number of results: add a variant")
        for index in range(counts.pop()):
            usual = {seen.together.results[index] for seen in self._ordinary}
            kinds = usual | {seen.together.results[index] for seen in self._strided}
            if kinds == {"view"}:
                refuses = all(seen.together.refusing_writes[index] for seen in self._ordinary)
                yield Result("view", refuses_writes=refuses)
            elif kinds & {"view", "other-view"}:
                yield Result("maybe-view", view_if_contiguous=usual == {"view"})
            elif "new" in kinds:
                yield Result("new")
            else:
                yield Result("plain" if "plain" in kinds else "python")

    def _ever_saved(self) -> list[str]:
        """Arguments in their order, then results, then "internal"."""
        order = [*self._names, "result", "internal"]
        trials = [trial for seen in self._ordinary for trial in seen.alone.values()]
        whats = {what for trial in trials for what in trial.saved | trial.partly_saved}
        return sorted(whats, key=lambda what: (order.index(what.partition(":")[0]), what))

    def _saves(self, what: str) -> Iterator[Saved]:
        """One entry for each group of causes that are equally sure."""
        groups: dict[Saved, dict[str, bool]] = {}
        for cause in self._differentiable:
            saving = [
                trial
                for trial, _ in self._trials(self._ordinary, what, cause)
                if what in trial.saved or what in trial.partly_saved
            ]
            if saving:
                group = groups.setdefault(self._sureness(what, cause, saving), {})
                group[cause] = all(what in trial.used for trial in saving)
        trials = [t for seen in self._ordinary for t in (seen.together, *seen.alone.values())]
        apart = tuple(sorted({name for trial in trials for name in trial.apart.get(what, ())}))
        for saved, causes in groups.items():
            used_when = tuple(cause for cause, used in causes.items() if used)
            yield saved._replace(when=tuple(causes), used_when=used_when, apart_from=apart)

    def _sureness(self, what: str, cause: str, saving: list[Trial]) -> Saved:
        def always(observations: list[Observation]) -> bool:
            pairs = self._trials(observations, what, cause)
            return all(what in alone.saved and what in together.saved for alone, together in pairs)

        direct = all(what in trial.direct for trial in saving)
        saved = Saved(what, when=(), always=always(self._ordinary), used_when=(), direct=direct)
        if not saved.always or always(self._strided):
            return saved
        if self._strided_matrices is None:
            self._strided_matrices = self._observe(STRIDED_MATRICES)
        copies_matrices = not always(self._strided_matrices)
        return saved._replace(needs_contiguous=True, copies_matrices=copies_matrices)

    def _trials(
        self, observations: list[Observation], what: str, cause: str
    ) -> Iterator[tuple[Trial, Trial]]:
        """Each trial where `cause` alone requires grad, beside the one where everything does.

        Samples that leave `what` out, such as a call with no bias, say nothing about it.
        """
        argument = what.partition(":")[0]
        for seen in observations:
            if argument in self._names and not _has(seen.without_grad, argument):
                continue
            for place, trial in seen.alone.items():
                if place.name == cause:
                    yield trial, seen.together


def _has(trial: Trial, name: str) -> bool:
    return any(place.name == name for place in trial.places)
