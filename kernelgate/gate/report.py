"""A judgement as a terminal table, as Markdown and as JSON."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC

import msgspec
from rich.text import Text

from kernelgate.gate.figures import figures_of
from kernelgate.gate.judgement import CaseVerdict, Judgement, Status, Step, Verdict
from kernelgate.gate.text import (
    STATUS_STYLES,
    markdown_table,
    markdown_text,
    print_line,
    print_table,
)
from kernelgate.records.files import to_json
from kernelgate.records.schema import FORMAT_VERSION, Run

INTERPRETER_NOTE = (
    "These cases ran in Triton's interpreter. Their precision is real and is gated; "
    "their times say nothing about a GPU and are not."
)
QUANTISATION_TITLE = "Output against input: the price of the quantised format, which is not gated"


def print_report(judgement: Judgement) -> None:
    header, rows = tabulate(judgement)
    print_line(describe_run(judgement.run), "bold")
    styled: list[list[str | Text]] = [
        [case.id, Text(case.verdict, STATUS_STYLES[case.status]), *row[2:]]
        for case, row in zip(judgement.cases, rows, strict=True)
    ]
    print_table(header, styled, left=2)
    header, rows = tabulate_quantisation(judgement.run)
    if rows:
        print_line(QUANTISATION_TITLE, "bold")
        print_table(header, rows, left=2)
    # The worst last, where the eye is when the output ends.
    for case in _with_reasons(judgement, [Status.PASSED, Status.UNJUDGED, Status.FAILED]):
        print_line(f"{case.id}: {explain(case)}", STATUS_STYLES[case.status])
    for note in judgement.notes:
        print_line(note, "yellow")
    for step in judgement.steps:
        for line in (f"{step.name}: {step.status.value}", *(f"  {one}" for one in step.details)):
            print_line(line, STATUS_STYLES[step.status])
    if judgement.run.device.is_interpreter:
        print_line(INTERPRETER_NOTE)
    print_line(summarise(judgement), f"bold {STATUS_STYLES[judgement.status]}")


def markdown_report(judgement: Judgement) -> str:
    header, rows = tabulate(judgement)
    reasons = [
        f"- **{case.verdict}** {markdown_text(case.id)}: {markdown_text(explain(case))}"
        for case in _with_reasons(judgement, [Status.FAILED, Status.UNJUDGED, Status.PASSED])
    ]
    notes = [f"- {markdown_text(note)}" for note in judgement.notes]
    blocks = [
        f"## {summarise(judgement)}",
        markdown_text(describe_run(judgement.run)),
        "\n".join([*markdown_of_steps(judgement.steps), *reasons, *notes]),
        markdown_table(
            [markdown_text(title) if title.startswith("vs ") else title for title in header],
            [[markdown_text(row[0]), *row[1:]] for row in rows],
            left=2,
        ),
        _markdown_quantisation(judgement.run),
        INTERPRETER_NOTE if judgement.run.device.is_interpreter else "",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def markdown_of_steps(steps: Sequence[Step]) -> list[str]:
    return [
        line
        for step in steps
        for line in (
            f"- **{step.status.value}** {step.name}",
            *(f"  - {markdown_text(detail)}" for detail in step.details if detail.strip()),
        )
    ]


def json_report(judgement: Judgement) -> str:
    run = judgement.run
    cases = [
        {"id": case.id, "verdict": case.verdict, "reason": case.reason, "changed": case.changed}
        | {"time_change": case.speed and case.speed.change}
        | {"time_threshold": case.speed and case.speed.threshold}
        | msgspec.structs.asdict(figures_of(case.result, run.device))
        for case in judgement.cases
    ]
    about = {"run_id": run.id, "commit": run.commit, "device": run.device}
    return json_of_steps(
        judgement.status, judgement.steps, **about, notes=judgement.notes, cases=cases
    )


def json_of_steps(status: Status, steps: Sequence[Step], **fields: object) -> str:
    """A night that made no run has a report with the same keys."""
    head = {"kind": "report", "format": FORMAT_VERSION, "status": status}
    no_run = {"run_id": None, "commit": None, "device": None}
    return to_json(head | no_run | {"steps": steps, "notes": [], "cases": []} | fields)


def explain(case: CaseVerdict) -> str:
    """The reason and, unless the case simply passed, what changed with it."""
    if case.verdict in (Verdict.PASS, Verdict.NEW, Verdict.MISSING):
        return case.reason
    if case.changed:
        return f"{case.reason}. Changed with it: {', '.join(case.changed)}"
    if case.verdict in (Verdict.SLOWER, Verdict.DRIFT):
        return f"{case.reason}. Nothing else that both records hold has changed"
    return case.reason


def describe_run(run: Run) -> str:
    source = f"{run.commit.label} {run.commit.subject}".strip() if run.commit else "no commit"
    moment = run.measured_at.astimezone(UTC)
    return f"{run.device.label} · {source} · measured {moment:%Y-%m-%d %H:%M} UTC"


def summarise(judgement: Judgement) -> str:
    counts = Counter(case.verdict for case in judgement.cases)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    lead = "No baseline yet" if judgement.lacks_only_a_baseline else judgement.status.value
    subset = " (a subset of the cases)" if judgement.run.selection.is_filtered else ""
    steps = [step for step in judgement.steps if step.status is not Status.PASSED]
    others = "".join(f"; {step.name}: {step.status.value}" for step in steps)
    return f"{lead.capitalize()}: {tally or 'no cases'}{subset}{others}"


def tabulate(judgement: Judgement) -> tuple[list[str], list[list[str]]]:
    """The header and one row per case, as plain text. The case and its verdict come first."""
    device = judgement.run.device
    results = [figures_of(case.result, device) for case in judgement.cases]
    peers = list(dict.fromkeys(peer for figures in results for peer in figures.speedups))
    header = ["µs", "Change", "GB/s", "Of copy", *(f"vs {peer}" for peer in peers)]
    if not device.is_gpu:
        header = ["Host µs", "Change", "Threshold"] if device.is_host else ["Interpreter ms"]
    if not device.is_host:
        header += ["Rel. L2 error", "Eager's error"]
    rows = []
    for case, figures in zip(judgement.cases, results, strict=True):
        cells = {
            "µs": _cell("{:.2f}", figures.time_us) + _warm_mark(case),
            "Host µs": _cell("{:.3f}", figures.time_us),
            "Interpreter ms": _cell("{:.0f}", figures.interpreter_ms),
            "Change": _cell("{:+z.1%}", case.speed.change if case.speed else None),
            "Threshold": _cell("{:.0%}", case.speed.threshold if case.speed else None),
            "GB/s": _cell("{:.0f}", figures.gb_per_s),
            "Of copy": _cell("{:.0%}", figures.share_of_copy_speed),
            **{f"vs {peer}": _cell("{:.2f}×", figures.speedups.get(peer)) for peer in peers},
            "Rel. L2 error": _cell("{:.2e}", figures.rel_l2_error),
            "Eager's error": _cell("{:.2e}", figures.eager_rel_l2_error),
        }
        rows.append([case.id, case.verdict.value, *(cells[title] for title in header)])
    return ["Case", "Verdict", *header], rows


def tabulate_quantisation(run: Run) -> tuple[list[str], list[list[str]]]:
    """The header and one row per quantised output, as plain text."""
    rows = [
        [
            case.id,
            name,
            *(_cell("{:.2e}", value) for value in (error.max_abs, error.mean_abs, error.rel_l2)),
            _cell("{:.5f}", error.cosine),
        ]
        for case in run.cases
        for name, error in case.quantisation_errors.items()
    ]
    return ["Case", "Output", "Max", "Mean", "Rel. L2", "Cosine"], rows


def _markdown_quantisation(run: Run) -> str:
    header, rows = tabulate_quantisation(run)
    escaped = [[*map(markdown_text, row[:2]), *row[2:]] for row in rows]
    return f"### {QUANTISATION_TITLE}\n\n{markdown_table(header, escaped, left=2)}" if rows else ""


def _cell(template: str, value: float | None) -> str:
    return "–" if value is None else template.format(value)


def _warm_mark(case: CaseVerdict) -> str:
    return " (warm)" if case.result and case.result.rotation and case.result.rotation.warm else ""


def _with_reasons(judgement: Judgement, order: list[Status]) -> list[CaseVerdict]:
    explained = [case for case in judgement.cases if case.reason]
    return sorted(explained, key=lambda case: order.index(case.status))
