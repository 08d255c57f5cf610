"""The names of the timing methods. docs/measuring.md describes each.

Times taken by different methods are never compared. Raise a method's number with any change to it,
or to the copy floor, that can move a time.
"""

from typing import Protocol

from kernelgate.records.schema import COPY, CaseResult

REPLAYED = "cuda-graph-rotating-sets/2"  # the one that a run on a GPU names as its own
PACED = "cuda-graph-paced/1"
TRACED = "trace-flushed-l2/1"
INTERPRETED = "interpreter-host-clock/1"
UNTIMED = "not timed"  # a plain test's, without a GPU or if its launches cannot be repeated

ON_A_GPU = REPLAYED, PACED, TRACED
_BRIEF = ", briefly"
_MARKS = {PACED: "paced", TRACED: "traced"}
# A bf16 matmul of 2048 takes 25 µs, and 2.4 times a copy, and already runs into the power cap.
_LEAST_PACED_US, _LEAST_PACED_TIME_OVER_COPY = 12.0, 1.75
# So does latent attention at 53% of a matmul's speed, in only 1.6 times a copy. At 25% it does not.
_LEAST_PACED_SHARE_OF_MATMUL = 1 / 3


class _HasMethod(Protocol):
    @property
    def method(self) -> str: ...


def method_of(result: CaseResult, where: _HasMethod) -> str:
    """A result names its method only if that is not its run's, or its baseline's."""
    return result.method or where.method


def is_compute_bound(result: CaseResult) -> bool:
    own, copy, matmul_rate = result.time, result.peers.get(COPY), result.matmul_tflop_per_s
    if own is None or copy is None:
        return False
    matmul_us = result.flops / matmul_rate / 1e6 if matmul_rate else 0
    return own.median_us > _LEAST_PACED_US and (
        own.median_us > _LEAST_PACED_TIME_OVER_COPY * copy.median_us
        or matmul_us > _LEAST_PACED_SHARE_OF_MATMUL * own.median_us
    )


def briefly(method: str) -> str:
    return method + _BRIEF


def in_full(method: str) -> str:
    return method.removesuffix(_BRIEF)


def is_brief(method: str) -> bool:
    return method.endswith(_BRIEF)


def marks_of(method: str) -> list[str]:
    """The words to show beside a time. The usual method has none."""
    marks = [_MARKS.get(in_full(method)), is_brief(method) and "brief"]
    return [mark for mark in marks if mark]
