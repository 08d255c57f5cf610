"""Trials of `check`'s sampling, between processes with and without a planted slowdown."""

import itertools
import statistics
from collections.abc import Sequence
from contextlib import ExitStack

from kernelgate.console import in_progress
from kernelgate.gate.intervals import sampled_speed
from kernelgate.gate.judgement import Speed, Status, Verdict, status_of
from kernelgate.proof.planting import (
    LEAST_CAUGHT_SHARE,
    SHORT_CASE_US,
    Finding,
    Planter,
)
from kernelgate.records.messages import Measurement
from kernelgate.records.schema import CaseResult
from kernelgate.runner.sampling import Sampler
from kernelgate.runner.worker import Worker

_SLOWDOWN = 0.01
_CHECKS, _CASES_IN_A_CHECK = 20, 4
_SOUND_WORKERS = 7  # the fewest that give each check another pair of processes


def branch_trials(planter: Planter) -> list[Finding]:
    """Every case is sampled, as if the branch had changed its launches."""
    times = {
        case.id: case.time.median_us
        for case in planter.baseline.cases
        if case.time and case.time.median_us >= SHORT_CASE_US
        if not case.method
    }
    cases = [case for case in planter.baseline.cases if case.id in times]
    if not cases:
        return []
    extra_us = {case_id: _SLOWDOWN * time for case_id, time in times.items()}
    with ExitStack() as stack:
        sound = [stack.enter_context(planter.worker("none")) for _ in range(_SOUND_WORKERS)]
        slowed = stack.enter_context(planter.worker("slowdown", extra_us=extra_us))
        planted = [
            (case.id, _judge(planter, (base, slowed), case))
            for case, base in zip(in_progress(cases, "slowdown"), itertools.cycle(sound))
        ]
        in_turn, pairs = itertools.cycle(cases), list(itertools.combinations(sound, 2))[:_CHECKS]
        harmless = [
            (case.id, _judge(planter, pair, case))
            for pair in in_progress(pairs, "no change")
            for case in itertools.islice(in_turn, _CASES_IN_A_CHECK)
        ]
    caught = sum(speed.verdict is Verdict.SLOWER for _, speed in planted)
    size = statistics.median(speed.change for _, speed in planted)
    alarms = sum(status_of(speed.verdict) is not Status.PASSED for _, speed in harmless)
    return [
        Finding(
            f"`check` catches {LEAST_CAUGHT_SHARE:.0%} of {_SLOWDOWN:.0%} slowdowns",
            f"{caught} of {len(planted)}; their median size was {size:.2%}",
            caught >= LEAST_CAUGHT_SHARE * len(planted),
            {"trials": planted},
        ),
        Finding(
            "`check` gives no false alarm",
            f"{alarms} in {_CHECKS} checks, {len(harmless)} verdicts",
            not alarms,
            {"trials": harmless},
        ),
    ]


def _judge(planter: Planter, workers: Sequence[Worker], case: CaseResult) -> Speed:
    sides = [(one, x) for one in workers for x in planter.entries(one) if x.id == case.id]
    sampler = Sampler(planter.settings)
    ends = sampler.sample(sides, [Measurement(case)] * 2)
    if case.id not in sampler.intervals:
        return Speed(Verdict.CRASHED, "".join(one.result.message for one in ends), 0, 0)
    return sampled_speed(
        sampler.intervals[case.id], case, planter.baseline.device, planter.settings
    )
