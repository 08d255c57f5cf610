"""Judging a run against a baseline. docs/gate.md gives the rules and their reasons."""

from dataclasses import replace

from kernelgate.gate.causes import Pair
from kernelgate.gate.comparability import Conditions, why_incomparable
from kernelgate.gate.drift import describe_drift
from kernelgate.gate.judgement import CaseVerdict, Judgement, Verdict
from kernelgate.gate.speed import judge_speed, time_flaw
from kernelgate.patterns import matches
from kernelgate.project import covers
from kernelgate.records.schema import Acceptance, Baseline, CaseResult, Device, Run
from kernelgate.settings import DEFAULTS, Settings


def judge(
    run: Run, baseline: Baseline | None, settings: Settings = DEFAULTS, *, is_whole: bool = False
) -> Judgement:
    """With `is_whole`, the run was asked for every case of the baseline, whatever its selection."""
    pairs = pair_up(run, baseline)
    cases = []
    for result in run.cases:
        pair = pairs.get(result.id)
        case = _judge_case(result, pair, run, baseline, settings)
        cases.append(replace(case, changed=pair.changes()) if pair else case)
    if baseline and baseline.device == run.device:
        cases += [
            CaseVerdict(case.id, Verdict.MISSING, "in the baseline, but not in this run")
            for case in _missing_cases(run, baseline, is_whole)
        ]
    notes = (*_unsettled(cases, pairs), *_idle_overrides(run, baseline, settings))
    return Judgement(run, cases, notes)


def pair_up(run: Run, baseline: Baseline | None) -> dict[str, Pair]:
    if baseline is None or baseline.device != run.device:
        return {}
    accepted, origins = {case.id: case for case in baseline.cases}, baseline.acceptances_by_case()
    unknown = Acceptance(
        run_id="", accepted_at=run.measured_at, reason="", commit=None, versions={}, cases=[]
    )
    return {
        case.id: Pair(case, accepted[case.id], run, origins.get(case.id, unknown))
        for case in run.cases
        if case.id in accepted
    }


def _missing_cases(run: Run, baseline: Baseline, is_whole: bool) -> list[CaseResult]:
    """The baseline's cases that the run was asked for and does not have."""
    if run.selection.is_filtered and not is_whole:
        return []
    measured = {case.id for case in run.cases}
    # A file that was renamed is still recognised by the cases that it kept.
    known_files = {case.file for case in baseline.cases if case.id in measured}
    return [
        case
        for case in baseline.cases
        if case.id not in measured
        and (case.file in known_files or covers(run.selection.path, case.file))
    ]


def _judge_case(
    result: CaseResult, pair: Pair | None, run: Run, baseline: Baseline | None, settings: Settings
) -> CaseVerdict:
    def verdict(kind: Verdict, reason: str) -> CaseVerdict:
        return CaseVerdict(result.id, kind, reason, result)

    if result.outcome != "ok":
        return verdict(Verdict(result.outcome), result.message)
    if flaw := _check_flaw(result, run.device):
        return verdict(Verdict.NOT_COMPARABLE, flaw)
    if baseline is None or (pair is None and baseline.device == run.device):
        untimed = time_flaw(result, run.device)
        return verdict(Verdict.NOT_COMPARABLE if untimed else Verdict.NEW, untimed)
    accepted = pair.before if pair else result
    if pair and (flaw := _check_flaw(accepted, run.device) or time_flaw(accepted, run.device)):
        return verdict(Verdict.NOT_COMPARABLE, f"in the baseline, {flaw}")
    sides = (run, result), (baseline, accepted)
    if obstacle := why_incomparable(*(Conditions.of_error(*side) for side in sides)):
        return verdict(Verdict.NOT_COMPARABLE, obstacle)
    assert pair

    untimed = why_incomparable(*(Conditions.of_time(*side) for side in sides))
    untimed = untimed or time_flaw(result, run.device)
    speed = None if untimed or run.device.is_interpreter else judge_speed(pair, settings)
    kind = speed.verdict if speed else Verdict.NOT_COMPARABLE if untimed else Verdict.PASS
    threshold = settings.for_case(result.id, "error_threshold")
    drifts = {
        name: describe_drift(output, pair.before.outputs[name], threshold)
        for name, output in result.outputs.items()
        if output.digest != pair.before.outputs[name].digest
    }
    reasons = [
        speed.reason if speed else untimed,
        *(f"{name}: {drift or 'other bits, no more error'}" for name, drift in drifts.items()),
    ]
    kind = Verdict.DRIFT if any(drifts.values()) else kind
    return CaseVerdict(result.id, kind, "; ".join(filter(None, reasons)), result, speed)


def _check_flaw(result: CaseResult, device: Device) -> str:
    if result.outcome != "ok":
        return f"its outcome is {result.outcome}"
    return "" if result.outputs or device.is_host else "no output was checked"


def _unsettled(cases: list[CaseVerdict], pairs: dict[str, Pair]) -> tuple[str, ...]:
    # A record without digests says nothing of its code.
    timed = [pairs[case.id] for case in cases if case.speed and pairs[case.id].now.source_digest]
    count = sum(
        pair.on_another_card and pair.has_other_code and pair.now.id not in pair.run.retrials
        for pair in timed
    )
    note = (
        f"Cases with other code than the baseline's, timed on another card: {count}. Cards differ "
        "by a few per cent, which `kernelgate compare` and `nightly` rule out."
    )
    return (note,) if count else ()


def _idle_overrides(run: Run, baseline: Baseline | None, settings: Settings) -> tuple[str, ...]:
    """A mistyped pattern would leave its case at the default without a word."""
    if run.selection.is_filtered or run.device.is_interpreter:
        return ()
    known = [case.id for case in (*run.cases, *(baseline.cases if baseline else ()))]
    return tuple(
        f"The override {pattern!r} in pyproject.toml matches no case on this card."
        for pattern in settings.overrides
        if not any(matches(pattern, case_id) for case_id in known)
    )
