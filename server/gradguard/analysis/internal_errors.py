"""An error of ours costs one root or one file, and is reported with its traceback."""

from __future__ import annotations

from gradguard.findings import Skipped


def skipped_for(error: Exception, path: str, root: str = "") -> Skipped:
    """With `root`, only that part of the file is lost."""
    import traceback

    where = f" in {root}" if root else ""
    return Skipped(
        path,
        f"internal error{where}: {type(error).__name__}: {error}",
        partial=bool(root),
        crashed=True,
        traceback="".join(traceback.format_exception(error)),
    )
