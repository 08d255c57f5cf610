"""The sentences that every form of report shares."""

from collections import Counter
from collections.abc import Container
from datetime import UTC

from kernelgate.gate.judgement import CaseVerdict, Judgement, Status, Verdict
from kernelgate.records.schema import Run
from kernelgate.report.sentences import each_in_words, words

INTERPRETER_NOTE = (
    "These cases ran in Triton's interpreter. Their precision is real and is gated, but their "
    "times are not."
)
WITHOUT_A_GPU = (
    "Time was not judged, since no GPU is in use. Nor were the results of cases that need one."
)
STATUS_STYLES = {Status.PASSED: "green", Status.FAILED: "red", Status.UNJUDGED: "yellow"}
UNCHECKED = "unchecked"
QUANTISATION_TITLE = "Output against input: the price of the quantised format, which is not gated"


def explain(case: CaseVerdict) -> str:
    """The reason and, unless the case simply passed, what changed with it."""
    reason, changes = words(*case.reasons), describe_changes(case)
    return f"{reason}. {changes}" if changes else reason


def describe_changes(case: CaseVerdict, but: Container[str] = ()) -> str:
    if case.verdict in (Verdict.PASS, Verdict.NEW, Verdict.MISSING):
        return ""
    if listed := [change for change in each_in_words(case.changed) if change not in but]:
        return f"Changed with it: {', '.join(listed)}"
    is_unexplained = not case.changed and case.verdict in (Verdict.SLOWER, Verdict.DRIFT)
    return "Nothing else that both records hold has changed" if is_unexplained else ""


def describe_run(run: Run) -> str:
    source = f"{run.commit.label} {run.commit.subject}".strip() if run.commit else "no commit"
    if run.commit and run.commit.dirty_files:
        source += f" · uncommitted: {', '.join(run.commit.dirty_files)}"
    moment = run.measured_at.astimezone(UTC)
    return f"{run.device.label} · {source} · measured {moment:%Y-%m-%d %H:%M} UTC"


def conclusion_of(judgement: Judgement) -> str:
    counts = Counter(case.verdict for case in judgement.cases)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    lead = "No baseline yet" if judgement.lacks_only_a_baseline else judgement.status.value
    subset = " (a subset of the cases)" if judgement.run.selection.is_filtered else ""
    steps = [step for step in judgement.steps if step.status is not Status.PASSED]
    others = "".join(f"; {step.name}: {step.status.value}" for step in steps)
    count = sum(bool(case.result and case.result.unchecked) for case in judgement.cases)
    unchecked = f"; {count} {UNCHECKED}, for lack of a reference" if count else ""
    return f"{lead.capitalize()}: {tally or 'no cases'}{subset}{unchecked}{others}"


def grouped_reasons(
    judgement: Judgement, order: list[Status]
) -> list[tuple[CaseVerdict, list[str]]]:
    """Each explanation once: the first case that has it, and the ids of all that do."""
    groups: dict[tuple[Verdict, str], list[CaseVerdict]] = {}
    for case in sorted(judgement.cases, key=lambda case: order.index(case.status)):
        if case.reasons:
            groups.setdefault((case.verdict, explain(case)), []).append(case)
    return [(cases[0], [case.id for case in cases]) for cases in groups.values()]
