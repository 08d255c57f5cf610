"""`gate`, `accept` and `import`: the commands that work on stored files."""

from pathlib import Path

from kernelgate.commands.context import project_settings
from kernelgate.commands.options import Options
from kernelgate.commands.packaging import keep_installable
from kernelgate.commands.reports import replacing_reports, report_against_baseline, report_build
from kernelgate.commands.wrong_project import refuse_wrong_store
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate import accept as accepting
from kernelgate.gate.builds import accept_build, judge_build
from kernelgate.gate.judgement import Status
from kernelgate.gate.verdicts import judge
from kernelgate.project import project_root
from kernelgate.records.latest import latest_local_run
from kernelgate.records.plain import read_given
from kernelgate.records.runs_branch import RunsBranch
from kernelgate.records.schema import Baseline, Build, BuildBaseline, Run
from kernelgate.records.store import Store, store_for_reading, store_for_writing
from kernelgate.records.toolchains import toolchain_of
from kernelgate.report.accepted import print_moves
from kernelgate.report.sentences import words

_NOTHING_CHANGED = "Nothing changed, so the baseline stays."


def gate(options: Options) -> Status:
    for output in filter(None, (options.json, options.markdown, options.junit)):
        if output.resolve() in [path.resolve() for path in (options.run, options.baseline) if path]:
            raise CannotJudge(f"a report would overwrite {output}, which is being judged")
    with replacing_reports(options):
        return _gate(options)


def _gate(options: Options) -> Status:
    refuse_wrong_store(options.store)
    judged, store = _run_or_build(options.run), store_for_reading(options.store)
    given = read_given(options.baseline) if options.baseline else None
    if isinstance(given, Run):
        given = accepting.as_baseline(given)
    if isinstance(judged, Build) and isinstance(given, BuildBaseline | None):
        if options.json or options.markdown or options.junit:
            raise CannotJudge("--json, --markdown and --junit are for runs, and this is a build")
        built = judge_build(judged, given or store.build_baseline_for(judged.triton))
        report_build(built, options.run, options.store)
        return built.status
    if isinstance(judged, Run) and isinstance(given, Baseline | None):
        if options.require_gpu and not judged.device.is_gpu:
            raise CannotJudge(
                f"--require-gpu: this run is from {judged.device.label}, which is no GPU"
            )
        judgement = judge(judged, given or store.baseline_for(judged), project_settings())
        return report_against_baseline(judgement, options)
    assert given
    raise CannotJudge(
        f"{options.baseline} is a {given.kind_name}, which cannot judge a {judged.kind_name}"
    )


def accept(options: Options) -> Status:
    try:
        return _accept(options)
    except accepting.Unacceptable as error:
        raise CannotJudge(f"{error}: {words(*error.case.reasons)}") from error


def _accept(options: Options) -> Status:
    accepted, store = _run_or_build(options.run), store_for_writing(options.store)
    if not store.root.exists():
        # Refuse before the lock creates the folder, which would hide the packaged baselines.
        if isinstance(accepted, Run):
            accepting.accept(accepted, None, options.reason, options.cases)
        else:
            accept_build(accepted, None, options.reason, options.cases)
    with store.locked():
        if isinstance(accepted, Run):
            _accept_run(accepted, store, options)
        else:
            _accept_build(accepted, store, options)
    keep_installable(project_root(store.root))
    print_line(f"Commit {store.root}")
    return Status.PASSED


def import_runs(options: Options) -> Status:
    runs = []
    for path in options.files:  # all are read before any is written
        document = read_given(path)
        if not isinstance(document, Run) or not document.cases:
            raise CannotJudge(f"{path} is not a run with at least one case; nothing was imported")
        runs.append(document)
    store = store_for_writing(options.store)
    for path, run in zip(options.files, runs, strict=True):
        is_known = store.run_path(run).exists()
        print_line(f"{path}: {'already in' if is_known else 'stored as'} {store.add_run(run)}")
    return Status.PASSED


def _accept_run(run: Run, store: Store, options: Options) -> None:
    previous = store.baseline_for(run)
    settings = project_settings()
    accepted = accepting.accept(run, previous, options.reason, options.cases, settings)
    for earlier in previous.acceptances if previous else ():
        if earlier.run_id == run.id:
            count = len({*earlier.cases, *earlier.untimed_cases})
            print_line(f"Cases that an earlier `accept` took from this run: {count}.")
    # The run first, so that a baseline never names one that history lacks.
    store.add_run(run)
    if accepted.baseline is not previous:
        _write(accepted.baseline, store)
    print_moves(accepted.moves, run.device, settings)
    for case in accepted.unfit:
        print_line(f"{case.id}: not accepted: {case.verdict}: {words(*case.reasons)}", "red")
    if previous and (old := toolchain_of(previous)).differs_from(toolchain_of(accepted.baseline)):
        print_line(f"{toolchain_of(run).label} now has a baseline of its own. {old.label}'s stays.")
    if not accepted.moves:
        print_line(f"{_NOTHING_CHANGED} --case takes a case all the same.")


def _accept_build(build: Build, store: Store, options: Options) -> None:
    previous = store.build_baseline_for(build.triton)
    baseline = accept_build(build, previous, options.reason, options.cases)
    if baseline is previous:
        print_line(_NOTHING_CHANGED)
    else:
        _write(baseline, store)


def _write(baseline: Baseline | BuildBaseline, store: Store) -> None:
    try:
        store.write_baseline(baseline)
    except CannotJudge as error:
        raise CannotJudge(f"{error}\nThe baseline has not moved. Run the command again.") from error


def _run_or_build(path: Path | None) -> Run | Build:
    path = path or latest_local_run()
    if not path.exists():
        path = RunsBranch(project_root(), store_for_writing(None)).copy_of(path) or path
    document = read_given(path)
    if not isinstance(document, Run | Build):
        raise CannotJudge(f"{path} is a {document.kind_name}, where a run was expected")
    return document
