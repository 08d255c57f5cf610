"""A report as Markdown, in which users' text stays text."""

import re
from collections.abc import Sequence

from kernelgate.console import printable
from kernelgate.gate.judgement import WORST_FIRST, Judgement, Step
from kernelgate.records.schema import Run
from kernelgate.report.links import site_link
from kernelgate.report.model import Report
from kernelgate.report.sentences import each_in_words
from kernelgate.report.tables import tabulate, tabulate_quantisation
from kernelgate.report.wording import (
    INTERPRETER_NOTE,
    QUANTISATION_TITLE,
    conclusion_of,
    describe_run,
    explain,
    grouped_reasons,
)

_MOST_SUMMARY_BYTES = 2**20


def markdown_text(text: str) -> str:
    """Make a code span, the one place where no dialect makes links, emoji or formulas."""
    text = printable(text).strip()
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def cut_to(most_bytes: int, markdown: str, where_the_rest_is: str) -> str:
    """Cut at the end of a line. GitHub drops the whole of a text that is too long."""
    if len(markdown.encode(errors="replace")) <= most_bytes:
        return markdown
    ending = f"\n\nThis was cut short. {where_the_rest_is}\n"
    start = markdown.encode(errors="replace")[: most_bytes - len(ending)]
    return start.rpartition(b"\n")[0].decode() + ending


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int) -> str:
    """Cells are Markdown already. The first `left` columns are aligned left, the others right."""
    alignment = ["---" if column < left else "--:" for column in range(len(header))]
    lines = [[cell.replace("|", r"\|") for cell in row] for row in (header, alignment, *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown_report(report: Report) -> str:
    blocks = [_of_card(card, report.site_url) for card in report.cards]
    if not report.only_card:
        title = f"{'#' if report.is_of_a_cluster else '##'} {report.status.value.capitalize()}"
        counts = [
            f"- {markdown_text(x.run.device.label)}: {conclusion_of(x)}" for x in report.cards
        ]
        blocks.insert(0, "\n".join([title, "", *counts, *_of_steps(report.steps), ""]))
    return cut_to(_MOST_SUMMARY_BYTES, "\n".join(blocks), "The JSON report has the rest.")


def _of_card(judgement: Judgement, site_url: str) -> str:
    header, rows = tabulate(judgement)

    def linked(text: str, case_id: str | None = None) -> str:
        return f"[{text}]({site_url}{site_link(judgement.run.device, case_id)})"

    def named(case_id: str) -> str:
        return linked(markdown_text(case_id), case_id) if site_url else markdown_text(case_id)

    reasons = [
        f"- **{case.verdict}** {', '.join(map(named, ids))}: {markdown_text(explain(case))}"
        for case, ids in grouped_reasons(judgement, WORST_FIRST)
    ]
    notes = [f"- {markdown_text(note)}" for note in each_in_words(judgement.notes)]
    blocks = [
        f"## {conclusion_of(judgement)}",
        markdown_text(describe_run(judgement.run)),
        linked("Speed and precision over commits") if site_url else "",
        "\n".join([*_of_steps(judgement.steps), *reasons, *notes]),
        markdown_table(
            [markdown_text(title) if title.startswith("vs ") else title for title in header],
            [[markdown_text(row[0]), *row[1:]] for row in rows],
            left=2,
        ),
        _markdown_quantisation(judgement.run),
        INTERPRETER_NOTE if judgement.run.device.is_interpreter else "",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _of_steps(steps: Sequence[Step]) -> list[str]:
    return [
        line
        for step in steps
        for line in (
            f"- **{step.status.value}** {step.name}",
            *(f"  - {markdown_text(x)}" for x in each_in_words(step.details) if x.strip()),
        )
    ]


def _markdown_quantisation(run: Run) -> str:
    header, rows = tabulate_quantisation(run)
    escaped = [[*map(markdown_text, row[:2]), *row[2:]] for row in rows]
    return f"### {QUANTISATION_TITLE}\n\n{markdown_table(header, escaped, left=2)}" if rows else ""
