"""What a command can ask a worker to find out about a case."""

from dataclasses import dataclass
from enum import Enum, auto


class TrialStep(Enum):
    CHECK = auto()  # the results against the reference
    PROBE = auto()  # whether a call waits for the device, which only a trace can time
    TIME = auto()
    TIME_AND_CHECK = auto()  # also the timed calls' results, and that the card is not shared
    TIME_ELSEWHERE = auto()  # on other pages of memory than the last time
    COPY_FLOOR = auto()
    PACE = auto()  # time a new case again with pauses, if it proves to be bound by arithmetic
    LAUNCHES = auto()
    COSTS = auto()  # peak memory and host cost
    PROFILE = auto()  # make one call, for the profiler that the worker runs under


@dataclass(frozen=True)
class Request:
    steps: tuple[TrialStep, ...]  # in order
    is_brief: bool = False  # its times take fewer rounds
    with_peers: bool = False  # which are timed after all the cases

    @property
    def checks(self) -> bool:
        return TrialStep.CHECK in self.steps

    @property
    def times(self) -> bool:
        return self.steps != (TrialStep.CHECK,)


_CHECKED_TIME = TrialStep.PROBE, TrialStep.TIME_AND_CHECK, TrialStep.COPY_FLOOR, TrialStep.PACE
_EVERYTHING = TrialStep.CHECK, *_CHECKED_TIME, TrialStep.LAUNCHES, TrialStep.COSTS

CHECK_ALONE = Request((TrialStep.CHECK,))
TIME_ALONE = Request((TrialStep.TIME,))
WITHOUT_PEERS = Request(_EVERYTHING)
WITH_PEERS = Request(_EVERYTHING, with_peers=True)
PROFILE = Request((TrialStep.PROFILE,))
# Two commits get a glance at each case. Where their work differs, a look and samples follow.
GLANCE = Request(
    (TrialStep.PROBE, TrialStep.TIME, TrialStep.PACE, TrialStep.LAUNCHES, TrialStep.COSTS),
    is_brief=True,
)
CLOSER_LOOK = Request((*_CHECKED_TIME, TrialStep.COSTS), is_brief=True)
LONG_LOOK = Request(CLOSER_LOOK.steps)
# A retrial holds two commits against each other, so it needs no floor, and judges only time.
RETRIAL = Request((TrialStep.CHECK, TrialStep.PROBE, TrialStep.TIME_AND_CHECK, TrialStep.LAUNCHES))
SAMPLE = Request((TrialStep.TIME_ELSEWHERE,), is_brief=True)
