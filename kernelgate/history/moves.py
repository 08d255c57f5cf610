"""The cases that moved most in the week before a card's latest run, by the gate's rules."""

import math
from bisect import bisect_right
from datetime import timedelta
from typing import NamedTuple

from kernelgate.gate.accept import as_baseline
from kernelgate.gate.judgement import CaseVerdict, Status, Verdict
from kernelgate.gate.reasons import Reason, Why
from kernelgate.gate.verdicts import judge
from kernelgate.history.card_history import CardHistory
from kernelgate.history.standing import Standing
from kernelgate.records.history import commit_order
from kernelgate.records.stored_run import StoredRun

_WEEK = timedelta(days=7)
_MOST_MOVES = 5
_MOST_TRIES = 30  # earlier runs of a case, to find one that is comparable


class WeeksMove(NamedTuple):
    case_id: str
    verdict: Verdict  # with the earlier run as the baseline
    factor: float
    reason: Reason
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
                    step = _step(judged)
                    moves.append(WeeksMove(case.id, judged.verdict, *step, run))
                break
    return sorted(moves, key=lambda move: -abs(math.log(move.factor)))[:_MOST_MOVES]


def _step(case: CaseVerdict) -> tuple[float, Reason]:
    """Give the factor and the figure behind the verdict."""
    found = [one for one in case.reasons if isinstance(one, Reason)]
    if drifts := [(one.facts["drift"].factor, one) for one in found if one.why is Why.DRIFT]:
        return max(drifts, key=lambda one: one[0])
    for cost in (one.facts["cost"] for one in found if "cost" in one.facts):
        if cost.metric.worse is case.verdict:
            return 1 + cost.change, Why.COST_STEP(cost=cost)
    step = next(one.facts["step"] for one in found if one.why is Why.TIME)
    return 1 + step.change, Why.TIME_STEP(step=step)
