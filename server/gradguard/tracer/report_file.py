"""The JSON report of a run. Every process adds to it, so nothing is lost when one is killed."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from gradguard.reports import json_report

if TYPE_CHECKING:
    from gradguard.tracer.reporter import TracedFinding

_LOCK_SECONDS = 5.0  # a lock that lasts longer was left by a killed process

# Of several processes' ends, the later one in this list is the run's. A run that is still going
# on counts as cut off, which is what it is if it never writes again.
End = Literal["cut-off", "finished", "stopped", "failed"]


class Summary(NamedTuple):
    """What a run has checked, in all of its processes."""

    backwards: int = 0
    end: End = "cut-off"

    def joined(self, other: Summary) -> Summary:
        end = max(self.end, other.end, key=get_args(End).index)
        return Summary(self.backwards + other.backwards, end)


class ReportFile(NamedTuple):
    path: str
    folder: str  # paths in it are relative to this; the program may move elsewhere
    run: str  # tells this run's report from one that an earlier run left

    @classmethod
    def begin(cls, path: str | os.PathLike[str]) -> ReportFile:
        """Writes a report with no findings, unless another rank has. Raises OSError."""
        report = cls(os.path.realpath(path), os.getcwd(), _run_id())
        if os.path.exists(report.path) and not os.path.isfile(report.path):
            raise OSError(0, "it is not a regular file")
        if os.path.exists(report.path) and not os.access(report.path, os.W_OK):
            raise PermissionError(0, "Permission denied")
        with report._editing():
            return report

    def add(self, traced: TracedFinding) -> bool:
        """False if another process has reported the same."""
        new = with_paths(json_report.dump_finding(traced.finding), self.folder)
        with self._editing() as content:
            findings = content["findings"]
            entry = next((each for each in findings if _cause(each) == _cause(new)), new)
            if entry is new:
                findings.append(new)
            if traced.rank is not None:
                entry["ranks"] = sorted({*entry.get("ranks", ()), traced.rank})
        return entry is new

    def add_progress(self, progress: Summary) -> None:
        with self._editing() as content:
            content["summary"] = Summary(**content["summary"]).joined(progress)._asdict()

    def set_map(self, new: dict[str, Any], process: int) -> None:
        """The first process that trains speaks for all."""
        with self._editing() as content:
            old = content.get("map")
            if not old or old["process"] == process or (new["losses"] and not old["losses"]):
                content["map"] = {**with_paths(new, self.folder), "process": process}

    def gradient_map(self) -> dict[str, Any] | None:
        return (self._read() or {}).get("map")

    def totals(self) -> tuple[int, Summary] | None:
        """The number of findings, and the summary. None if the program has removed the report."""
        content = self._read()
        return (len(content["findings"]), Summary(**content["summary"])) if content else None

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[str, Any]]:
        with _locked(f"{self.path}.lock"):
            empty = {**json_report.dump([]), "run": self.run, "summary": Summary()._asdict()}
            content = self._read() or empty
            yield content
            draft = f"{self.path}.{os.getpid()}.tmp"
            try:
                with open(draft, "w", encoding="utf-8") as file:
                    file.write(json.dumps(content, indent=2) + "\n")
                os.replace(draft, self.path)
            finally:
                with contextlib.suppress(OSError):
                    os.remove(draft)

    def _read(self) -> dict[str, Any] | None:
        with contextlib.suppress(OSError, ValueError), open(self.path, encoding="utf-8") as file:
            content = json.load(file)
            if isinstance(content, dict) and content.get("run") == self.run:
                return content
        return None


def with_paths(data: Any, folder: str | None) -> Any:
    """Paths become absolute, or relative to `folder` where they lie under it."""
    if isinstance(data, list):
        return [with_paths(item, folder) for item in data]
    if not isinstance(data, dict):
        return data
    data = {key: with_paths(value, folder) for key, value in data.items()}
    if isinstance(path := data.get("file"), str) and not path.startswith("<"):
        path = os.path.abspath(path)
        prefix = os.path.join(folder, "") if folder else None
        inside = prefix and os.path.normcase(path).startswith(os.path.normcase(prefix))
        data["file"] = path[len(prefix or "") :].replace(os.sep, "/") if inside else path
    return data


def _cause(finding: dict[str, Any]) -> tuple[object, ...]:
    return tuple(finding[key] for key in ("rule", "file", "line", "column"))


def _run_id() -> str:
    """The ranks that torchrun starts have their parent and their log folder in common."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return os.urandom(8).hex()
    import hashlib

    logs = os.environ.get("TORCHELASTIC_ERROR_FILE", "").rpartition("attempt_")[0]
    shared = f"{os.environ['TORCHELASTIC_RUN_ID']} {os.getppid()} {logs}"
    return hashlib.sha256(os.fsencode(shared)).hexdigest()[:16]


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL))
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.remove(path)
