"""Judging a run against a baseline. docs/gate.md gives the rules and their reasons."""

import math
from dataclasses import dataclass
from enum import Enum, StrEnum
from pathlib import PurePosixPath

from kernelgate.records.schema import COPY, Baseline, CaseResult, Precision, Run

# Fixed launch costs, which vary from card to card, weigh more in a short call.
SHORT_CASE_US = 8.0
TIME_THRESHOLD = 0.02
SHORT_TIME_THRESHOLD = 0.07
# Nothing that really moves a case's bytes does so in less than this share of a copy's time.
LEAST_SHARE_OF_COPY_TIME = 0.5

ERROR_THRESHOLD = 0.02
# Rounding n values in another order moves their mean error by about 1/√n. Allow four times that.
ERROR_SCATTER = 4.0
MAX_ERROR_FACTOR = 3.0


class Verdict(StrEnum):
    PASS = "pass"
    FASTER = "faster"
    SLOWER = "slower"
    DRIFT = "precision drift"
    WRONG = "wrong"
    CRASHED = "crashed"
    MISSING = "missing"
    NEW = "new"
    NOT_COMPARABLE = "not comparable"


FAILURES = {Verdict.SLOWER, Verdict.DRIFT, Verdict.WRONG, Verdict.CRASHED, Verdict.MISSING}


class Status(Enum):
    PASSED = "passed"
    FAILED = "failed"
    UNJUDGED = "could not judge"


@dataclass(frozen=True)
class CaseVerdict:
    id: str
    verdict: Verdict
    reason: str = ""
    result: CaseResult | None = None
    time_change: float | None = None  # +0.03 is 3% slower than the baseline


@dataclass(frozen=True)
class Judgement:
    run: Run
    cases: list[CaseVerdict]

    @property
    def verdicts(self) -> set[Verdict]:
        return {case.verdict for case in self.cases}

    @property
    def status(self) -> Status:
        if self.verdicts & FAILURES:
            return Status.FAILED
        if not self.cases or self.verdicts & {Verdict.NEW, Verdict.NOT_COMPARABLE}:
            return Status.UNJUDGED
        return Status.PASSED

    @property
    def lacks_only_a_baseline(self) -> bool:
        return self.verdicts - {Verdict.PASS, Verdict.FASTER} == {Verdict.NEW}


def judge(run: Run, baseline: Baseline | None) -> Judgement:
    accepted = {case.id: case for case in baseline.cases} if baseline else {}
    cases = [_judge_case(result, accepted.get(result.id), run, baseline) for result in run.cases]
    if baseline and baseline.device == run.device:
        cases += [
            CaseVerdict(case.id, Verdict.MISSING, "in the baseline, but not in this run")
            for case in missing_cases(run, baseline)
        ]
    return Judgement(run, cases)


def missing_cases(run: Run, baseline: Baseline) -> list[CaseResult]:
    """The baseline's cases that the run was asked for and does not have."""
    if run.selection.is_filtered:
        return []
    measured = {case.id for case in run.cases}
    # A file that was renamed is still recognised by the cases that it kept.
    known_files = {case.file for case in baseline.cases if case.id in measured}
    return [
        case
        for case in baseline.cases
        if case.id not in measured
        and (
            case.file in known_files or PurePosixPath(case.file).is_relative_to(run.selection.path)
        )
    ]


def time_threshold(baseline_us: float) -> float:
    return SHORT_TIME_THRESHOLD if baseline_us < SHORT_CASE_US else TIME_THRESHOLD


def _judge_case(
    result: CaseResult, accepted: CaseResult | None, run: Run, baseline: Baseline | None
) -> CaseVerdict:
    def verdict(kind: Verdict, reason: str, change: float | None = None) -> CaseVerdict:
        return CaseVerdict(result.id, kind, reason, result, change)

    if result.outcome != "ok":
        return verdict(Verdict(result.outcome), result.message)
    if flaw := _measurement_flaw(result, run.device.is_gpu):
        return verdict(Verdict.NOT_COMPARABLE, flaw)
    if baseline and baseline.device != run.device:
        return verdict(Verdict.NOT_COMPARABLE, f"the baseline is for {baseline.device.label}")
    if baseline is None or accepted is None:
        return verdict(Verdict.NEW, "")
    if mismatch := _mismatch(result, accepted, run, baseline):
        return verdict(Verdict.NOT_COMPARABLE, mismatch)

    kind, time_reason, change = (
        _judge_time(result, accepted) if run.device.is_gpu else (Verdict.PASS, "", None)
    )
    changed = {
        name: _drift(output, accepted.outputs[name])
        for name, output in result.outputs.items()
        if output.digest != accepted.outputs[name].digest
    }
    reasons = [f"{name}: {drift or 'other bits, no more error'}" for name, drift in changed.items()]
    if any(changed.values()):
        kind = Verdict.DRIFT
    return verdict(kind, "; ".join(filter(None, [time_reason, *reasons])), change)


def _measurement_flaw(result: CaseResult, on_gpu: bool) -> str:
    if result.outcome != "ok":
        return f"its outcome is {result.outcome}"
    if not result.outputs:
        return "no output was checked"
    if not on_gpu:
        return ""
    copy = result.peers.get(COPY)
    if result.time is None or copy is None or copy.median_us == 0:
        return "the time or the copy floor was not measured"
    if result.time.median_us < LEAST_SHARE_OF_COPY_TIME * copy.median_us:
        return (
            f"{result.time.median_us:.2f} µs is far below the copy floor of {copy.median_us:.2f} "
            "µs, so work escaped the timer or bytes_moved is too high"
        )
    return ""


def _mismatch(result: CaseResult, accepted: CaseResult, run: Run, baseline: Baseline) -> str:
    if flaw := _measurement_flaw(accepted, run.device.is_gpu):
        return f"in the baseline, {flaw}"
    if run.method != baseline.method:
        return f"timed by {run.method}, but the baseline by {baseline.method}"
    if result.input_digest != accepted.input_digest:
        return "its inputs differ from the baseline's"
    if result.outputs.keys() != accepted.outputs.keys():
        return f"its outputs are {list(result.outputs)}, the baseline's {list(accepted.outputs)}"
    return ""


def _judge_time(result: CaseResult, accepted: CaseResult) -> tuple[Verdict, str, float]:
    assert result.time and accepted.time  # noqa: PT018
    now, before = result.time.median_us, accepted.time.median_us
    change, threshold = now / before - 1, time_threshold(before)
    reason = f"{before:.2f} → {now:.2f} µs ({change:+.1%}, threshold {threshold:.0%})"
    if change < -threshold:
        return Verdict.FASTER, reason, change
    if change <= threshold:
        return Verdict.PASS, "", change
    copy_change = result.peers[COPY].median_us / accepted.peers[COPY].median_us - 1
    same_copy = result.bytes_moved == accepted.bytes_moved
    if same_copy and copy_change > threshold and (1 + change) / (1 + copy_change) <= 1 + threshold:
        reason += f", but so did a plain copy ({copy_change:+.1%}): the card is busy or throttled"
        return Verdict.NOT_COMPARABLE, reason, change
    return Verdict.SLOWER, reason, change


def _drift(now: Precision, before: Precision) -> str:
    growth = 1 + max(ERROR_THRESHOLD, ERROR_SCATTER / math.sqrt(max(now.elements, 1)))
    for label, error, accepted_error, factor in (
        ("relative L2 error", now.rel_l2, before.rel_l2, growth),
        ("mean error", now.mean_abs, before.mean_abs, growth),
        ("max error", now.max_abs, before.max_abs, max(growth, MAX_ERROR_FACTOR)),
    ):
        if accepted_error is None:
            continue
        if error is None:
            return f"{label} is no longer finite"
        if error > accepted_error * factor:
            return f"{label} grew from {accepted_error:.3g} to {error:.3g}"
    return ""
