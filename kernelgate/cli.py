"""The `kernelgate` command: its options and exit codes."""

import argparse
import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import kernelgate
from kernelgate.commands import history, stored, work_tree
from kernelgate.commands.backfill import backfill as run_backfill
from kernelgate.commands.bisect import bisect as run_bisect
from kernelgate.commands.check import check as run_check
from kernelgate.commands.comment import comment as post_comment
from kernelgate.commands.compare import compare as run_compare
from kernelgate.commands.context import with_plain_tests
from kernelgate.commands.explain import DEFAULT_ARCH
from kernelgate.commands.explain import explain as run_explain
from kernelgate.commands.init import init
from kernelgate.commands.nightly import nightly as run_nightly
from kernelgate.commands.options import Options
from kernelgate.commands.reports import report_path
from kernelgate.commands.repro import repro as write_repro
from kernelgate.console import outlive_readers, printable
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status

_EXIT_CODES = {Status.PASSED: 0, Status.FAILED: 1, Status.UNJUDGED: 2}
_RUN_SCRIPTS = "bench", "nightly", "check", "compare", "backfill"

_Command = Callable[[Options], Status]


def main(argv: Sequence[str] | None = None) -> int:
    command, options = parse(argv)
    return exit_code_of(partial(command, options))


def parse(argv: Sequence[str] | None) -> tuple[_Command, Options]:
    words, script_arguments = _split_after_a_script(sys.argv[1:] if argv is None else argv)
    given = vars(make_parser().parse_args(words))
    given["script_arguments"] = script_arguments
    command: _Command = given.pop("command")
    return command, Options(**{name: one for name, one in given.items() if one is not None})


def _split_after_a_script(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str] | None]:
    """Elsewhere, `--` only ends the options."""
    ours = list(itertools.takewhile("--".__ne__, words))
    may_name_one = any(word.endswith(".py") for word in ours) and ours[0] in _RUN_SCRIPTS
    if "--" in words and may_name_one and make_parser().parse_args(ours).path:
        return ours, words[len(ours) + 1 :]
    return words, None


def exit_code_of(command: Callable[[], Status]) -> int:
    outlive_readers()
    try:
        return _EXIT_CODES[command()]
    except (CannotJudge, argparse.ArgumentTypeError) as error:
        message = "\n".join(map(printable, str(error).splitlines()))
        print(f"kernelgate: {message}", file=sys.stderr)
    except Exception:  # Python's own exit code, 1, would read as a regression
        traceback.print_exc()
    return _EXIT_CODES[Status.UNJUDGED]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelgate",
        description=(kernelgate.__doc__ or "").partition("\n")[0],
        epilog="Exit codes: 0 passed, 1 regression or wrong result, 2 could not judge.",
        allow_abbrev=False,  # an abbreviation in a script would break when a flag is added
    )
    parser.add_argument("--version", action="version", version=kernelgate.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: _Command, name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(command=function, name=name)
        return sub

    command(init, "init", "Write the settings, a starting case and the workflows.")
    build = command(work_tree.build, "build", "Compile the cases with no GPU, and judge the code.")
    bench = command(work_tree.bench, "bench", "Check and time the cases, and judge the run.")
    gate = command(stored.gate, "gate", "Judge a stored run against its card's baseline.")
    accept = command(stored.accept, "accept", "Move the baseline to a stored run or build.")
    nightly = command(run_nightly, "nightly", "Bench, confirm suspects, record, and report.")
    check = command(run_check, "check", "Judge a branch against its merge base, on this card.")
    comment = command(post_comment, "comment", "Post check's reports on their pull request.")
    compare = command(run_compare, "compare", "Measure two commits or environments in turn.")
    bisect = command(run_bisect, "bisect", "Find the commit or release that made a case worse.")
    explain = command(
        run_explain, "explain", "Say why a case moved between two commits or environments."
    )
    repro = command(
        write_repro, "repro", "Write a script that calls a case's kernel and reference."
    )
    backfill = command(run_backfill, "backfill", "Measure past commits.")
    changes = command(history.changes, "changes", "List the steps in the history.")
    imports = command(stored.import_runs, "import", "Add pytest-benchmark files to the history.")
    dashboard = command(history.dashboard, "dashboard", "Show speed and precision over commits.")
    export = command(history.export, "export", "Write the history as a static site.")

    check.add_argument("base", metavar="BASE", help="the branch to merge into, such as origin/main")
    comment.add_argument("folder", type=Path, metavar="DIR", help="holds check's JSON reports")
    compare.add_argument("rev_a", metavar="REV_A", help="the commit to compare with")
    compare.add_argument("rev_b", metavar="REV_B", help="the commit to judge")
    for sub in (bisect, explain, repro):
        sub.add_argument("case", metavar="CASE", help="a case's whole id")
    explain.add_argument("rev_a", nargs="?", metavar="REV_A", help="default: its baseline's commit")
    explain.add_argument("rev_b", nargs="?", default="HEAD", metavar="REV_B", help="default: HEAD")
    backfill.add_argument("range", metavar="RANGE", help="such as v1.0..HEAD, or one commit")
    export.add_argument("folder", type=Path, metavar="DIR", help="where the site goes")
    imports.add_argument("files", nargs="+", type=Path, metavar="FILE")
    for sub in (build, bench, nightly, check, compare, bisect, explain, repro, backfill):
        sub.add_argument(
            "path",
            nargs="?",
            type=Path,
            metavar="PATH",
            help="cases, tests, or `SCRIPT.py -- ARGS` (default: the settings', or the built-in)",
        )
        sub.add_argument(
            "--plain-tests", action="store_true", help="take every test that launches a kernel"
        )
        sub.set_defaults(command=with_plain_tests(sub.get_default("command")))
    for sub in (gate, accept):
        sub.add_argument(
            "run",
            nargs="?",
            type=Path,
            metavar="RUN",
            help="a run, a build or a pytest-benchmark file (default: the latest run made here)",
        )

    for sub in (build, bench, nightly, check, compare, backfill):
        sub.add_argument(
            "-k", dest="keyword", default="", metavar="EXPR", help="choose by name, as in pytest"
        )
    for sub in (bench, nightly, check, compare, backfill):
        sub.add_argument(
            "--group",
            default="all",
            metavar="NAME",
            help="choose by group, such as smoke or headline",
        )
    for sub in (accept, changes):
        sub.add_argument(
            "--case",
            dest="cases",
            action="append",
            default=[],
            metavar="ID",
            help="only this case; * matches any text; may be repeated",
        )
    for sub in (bench, nightly, backfill):
        sub.add_argument("--no-peers", action="store_true", help="time only kernel and copy floor")
    for sub in (bench, gate, nightly, check, compare, bisect, backfill):
        sub.add_argument(
            "--require-gpu", action="store_true", help="exit 2 without a GPU or baseline"
        )
    for sub in (bench, gate, nightly, check, compare):
        sub.add_argument("--verbose", action="store_true", help="print every figure and reason")
    explain.add_argument("--verbose", action="store_true", help="print all source and machine code")
    for sub, side in itertools.product((compare, explain), "ab"):
        sub.add_argument(
            f"--with-{side}",
            action="append",
            metavar="REQUIREMENT",
            help=f"a package for side {side.upper()}, as pip takes it; may be repeated",
        )
    for sub in (check, compare, bisect, explain):
        sub.add_argument(
            "--todays-packages",
            action="store_true",
            help="install nothing that a commit pins or a baseline had",
        )
    for sub in (bench, backfill):
        sub.add_argument("--record", action="store_true", help="add runs to committed history")
    of_history = changes, imports, dashboard, export
    for sub in (build, bench, gate, accept, nightly, bisect, explain, backfill, *of_history):
        sub.add_argument(
            "--store", type=Path, metavar="DIR", help="committed history (default: baselines/)"
        )
    for sub in (build, bench, gate, check, compare, changes):
        sub.add_argument("--json", type=report_path, metavar="FILE", help="write the table as JSON")
    for sub in (bench, gate, check, compare):
        sub.add_argument("--markdown", type=report_path, metavar="FILE", help="write Markdown")
        sub.add_argument("--junit", type=report_path, metavar="FILE", help="write JUnit XML")

    for sub in (build, check, compare):
        sub.add_argument(
            "--arch",
            dest="archs",
            metavar="ARCH",
            nargs="+",
            action="extend",
            default=[],
            help="such as sm_90 (default: sm_80, sm_89, sm_90, sm_100, sm_120 and gfx942)",
        )
    explain.add_argument(
        "--arch", default=DEFAULT_ARCH, help=f"to compile for (default: {DEFAULT_ARCH})"
    )
    build.add_argument(
        "--changed", action="store_true", help="compile only what differs from the baseline"
    )
    bench.add_argument(
        "--new-methods", action="store_true", help="choose how to time each case afresh"
    )
    gate.add_argument("--baseline", type=Path, metavar="FILE", help="another baseline, or a run")
    accept.add_argument("--reason", required=True, metavar="TEXT", help="why the baseline moves")
    nightly.add_argument("--build", action="store_true", help="first build for this card")
    nightly.add_argument("--test", action="store_true", help="first run the project's pytest")
    nightly.add_argument("--slurm", action="store_true", help="in jobs, on the settings' cards")
    nightly.add_argument(
        "--reports", type=Path, metavar="DIR", help="where they go (default: .kernelgate/reports)"
    )
    bisect.add_argument(
        "--package",
        dest="packages",
        action="append",
        metavar="REQUIREMENT",
        help="search its releases, which --good and --bad then name; may be repeated",
    )
    bisect.add_argument("--good", metavar="REV", help="where it was fine (default: its baseline's)")
    bisect.add_argument(
        "--bad", metavar="REV", help="where it is worse (default: HEAD, or the installed release)"
    )
    dashboard.add_argument(
        "--port", type=int, metavar="N", help="default: 8501, or the next that is free"
    )
    return parser
