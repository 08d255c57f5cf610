"""The errors that a command reports without a traceback."""

import re
from pathlib import Path


class CannotJudge(Exception):
    """A request could not be carried out, for the reason in the message. Commands exit with 2."""


class NothingChosen(CannotJudge):
    """No case was chosen. That is no fault at a commit from before they were written."""


class NothingToBuild(CannotJudge):
    """No case launches a Triton kernel. That is no fault if the kernels are not Triton's."""


class CannotInstall(CannotJudge):
    """A side cannot be given the packages that it needs."""


class NeedsFreshProcess(CannotJudge):
    """A worker cannot take a true time any more. The command replaces it, and asks again."""


def refuse_conflict_markers(path: Path, text: str) -> None:
    """Name git's conflict markers, if they are why a file does not parse."""
    if marker := re.search(r"^(<{7}|={7}|>{7})( |\r?$)", text, re.MULTILINE):
        line = text.count("\n", 0, marker.start()) + 1
        raise CannotJudge(
            f"{path} has git's conflict markers, from line {line}. Resolve the merge. For a "
            "baseline, keep one side's whole file, then measure and accept again."
        )
