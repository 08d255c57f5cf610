"""Two commits, or two cards, case by case."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kernelgate.dashboard.data.card import Card
from kernelgate.dashboard.data.packed import Origin, PackedRun
from kernelgate.gate.accept import as_baseline
from kernelgate.gate.causes import Pair
from kernelgate.gate.figures import Figures, figures_of
from kernelgate.gate.judgement import Status
from kernelgate.gate.speed import time_flaw
from kernelgate.gate.verdicts import judge
from kernelgate.records.schema import CaseResult
from kernelgate.settings import Settings


@dataclass(frozen=True)
class Side:
    """A card at a commit. Of several runs there, the last that has a case stands for it."""

    card: Card
    runs: list[PackedRun]

    @property
    def last(self) -> PackedRun:
        return self.runs[-1]

    @property
    def sources(self) -> dict[str, PackedRun]:
        return {case_id: run for run in self.runs for case_id in run.cases}


@dataclass(frozen=True)
class Difference:
    case_id: str
    a: Figures
    b: Figures
    verdict: str = ""  # the gate's, with A as the baseline. Two kinds of card get none
    time_change: float | None = None
    error_change: float | None = None
    changed: tuple[str, ...] = ()
    note: str = ""
    is_fault: bool = False  # one that no change in these figures measures

    @property
    def size(self) -> float:
        """Twice as slow and twice as fast are the same size."""
        changes = [one for one in (self.time_change, self.error_change) if one is not None]
        sizes = [abs(math.log1p(one)) if one > -1 else math.inf for one in changes]
        return math.inf if self.is_fault else max(sizes, default=-1)


def sides_of(card: Card) -> dict[str, Side]:
    """In commit order. Local runs never mix with committed ones, and a dirty run stands alone."""
    groups = defaultdict(list)
    for run in card.runs:
        local = "-local" if run.origin is Origin.LOCAL else ""
        groups[run.head.id if run.origin is Origin.DIRTY else run.commit_key + local].append(run)
    return {key: Side(card, runs) for key, runs in groups.items()}


def differences(a: Side, b: Side) -> list[Difference]:
    """The largest first."""
    of_a, of_b = a.sources, b.sources
    found = []
    for case_id in of_b | of_a:
        if case_id in of_a and case_id in of_b:
            found.append(_difference(case_id, of_a[case_id], of_b[case_id], b.card.settings))
        elif run := of_a.get(case_id):
            figures = figures_of(run.case(case_id), a.card.device)
            found.append(Difference(case_id, figures, Figures(), note="only in A"))
        else:
            figures = figures_of(of_b[case_id].case(case_id), b.card.device)
            found.append(Difference(case_id, Figures(), figures, note="only in B"))
    return sorted(found, key=lambda difference: -difference.size)


def runs_between(a: Side, b: Side) -> Sequence[PackedRun]:
    """On B's card: the committed runs after the older side, up to the newer one's last."""
    places = {run.commit_key: place for place, run in enumerate(b.card.runs)}
    if a.last.commit_key not in places:
        return []
    start, end = sorted(places[side.last.commit_key] for side in (a, b))
    return [run for run in b.card.runs[start + 1 : end + 1] if run.is_committed]


def _difference(case_id: str, a: PackedRun, b: PackedRun, settings: Settings) -> Difference:
    before, now = a.case(case_id), b.case(case_id)
    old, new = figures_of(before, a.head.device), figures_of(now, b.head.device)
    verdict, note, has_failed = "", "", False
    if a.head.device == b.head.device:
        baseline = as_baseline(a.with_cases([case_id]))
        (judged,) = judge(b.with_cases([case_id]), baseline, settings).cases
        verdict, note, has_failed = judged.verdict, judged.reason, judged.status is Status.FAILED
    obstacle = _obstacle(before, now)
    untimed = obstacle or _time_obstacle(a, before, b, now)
    from_exact = old.rel_l2_error == 0 and new.rel_l2_error != 0
    return Difference(
        case_id,
        old,
        new,
        verdict,
        None if untimed else _change(old.time_us, new.time_us),
        None if obstacle else _change(old.rel_l2_error, new.rel_l2_error),
        Pair(now, before, b.head, a.head).changes(),
        obstacle or note or untimed,
        is_fault=now.outcome != "ok" or (has_failed and from_exact),
    )


def _obstacle(before: CaseResult, now: CaseResult) -> str:
    for name, result in (("B", now), ("A", before)):
        if result.outcome != "ok":
            return f"{result.outcome} in {name}: {result.message}"
    return "the inputs differ" if now.input_digest != before.input_digest else ""


def _time_obstacle(a: PackedRun, before: CaseResult, b: PackedRun, now: CaseResult) -> str:
    if a.head.device.is_interpreter or b.head.device.is_interpreter:
        return "the interpreter's times are not compared"
    if a.head.method != b.head.method:
        return f"A was timed by {a.head.method}, and B by {b.head.method}"
    return time_flaw(before, a.head.device) or time_flaw(now, b.head.device)


def _change(before: float | None, now: float | None) -> float | None:
    if before is None or now is None:
        return None
    return 0.0 if now == before else now / before - 1 if before else None
