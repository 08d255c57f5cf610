"""A judgement in a terminal."""

from collections.abc import Sequence

from rich.text import Text

from kernelgate.console import print_line, print_table
from kernelgate.gate.judgement import Judgement, Status, Step
from kernelgate.report.tables import tabulate, tabulate_quantisation
from kernelgate.report.wording import (
    INTERPRETER_NOTE,
    QUANTISATION_TITLE,
    conclusion_of,
    describe_run,
    explain,
    grouped_reasons,
)

STATUS_STYLES = {Status.PASSED: "green", Status.FAILED: "red", Status.UNJUDGED: "yellow"}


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
    for case, ids in grouped_reasons(judgement, [Status.PASSED, Status.UNJUDGED, Status.FAILED]):
        print_line(f"{', '.join(ids)}: {explain(case)}", STATUS_STYLES[case.status])
    for note in judgement.notes:
        print_line(note, "yellow")
    print_steps(judgement.steps)
    if judgement.run.device.is_interpreter:
        print_line(INTERPRETER_NOTE)
    print_line(conclusion_of(judgement), f"bold {STATUS_STYLES[judgement.status]}")


def print_steps(steps: Sequence[Step]) -> None:
    for step in steps:
        for line in (f"{step.name}: {step.status.value}", *(f"  {one}" for one in step.details)):
            print_line(line, STATUS_STYLES[step.status])
