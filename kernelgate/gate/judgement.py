"""What judging gives: a verdict on each case, and a status for the whole."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum

from kernelgate.gate.reasons import Reason, Remark
from kernelgate.privacy import publishable
from kernelgate.records.schema import CaseResult, Interval, Run
from kernelgate.records.toolchains import Toolchain


class Verdict(StrEnum):
    PASS = "pass"
    FASTER = "faster"
    SLOWER = "slower"
    MORE_MEMORY = "more memory"
    MORE_HOST_COST = "more host cost"
    DRIFT = "precision drift"
    WRONG = "wrong"
    CRASHED = "crashed"
    MISDECLARED = "misdeclared"
    MISSING = "missing"
    NEW = "new"
    NOT_COMPARABLE = "not comparable"


class Status(Enum):
    PASSED = "passed"
    FAILED = "failed"
    UNJUDGED = "could not judge"


WORST_FIRST = [Status.FAILED, Status.UNJUDGED, Status.PASSED]


def status_of(verdict: Verdict) -> Status:
    if verdict in (Verdict.PASS, Verdict.FASTER):
        return Status.PASSED
    unjudged = Verdict.NEW, Verdict.NOT_COMPARABLE, Verdict.MISDECLARED
    return Status.UNJUDGED if verdict in unjudged else Status.FAILED


def worst(statuses: Iterable[Status]) -> Status:
    """Nothing to judge is no pass."""
    present = set(statuses)
    return next((status for status in WORST_FIRST if status in present), Status.UNJUDGED)


@dataclass(frozen=True)
class Speed:
    """The verdict on a case's time alone."""

    verdict: Verdict
    reasons: tuple[Reason, ...]
    change: float  # +0.03 is 3% slower than the baseline
    threshold: float
    interval: Interval | None = None  # if two commits were sampled
    is_widened: bool = False  # noise has loosened the threshold


@dataclass(frozen=True)
class CaseVerdict:
    id: str
    verdict: Verdict
    reasons: tuple[Remark, ...] = ()
    result: CaseResult | None = None
    speed: Speed | None = None
    changed: tuple[Reason, ...] = ()  # what else differs from the baseline
    costs_grown: tuple[Verdict, ...] = ()
    factor: float = math.inf  # by which its figure that moved most has moved; infinite for a fault
    has_caveat: bool = False  # its reasons matter even with a pass, as a changed tolerance does
    is_shared: bool = False  # by both commits that were compared, so neither is the cause
    is_only_upgraded: bool = False  # a package or the toolchain changed, and not its own source

    @property
    def status(self) -> Status:
        return status_of(self.verdict)

    @property
    def needs_attention(self) -> bool:
        is_fine = self.status is Status.PASSED or self.verdict is Verdict.NEW
        return self.has_caveat or not is_fine


def severity(case: CaseVerdict) -> tuple[int, float]:
    """Give a key that sorts the worst first. Cases that simply pass are all alike."""
    if case.verdict is Verdict.PASS:
        return len(WORST_FIRST), 0
    return WORST_FIRST.index(case.status), -case.factor


@dataclass(frozen=True)
class Step:
    """A part of a night that is no case: the build, the tests, or measuring as a whole."""

    name: str
    status: Status
    details: tuple[Remark, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "details", _publishable(self.details))


@dataclass(frozen=True)
class Judgement:
    run: Run
    cases: list[CaseVerdict]
    notes: tuple[Remark, ...] = ()
    steps: tuple[Step, ...] = ()
    borrowed_from: Toolchain | None = None  # the baseline's, if that is not the run's

    def __post_init__(self) -> None:
        object.__setattr__(self, "notes", _publishable(self.notes))

    @property
    def verdicts(self) -> set[Verdict]:
        return {case.verdict for case in self.cases}

    @property
    def status(self) -> Status:
        of_cases = worst(case.status for case in self.cases)
        return worst([of_cases, *(step.status for step in self.steps)])

    @property
    def lacks_only_a_baseline(self) -> bool:
        others = {step.status for step in self.steps} - {Status.PASSED}
        return not others and self.verdicts - {Verdict.PASS, Verdict.FASTER} == {Verdict.NEW}


def _publishable(remarks: Iterable[Remark]) -> tuple[Remark, ...]:
    return tuple(publishable(one) if isinstance(one, str) else one for one in remarks)
