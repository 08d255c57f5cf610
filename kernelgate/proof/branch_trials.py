"""Trials of `check`'s sampling, between processes with and without a planted slowdown."""

import functools
import itertools
import statistics
from collections.abc import Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from kernelgate.errors import CannotJudge
from kernelgate.gate.intervals import sampled_speed
from kernelgate.gate.judgement import Speed, Status, Verdict, status_of
from kernelgate.progress import in_progress
from kernelgate.proof.planting import (
    LEAST_CAUGHT_SHARE,
    SHORT_CASE_US,
    Finding,
    Planter,
)
from kernelgate.records.messages import Measurement
from kernelgate.records.schema import CaseResult
from kernelgate.runner.paired.sampling import Sampler
from kernelgate.runner.worker.process import Worker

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
    with planter.worker("none") as worker:
        listed = {entry.id for entry in planter.entries(worker)}
    if not (cases := [x for x in planter.baseline.cases if x.id in listed & times.keys()]):
        return []
    extra_us = {case_id: _SLOWDOWN * time for case_id, time in times.items()}
    with ExitStack() as stack:
        sound = [stack.enter_context(planter.worker("none")) for _ in range(_SOUND_WORKERS)]
        slowed = stack.enter_context(planter.worker("slowdown", extra_us=extra_us))
        with_fault = [
            (pair, case) for case, pair in zip(cases, itertools.cycle((x, slowed) for x in sound))
        ]
        in_turn, pairs = itertools.cycle(cases), list(itertools.combinations(sound, 2))[:_CHECKS]
        without = [
            (x, case) for x in pairs for case in itertools.islice(in_turn, _CASES_IN_A_CHECK)
        ]
        planted, harmless = _judge(planter, with_fault), _judge(planter, without)
    caught = sum(speed.verdict is Verdict.SLOWER for _, speed in planted)
    size = statistics.median(speed.change for _, speed in planted)
    alarms = sum(status_of(speed.verdict) is not Status.PASSED for _, speed in harmless)
    return [
        Finding(
            f"`check` catches {LEAST_CAUGHT_SHARE:.0%} of {_SLOWDOWN:.0%} slowdowns",
            f"{caught} of {len(planted)}; their median size was {size:.2%}",
            caught >= LEAST_CAUGHT_SHARE * len(planted),
            {"trials": [(name, speed.interval) for name, speed in planted]},
        ),
        Finding(
            "`check` gives no false alarm",
            f"{alarms} in {_CHECKS} checks, {len(harmless)} verdicts",
            not alarms,
            {"trials": [(name, speed.interval) for name, speed in harmless]},
        ),
    ]


def _judge(
    planter: Planter, trials: Sequence[tuple[Sequence[Worker], CaseResult]]
) -> list[tuple[str, Speed]]:
    """Judge as one check would, so that all the small changes are confirmed together."""
    entries = functools.cache(planter.entries)
    sampler, cases, measured = Sampler(planter.settings), [], []
    for number, (workers, case) in enumerate(in_progress(trials, "Sampling")):
        cases.append([(one, x) for one in workers for x in entries(one) if x.id == case.id])
        # Under its number, since a case comes up several times.
        measured.append(sampler.sample(cases[-1], [Measurement(replace(case, id=str(number)))] * 2))
    if failures := [
        x.result.message
        for ends in sampler.confirm(cases, measured)
        for x in ends
        if x.result.message
    ]:
        raise CannotJudge(f"a sample failed: {failures[0]}")
    device = planter.baseline.device
    return [
        (case.id, sampled_speed(sampler.intervals[str(number)], case, device, planter.settings))
        for number, (_, case) in enumerate(trials)
    ]
