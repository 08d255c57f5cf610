"""Showing a judgement, and writing the reports that were asked for."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kernelgate.commands.context import project_settings
from kernelgate.commands.options import Options
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.builds import BuildJudgement
from kernelgate.gate.judgement import Judgement, Status, Step
from kernelgate.records.files import write_report
from kernelgate.records.plain import read_given
from kernelgate.records.schema import Build
from kernelgate.records.store import BASELINE_PATTERNS
from kernelgate.report.builds import print_build_report
from kernelgate.report.json_report import json_report
from kernelgate.report.junit import junit_report
from kernelgate.report.markdown import markdown_report
from kernelgate.report.model import Report
from kernelgate.report.next_steps import NextStep, accept_command, steps_against_baseline
from kernelgate.report.terminal import print_report


def report_against_baseline(judgement: Judgement, options: Options) -> Status:
    is_misplaced = any(step.name == "baseline" for step in judgement.steps)
    if is_misplaced or options.baseline:
        return report(options, [judgement])
    return report(
        options, [judgement], (), steps_against_baseline(judgement, options.run, options.store)
    )


def report(
    options: Options,
    cards: Sequence[Judgement],
    steps: Sequence[Step] = (),
    next_steps: Sequence[NextStep] = (),
) -> Status:
    site_url = project_settings().site_url
    made = Report(options.name, cards, steps, next_steps, site_url, options.slurm)
    print_report(made, verbose=options.verbose)
    return _write(made, options)


def _write(made: Report, options: Options) -> Status:
    for path, writer in (
        (options.json, json_report),
        (options.markdown, markdown_report),
        (options.junit, junit_report),
    ):
        if path:
            write_report(path, writer(made))
    return made.status


@contextmanager
def replacing_reports(options: Options) -> Iterator[None]:
    """However the command ends, no earlier report is left to pass for its own."""
    for path in filter(None, (options.json, options.markdown, options.junit)):
        remove_report(path)
    try:
        yield
    except BaseException as error:
        cause = str(error) if isinstance(error, CannotJudge) else f"it stopped at {error!r}"
        with suppress(CannotJudge):  # the first cause matters more
            report_no_verdicts([], cause, options)
        raise


def remove_report(path: Path) -> None:
    """Remove the file, but no link such as `/dev/stdout`. If that fails, writing will say why."""
    if path.is_file() and not path.is_symlink():
        with suppress(OSError):
            path.unlink()


def report_no_verdicts(steps: Sequence[Step], cause: str, options: Options) -> Status:
    """Write the reports that were asked for, so that no earlier ones pass for these."""
    unjudged = Step("cases", Status.UNJUDGED, tuple(cause.splitlines()))
    return _write(Report(options.name, steps=[*steps, unjudged]), options)


def report_build(judgement: BuildJudgement, path: Path | None, store: Path | None) -> None:
    print_build_report(judgement)
    if judgement.new_cases:
        print_line(
            "Access widths are not gated for a case until it has a build baseline: "
            + accept_command(path, store, "First baseline")
        )


def report_path(text: str) -> Path:
    """`gate --json RUN` and `bench --json PATH` read well, and would overwrite what they name."""
    path = Path(text)
    # By name too, since a damaged or newer file cannot be recognised by its content.
    is_stored = any(map(path.resolve().match, (*BASELINE_PATTERNS, "runs/????????T*Z-*.json")))
    with suppress(CannotJudge):
        is_stored = is_stored or (path.is_file() and not isinstance(read_given(path), Build))
    if is_stored or path.suffix == ".py":
        raise argparse.ArgumentTypeError(f"a report would overwrite {path}, which is no report")
    return path
