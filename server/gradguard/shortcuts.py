"""The quick run of a file, which takes shortcuts that may show a hazard where there is none.

Most code is healthy, and needs no more. If a hazard shows after a shortcut, the file is analysed
again with none, so every finding comes from an exact run.
"""


class Shortcuts:
    def __init__(self) -> None:
        self.are_allowed = False
        self.were_taken = False

    def take(self) -> bool:
        """Whether one may be taken here."""
        self.were_taken |= self.are_allowed
        return self.are_allowed


class NeedsExactRun(Exception):
    pass
