"""A report in a terminal or a log."""

from collections.abc import Sequence

from rich.text import Text

from kernelgate.console import print_line, print_table, print_wrapped
from kernelgate.gate.judgement import Judgement, Status, Step
from kernelgate.report.attention import findings_of
from kernelgate.report.model import Report
from kernelgate.report.next_steps import NextStep
from kernelgate.report.sentences import each_in_words
from kernelgate.report.short_table import print_short_table
from kernelgate.report.tables import tabulate, tabulate_quantisation
from kernelgate.report.wording import (
    INTERPRETER_NOTE,
    QUANTISATION_TITLE,
    STATUS_STYLES,
    conclusion_of,
    describe_run,
    explain,
    grouped_reasons,
)


def print_report(report: Report, *, verbose: bool = False) -> None:
    for card in report.cards:
        _print_card(card, report.next_steps, verbose)
    _print_steps(report.steps)
    if report.is_of_a_cluster:
        print_line(f"All cards: {report.status.value}", f"bold {STATUS_STYLES[report.status]}")


def _print_card(judgement: Judgement, next_steps: Sequence[NextStep], verbose: bool) -> None:
    """What needs attention comes last, where the eye is when the output ends."""
    print_wrapped(describe_run(judgement.run), "bold")
    if verbose:
        _print_everything(judgement)
    else:
        print_short_table(judgement)
    if judgement.run.device.is_interpreter:
        print_wrapped(INTERPRETER_NOTE)
    for note in each_in_words(judgement.notes):
        print_wrapped(note, "yellow")
    _print_steps(judgement.steps)
    if findings := findings_of(judgement):
        print_line("")
        print_line("Needs attention, worst first:", "bold")
    for status, text, changes in findings:
        print_wrapped(text, STATUS_STYLES[status], indent=1)
        print_wrapped(changes, indent=2)
    if findings or next_steps:
        print_line("")
    for advice, command in next_steps:
        print_wrapped(advice)
        if command:
            print_line(f"  {command}")
    print_wrapped(conclusion_of(judgement), f"bold {STATUS_STYLES[judgement.status]}")


def _print_steps(steps: Sequence[Step]) -> None:
    for step in steps:
        print_wrapped(f"{step.name}: {step.status.value}", STATUS_STYLES[step.status])
        for detail in each_in_words(step.details):
            print_wrapped(detail, STATUS_STYLES[step.status], indent=1)


def _print_everything(judgement: Judgement) -> None:
    header, rows = tabulate(judgement)
    styled: list[list[str | Text]] = [
        [case.id, Text(case.verdict, STATUS_STYLES[case.status]), *row[2:]]
        for case, row in zip(judgement.cases, rows, strict=True)
    ]
    print_table(header, styled, left=2)
    header, rows = tabulate_quantisation(judgement.run)
    if rows:
        print_line(QUANTISATION_TITLE, "bold")
        print_table(header, rows, left=2)
    for case, ids in grouped_reasons(judgement, [Status.PASSED, Status.UNJUDGED, Status.FAILED]):
        print_line(f"{', '.join(ids)}: {explain(case)}", STATUS_STYLES[case.status])
