"""Tracebacks of users' code, without the frames of the harness and the frameworks."""

import traceback
from pathlib import Path

from kernelgate.ownership import is_worth_a_frame

_MOST_FRAMES = 8


def short_traceback(error: BaseException) -> str:
    whole = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = whole
    while part:
        frames = [frame for frame in part.stack if is_worth_a_frame(Path(frame.filename))]
        part.stack = traceback.StackSummary.from_list(frames[-_MOST_FRAMES:])
        part = part.__cause__ or part.__context__
    return "".join(whole.format())
