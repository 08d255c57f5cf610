"""Two commits, or two cards, case by case."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kernelgate.gate.accept import as_baseline
from kernelgate.gate.comparability import Conditions, why_incomparable
from kernelgate.gate.figures import figures_of
from kernelgate.gate.judgement import Verdict
from kernelgate.gate.pairs import Pair
from kernelgate.gate.speed import time_flaw
from kernelgate.gate.verdicts import judge
from kernelgate.history.card_history import CardHistory
from kernelgate.records.history import commit_order
from kernelgate.records.schema import CaseResult, Run
from kernelgate.records.stored_run import Origin, StoredRun
from kernelgate.records.toolchains import Toolchain, toolchain_of
from kernelgate.report.sentences import each_in_words, words
from kernelgate.settings import Settings


@dataclass(frozen=True)
class Side:
    """A card at a commit. Of several runs there, the last that has a case stands for it."""

    card: CardHistory
    runs: list[StoredRun]

    @property
    def last(self) -> StoredRun:
        return self.runs[-1]

    @property
    def sources(self) -> dict[str, StoredRun]:
        return {case_id: run for run in self.runs for case_id in run.cases}


class ErrorChange(NamedTuple):
    """One output's relative L2 error on both sides."""

    output: str = ""
    a: float | None = None
    b: float | None = None

    @property
    def change(self) -> float | None:
        return _change(self.a, self.b)

    @property
    def size(self) -> float:
        return _size(self.a, self.b) if self.output else -1


@dataclass(frozen=True)
class Difference:
    case_id: str
    a_us: float | None = None
    b_us: float | None = None
    verdict: str = ""  # the gate's, with A as the baseline. Two kinds of card get none
    time_change: float | None = None
    error: ErrorChange = field(default_factory=ErrorChange)
    changed: tuple[str, ...] = ()
    note: str = ""
    is_fault: bool = False  # one that neither of these changes measures

    @property
    def size(self) -> float:
        of_time = -1 if self.time_change is None else _size(self.a_us, self.b_us)
        return math.inf if self.is_fault else max(of_time, self.error.size)


def sides_of(card: CardHistory, toolchain: Toolchain, *, strictly: bool) -> dict[str, Side]:
    """List the toolchain's sides in commit order and, unless `strictly`, those before its upgrade.

    Local, committed and dirty runs never share a side.
    """
    groups, track = defaultdict(list), set() if strictly else set(card.tracks.get(toolchain, ()))
    for run in card.runs:
        if run in track or toolchain_of(run.head) == toolchain:
            local = "-local" if run.origin is Origin.LOCAL else ""
            key = run.head.id if run.origin is Origin.DIRTY else run.commit_key + local
            groups[key].append(run)
    return {key: Side(card, runs) for key, runs in groups.items()}


def with_other_toolchains(card: CardHistory, sides: Mapping[str, Side]) -> dict[str, Side]:
    """Add the commits that only another toolchain has measured, which a link may name."""
    others = (sides_of(card, one, strictly=True) for one in card.toolchains)
    every = {key: side for own in (*others, sides) for key, side in own.items()}
    return dict(sorted(every.items(), key=lambda pair: card.places[pair[1].runs[0]]))


def newest(sides: Mapping[str, Side]) -> str:
    """Give the key of the last committed side, or else of the last one."""
    committed = [key for key, side in sides.items() if side.last.is_committed]
    return (committed or list(sides) or [""])[-1]


def keys_side_by_side(of_a: Mapping[str, Side], of_b: Mapping[str, Side]) -> tuple[str, str]:
    """Choose the newest commit that both have measured, or else the newest of each."""
    shared = newest({key: side for key, side in of_b.items() if key in of_a})
    return (shared, shared) if shared else (newest(of_a), newest(of_b))


def differences(a: Side, b: Side) -> list[Difference]:
    """The largest first."""
    of_a, of_b = a.sources, b.sources
    lost, added = _lacking(b, a), _lacking(a, b)
    found = []
    for case_id in of_b | of_a:
        if case_id in of_a and case_id in of_b:
            found.append(_difference(case_id, of_a[case_id], of_b[case_id], b.card.settings))
        elif run := of_a.get(case_id):
            only = Difference(case_id, a_us=_time_us(run, case_id), note="only in A")
            is_lost = case_id in lost
            found.append(replace(only, verdict=Verdict.MISSING, is_fault=True) if is_lost else only)
        else:
            time_us = _time_us(of_b[case_id], case_id)
            verdict = Verdict.NEW if case_id in added else ""
            found.append(Difference(case_id, b_us=time_us, verdict=verdict, note="only in B"))
    return sorted(found, key=lambda one: (one.verdict != Verdict.MISSING, -one.size))


def is_newer(a: Side, b: Side) -> bool:
    """Compare the sides' commits. Two runs of one state of the code are equally old."""
    return commit_order(a.last.head)[:3] > commit_order(b.last.head)[:3]


def runs_between(a: Side, b: Side) -> Sequence[StoredRun]:
    """List B's card's committed runs after the older side, up to the newer one's last."""
    places = {run.commit_key: place for place, run in enumerate(b.card.runs)}
    if a.last.commit_key not in places:
        return []
    start, end = sorted(places[side.last.commit_key] for side in (a, b))
    return [run for run in b.card.runs[start + 1 : end + 1] if run.is_committed]


def _lacking(side: Side, other: Side) -> set[str]:
    """The other's cases that this side was asked for and does not have, as the gate sees it."""
    if side.card.device != other.card.device or other.sources.keys() <= side.sources.keys():
        return set()
    return {
        case.id
        for theirs in set(other.sources.values())
        for ours in side.runs
        for case in judge(ours.whole(), as_baseline(theirs.whole())).cases
        if case.verdict is Verdict.MISSING
    }


def _difference(case_id: str, a: StoredRun, b: StoredRun, settings: Settings) -> Difference:
    before, now = a.case(case_id), b.case(case_id)
    verdict, note = "", ""
    if a.head.device == b.head.device:
        baseline = as_baseline(a.with_cases([case_id]))
        (judged,) = judge(b.with_cases([case_id]), baseline, settings).cases
        verdict, note = judged.verdict, words(*judged.reasons)
    obstacle = _fault(before, now) or _mismatch(Conditions.of_error, a, before, b, now)
    untimed = obstacle or _time_obstacle(a, before, b, now)
    a_us, b_us = _time_us(a, case_id), _time_us(b, case_id)
    error = ErrorChange() if obstacle else _largest_error_change(before, now)
    # The gate also looks at the mean and the largest error.
    is_unexplained = (error.change or 0) <= settings.for_case(case_id, "error_threshold")
    return Difference(
        case_id,
        a_us,
        b_us,
        verdict,
        None if untimed else _change(a_us, b_us),
        error,
        tuple(each_in_words(Pair(now, before, b.head, a.head).changes())),
        obstacle or note or untimed,
        is_fault=now.outcome != "ok" or (verdict is Verdict.DRIFT and is_unexplained),
    )


def _time_us(run: StoredRun, case_id: str) -> float | None:
    return figures_of(run.case(case_id), run.head.device).time_us


def _largest_error_change(before: CaseResult, now: CaseResult) -> ErrorChange:
    changes = [
        ErrorChange(name, before.outputs[name].rel_l2, output.rel_l2)
        for name, output in now.outputs.items()
    ]
    return max(changes, key=lambda one: (one.size, one.b or 0), default=ErrorChange())


def _fault(before: CaseResult, now: CaseResult) -> str:
    for name, result in (("B", now), ("A", before)):
        if result.outcome != "ok":
            return f"{result.outcome} in {name}: {result.message}"
    return ""


def _mismatch(
    conditions: Callable[[Run, CaseResult], Conditions],
    a: StoredRun,
    before: CaseResult,
    b: StoredRun,
    now: CaseResult,
) -> str:
    sides = conditions(b.head, now), conditions(a.head, before)
    return words(why_incomparable(sides[0].on_any_card(), sides[1].on_any_card(), before_name="A"))


def _time_obstacle(a: StoredRun, before: CaseResult, b: StoredRun, now: CaseResult) -> str:
    if a.head.device.is_interpreter or b.head.device.is_interpreter:
        return "the interpreter's times are not compared"
    mismatch = _mismatch(Conditions.of_time, a, before, b, now)
    return mismatch or words(time_flaw(before, a.head.device) or time_flaw(now, b.head.device))


def _change(before: float | None, now: float | None) -> float | None:
    if before is None or now is None:
        return None
    return 0.0 if now == before else now / before - 1 if before else None


def _size(before: float | None, now: float | None) -> float:
    """Twice as much and half as much are the same size."""
    return (
        0
        if now == before
        else abs(math.log(now) - math.log(before))
        if now and before
        else math.inf
    )
