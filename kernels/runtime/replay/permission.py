"""Whether this process uses replays. Without them calls are as right, but cost the host more."""

import functools
import os
import warnings

import triton

from .. import internals

_VARIABLE = "KERNELGATE_REPLAY"
_given_up = False


def replays_allowed() -> bool:
    if _given_up:
        return False
    if obstacle := _obstacle():
        give_up_replays(obstacle)
    return not obstacle and not triton.knobs.compilation.instrumentation_mode  # adds arguments


def give_up_replays(reason: str) -> None:
    """Turn replays off for the rest of the process, with one warning."""
    global _given_up
    was_known, _given_up = _given_up, True
    if not was_known:
        warnings.warn(
            f"kernelgate launches through Triton's own dispatch, since {reason}. Results are the "
            "same, but an eager call costs the host several times as much.",
            RuntimeWarning,
            stacklevel=2,
        )


def reconsider_replays() -> None:
    global _given_up
    _given_up = False
    _obstacle.cache_clear()


@functools.cache
def _obstacle() -> str:
    match os.environ.get(_VARIABLE, ""):
        case "0":
            return f"{_VARIABLE} is 0"
        case "1":
            return ""
        case "":
            untested = " and ".join(internals.untested_releases())
            return untested and f"its launcher is untested with {untested} ({_VARIABLE}=1 tries it)"
        case other:
            raise ValueError(f"{_VARIABLE}: expected 0 or 1, got {other!r}")
