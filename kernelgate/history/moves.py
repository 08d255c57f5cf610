"""The cases that moved most in the week before a card's latest run, by the gate's rules."""

import math
from bisect import bisect_right
from datetime import timedelta
from typing import NamedTuple

from kernelgate.gate.accept import as_baseline
from kernelgate.gate.costs import costs_of
from kernelgate.gate.drift import find_drift
from kernelgate.gate.judgement import CaseVerdict, Status, Verdict
from kernelgate.gate.units import describe_step
from kernelgate.gate.verdicts import judge
from kernelgate.history.card_history import CardHistory
from kernelgate.history.standing import Standing
from kernelgate.records.history import commit_order
from kernelgate.records.schema import CaseResult
from kernelgate.records.stored_run import StoredRun

_WEEK = timedelta(days=7)
_MOST_MOVES = 5
_MOST_TRIES = 30  # earlier runs of a case, to find one that is comparable


class WeeksMove(NamedTuple):
    case_id: str
    verdict: Verdict  # with the earlier run as the baseline
    factor: float
    text: str
    since: StoredRun


def largest_moves(card: CardHistory, standing: Standing) -> list[WeeksMove]:
    """Each case against its last run of a week ago or, if that will not do, its first since."""
    cutoff = commit_order(standing.latest.head)[0] - _WEEK
    line = card.line_of(standing.latest)
    start = bisect_right(line, cutoff, key=lambda run: commit_order(run.head)[0])
    week = line[max(start - 1, 0) :]
    moves = []
    for case in standing.cases:
        source = standing.sources[case.id]
        if case.result is None or case.result.outcome != "ok":
            continue
        earlier = [x for x in week if case.id in x.cases and card.places[x] < card.places[source]]
        for run in earlier[:_MOST_TRIES]:
            then = run.with_cases([case.id])
            (judged,) = judge(source.with_cases([case.id]), as_baseline(then), card.settings).cases
            if judged.status is not Status.UNJUDGED:
                if judged.verdict is not Verdict.PASS:
                    step = _step(card, judged, then.cases[0])
                    moves.append(WeeksMove(case.id, judged.verdict, *step, run))
                break
    return sorted(moves, key=lambda move: -abs(math.log(move.factor)))[:_MOST_MOVES]


def _step(card: CardHistory, case: CaseVerdict, before: CaseResult) -> tuple[float, str]:
    """Of the figure that gave the verdict."""
    now = case.result
    assert now
    if case.verdict is Verdict.DRIFT:
        threshold = card.settings.for_case(case.id, "error_threshold")
        return max(
            (drift.factor, f"{name}: {drift}")
            for name, output in now.outputs.items()
            if (drift := find_drift(output, before.outputs[name], threshold))
        )
    for cost in costs_of(now, before, card.settings):
        if cost.metric.worse is case.verdict:
            return 1 + cost.change, cost.step
    assert now.time
    assert before.time
    old, new = before.time.median_us, now.time.median_us
    return new / old, f"{describe_step(old, new)} ({new / old - 1:+.1%})"
