"""The errors that a command reports without a traceback."""

import re
from pathlib import Path


class CannotJudge(Exception):
    """A request could not be carried out, for the reason in the message. Commands exit with 2."""


class NothingChosen(CannotJudge):
    """Which is no fault at a commit from before the chosen cases were written."""


class NothingToBuild(CannotJudge):
    """Which is no fault in a project whose kernels are not Triton's."""


class NeedsFreshProcess(CannotJudge):
    """A worker cannot take a true time any more. The command replaces it, and asks again."""


def refuse_conflict_markers(path: Path, text: str) -> None:
    """For a file that does not parse."""
    if marker := re.search(r"^(<{7}|={7}|>{7})( |\r?$)", text, re.MULTILINE):
        line = text.count("\n", 0, marker.start()) + 1
        raise CannotJudge(
            f"{path} has git's conflict markers, from line {line}. Resolve the merge. For a "
            "baseline, keep one side's whole file, then measure and accept again."
        )
