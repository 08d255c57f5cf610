"""A pull request's comment, from JSON reports that a stranger's code may have written.

So nothing in them is taken as Markdown, and only known verdicts are accepted.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from kernelgate.gate.judgement import WORST_FIRST, Status, Verdict, status_of, worst
from kernelgate.privacy import publishable
from kernelgate.records.files import MAX_FILE_BYTES, naming_damage, read_text
from kernelgate.records.schema import Device
from kernelgate.report.links import site_link
from kernelgate.report.markdown import cut_to, markdown_text

MARK = "<!-- kernelgate check -->"
MAX_BYTES = 65_536  # GitHub's limit, which counts characters
_MAX_TEXT_CHARACTERS = 600


class _Case(msgspec.Struct):
    id: str
    verdict: Verdict
    reason: str
    changed: list[str]
    unchecked: bool = False


class _Step(msgspec.Struct):
    name: str
    status: Status
    details: list[str] = []


class Uploaded(msgspec.Struct):
    kind: Literal["report"]
    status: Status
    device: Device | None
    steps: list[_Step]
    notes: list[str]
    cases: list[_Case]


def read_report(path: Path) -> Uploaded:
    with naming_damage(path):
        return msgspec.json.decode(read_text(path, MAX_FILE_BYTES), type=Uploaded)


def comment_of(reports: Sequence[Uploaded], commit_id: str, succeeded: bool, site_url: str) -> str:
    """The counts first, and then only what changed. `succeeded` is about the whole workflow."""
    status = worst(report.status for report in reports)
    counts = [_counts(report, site_url) for report in reports]
    if not reports or (status is Status.PASSED and not succeeded):
        status = Status.UNJUDGED
        counts.append("- A job failed, or left no report. Its log says why.")
    details = sorted(
        (line for report in reports for line in _details(report, site_url)),
        key=lambda line: WORST_FIRST.index(line[0]),
    )
    lines = [MARK, f"## kernelgate: {status.value} at {commit_id[:7]}", "", *counts, ""]
    lines += ["---", "", *(line for _, line in details)] if details else []
    return cut_to(MAX_BYTES, "\n".join(lines), "The jobs' summaries have the rest.")


def heading_of(comment: str) -> str:
    """Its mark and its verdict, which hold nobody else's text."""
    return comment.partition("\n\n")[0]


def _counts(report: Uploaded, site_url: str) -> str:
    counts = Counter(case.verdict for case in report.cases)
    parts = [f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]]
    if unchecked := sum(case.unchecked for case in report.cases):
        parts.append(f"{unchecked} unchecked")
    line = f"- **{report.status.value.capitalize()}**{_where(report)}: "
    line += ", ".join(parts) or "no cases"
    if report.device and not report.device.is_gpu:
        line += "; time was not judged"
    if report.device and site_url:
        line += f" · [history]({site_url}{site_link(report.device)})"
    return line


def _details(report: Uploaded, site_url: str) -> list[tuple[Status, str]]:
    lines: list[tuple[Status, str]] = []
    for step in report.steps:
        if step.status is not Status.PASSED:
            lead = f"- **{step.status.value}** {_text(step.name)}{_where(report)}: "
            lines += [(step.status, lead + _text(detail)) for detail in step.details or [""]]
    for case in report.cases:
        if case.reason or case.verdict is not Verdict.PASS:
            name = _text(case.id)
            if report.device and site_url:
                name = f"[{name}]({site_url}{site_link(report.device, case.id)})"
            changed = f". Changed with it: {', '.join(case.changed)}" if case.changed else ""
            line = f"- **{case.verdict}** {name}{_where(report)}: {_text(case.reason + changed)}"
            lines.append((status_of(case.verdict), line))
    return lines + [(Status.PASSED, f"- {_text(note)}") for note in report.notes]


def _where(report: Uploaded) -> str:
    return f" on {_text(report.device.label)}" if report.device else ""


def _text(text: str) -> str:
    text = publishable(text)
    return markdown_text(
        text[:_MAX_TEXT_CHARACTERS] + ("…" if len(text) > _MAX_TEXT_CHARACTERS else "")
    )
