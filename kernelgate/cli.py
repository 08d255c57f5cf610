"""The `kernelgate` command. Only `build` and `bench` load torch."""

import argparse
import importlib.util
import io
import os
import shlex
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import kernelgate
from kernelgate.errors import CannotJudge
from kernelgate.gate.accept import accept, as_baseline
from kernelgate.gate.build_report import print_build_report
from kernelgate.gate.report import json_report, markdown_report, print_report
from kernelgate.gate.text import print_line, printable
from kernelgate.gate.verdicts import Judgement, Status, Verdict, judge
from kernelgate.records.files import read_document, read_run, to_json, write_report
from kernelgate.records.schema import Run
from kernelgate.records.store import (
    Store,
    bench_in_progress,
    latest_local_run,
    prepare_local_folder,
    store_for_reading,
    store_for_writing,
)

_EXIT_CODES = {Status.PASSED: 0, Status.FAILED: 1, Status.UNJUDGED: 2}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a locale without "µ" must not cost the verdict
    options = _parser().parse_args(argv)
    try:
        return _EXIT_CODES[options.command(options)]
    except CannotJudge as error:
        message = "\n".join(map(printable, str(error).splitlines()))
        print(f"kernelgate: {message}", file=sys.stderr)
    except Exception:  # Python's own exit code, 1, would read as a regression
        traceback.print_exc()
    return _EXIT_CODES[Status.UNJUDGED]


def _build(options: argparse.Namespace) -> Status:
    from kernelgate.measure.offline import build

    result = build(options.path, options.arch)
    print_build_report(result)
    path = options.json or prepare_local_folder() / "build.json"
    write_report(path, to_json(result))
    print_line(f"Stored {path}")
    return Status.FAILED if result.failures else Status.PASSED


def _bench(options: argparse.Namespace) -> Status:
    with bench_in_progress():
        from kernelgate.measure.bench import run_benchmarks

        run = run_benchmarks(
            options.path, keyword=options.keyword, group=options.group, peers=not options.no_peers
        )
        print_line(f"Stored {Store(prepare_local_folder()).add_run(run)}")
    # Chosen first: recording may create the project's store, which has no baseline yet.
    store = store_for_reading(options.store)
    if options.record:
        print_line(f"Recorded {store_for_writing(options.store).add_run(run)}")
    judgement = judge(run, store.read_baseline(run.device))
    _report(judgement, options)
    return Status.PASSED if judgement.lacks_only_a_baseline else judgement.status


def _gate(options: argparse.Namespace) -> Status:
    run = read_run(options.run or latest_local_run())
    if options.baseline:
        document = read_document(options.baseline)
        judgement = judge(run, as_baseline(document) if isinstance(document, Run) else document)
    else:
        judgement = judge(run, store_for_reading(options.store).read_baseline(run.device))
    _report(judgement, options)
    return judgement.status


def _accept(options: argparse.Namespace) -> Status:
    run = read_run(options.run or latest_local_run())
    store = store_for_writing(options.store)
    previous = store.read_baseline(run.device)
    baseline = accept(run, previous, options.reason)
    run_path, baseline_path = store.add_run(run), store.write_baseline(baseline)
    for case in judge(run, previous).cases:
        what = "dropped" if case.verdict is Verdict.MISSING else f"accepted ({case.verdict})"
        print_line(f"{case.id}: {what}")
    print_line(f"Commit {baseline_path} and {run_path}")
    return Status.PASSED


def _dashboard(options: argparse.Namespace) -> Status:
    if importlib.util.find_spec("streamlit") is None:
        raise CannotJudge("the dashboard needs Streamlit: pip install streamlit")
    if options.store and not options.store.is_dir():
        raise CannotJudge(f"{options.store} is not a folder")
    app = Path(kernelgate.__path__[-1]) / "dashboard" / "app.py"
    port = [f"--server.port={options.port}"] if options.port else []
    store = ["--", f"--store={options.store}"] if options.store else []
    os.execv(sys.executable, [sys.executable, "-m", "streamlit", "run", str(app), *port, *store])


def _report(judgement: Judgement, options: argparse.Namespace) -> None:
    print_report(judgement)
    if Verdict.NEW in judgement.verdicts:
        named = {"": getattr(options, "run", None), "--store ": options.store}
        where = "".join(f" {flag}{shlex.quote(str(path))}" for flag, path in named.items() if path)
        print_line(
            f"New cases are not gated on {judgement.run.device.label} until they have a baseline: "
            f'kernelgate accept{where} --reason "First baseline"'
        )
    if options.json:
        write_report(options.json, json_report(judgement))
    if options.markdown:
        write_report(options.markdown, markdown_report(judgement))


def _report_path(text: str) -> Path:
    """`gate --json RUN` and `bench --json PATH` read well, and would overwrite what they name."""
    path = Path(text)
    is_stored = path.name == "baseline.json"
    with suppress(CannotJudge):
        is_stored = is_stored or (path.is_file() and bool(read_document(path)))
    if is_stored or path.suffix == ".py":
        raise argparse.ArgumentTypeError(f"a report would overwrite {path}, which is no report")
    return path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelgate",
        description=kernelgate.__doc__,
        epilog="Exit codes: 0 passed, 1 regression or wrong result, 2 could not judge.",
        allow_abbrev=False,  # an abbreviation in a script would break when a flag is added
    )
    parser.add_argument("--version", action="version", version=kernelgate.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: object, name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(command=function)
        return sub

    build = command(_build, "build", "Compile what each case would launch, with no GPU.")
    bench = command(_bench, "bench", "Check and time the cases, store the run, and judge it.")
    gate = command(_gate, "gate", "Judge a stored run against its card's baseline.")
    accept = command(_accept, "accept", "Make a stored run its card's baseline.")
    dashboard = command(_dashboard, "dashboard", "Show speed and precision over commits.")

    for sub in (build, bench):
        sub.add_argument(
            "path",
            nargs="?",
            type=Path,
            metavar="PATH",
            help="a file or folder of cases (default: the built-in suite)",
        )
    for sub in (gate, accept):
        sub.add_argument(
            "run",
            nargs="?",
            type=Path,
            metavar="RUN",
            help="a run file (default: the latest run made here)",
        )
    for sub in (bench, gate, accept, dashboard):
        sub.add_argument(
            "--store", type=Path, metavar="DIR", help="committed history (default: baselines/)"
        )
    for sub in (build, bench, gate):
        sub.add_argument(
            "--json", type=_report_path, metavar="FILE", help="write the table as JSON"
        )
    for sub in (bench, gate):
        sub.add_argument(
            "--markdown", type=_report_path, metavar="FILE", help="write it as Markdown"
        )

    build.add_argument(
        "--arch", nargs="+", action="extend", default=[], help="such as sm_90 (default: all six)"
    )
    bench.add_argument(
        "-k", dest="keyword", default="", metavar="EXPR", help="choose cases by name, as in pytest"
    )
    bench.add_argument("--group", default="all", help="choose by shape group: smoke, headline, all")
    bench.add_argument("--no-peers", action="store_true", help="time only kernel and copy floor")
    bench.add_argument("--record", action="store_true", help="add the run to committed history")
    gate.add_argument("--baseline", type=Path, metavar="FILE", help="another baseline, or a run")
    accept.add_argument("--reason", required=True, metavar="TEXT", help="why the baseline moves")
    dashboard.add_argument("--port", type=int, help="default: 8501, or the next that is free")
    return parser
