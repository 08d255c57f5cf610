"""`explain`: how a case's source, results and machine code differ between two sides."""

from collections.abc import Sequence
from pathlib import Path

from kernelgate.commands.context import cases_path, project_settings
from kernelgate.commands.options import Options
from kernelgate.commands.sides import both_sides
from kernelgate.commands.wrong_project import refuse_wrong_store
from kernelgate.console import print_line, print_wrapped
from kernelgate.errors import CannotJudge
from kernelgate.explain.code_report import print_code_changes
from kernelgate.explain.compiling import listings_at
from kernelgate.explain.profile_report import print_profiles
from kernelgate.explain.profiling import profiles_at
from kernelgate.explain.results import results_at
from kernelgate.explain.source_report import print_source_changes
from kernelgate.gate.judgement import Status, Verdict
from kernelgate.records.schema import Commit
from kernelgate.records.store import store_for_reading
from kernelgate.report.sentences import words
from kernelgate.runner.commits.checkout import Checkout, find_commit, require_repository
from kernelgate.runner.commits.origin import commit_of_baseline
from kernelgate.runner.environments.accepted import undoing, upgrades_since
from kernelgate.runner.environments.environment import TODAYS, Wanted

DEFAULT_ARCH = "sm_90"


def explain(options: Options) -> Status:
    from kernelgate.measure.offline.build import refuse_unknown

    refuse_wrong_store(options.store)
    refuse_unknown([options.arch])
    path = cases_path(options)
    repository = require_repository(path)
    new = find_commit(repository, options.rev_b)
    if options.rev_a or options.with_a or options.with_b:
        old, for_old = find_commit(repository, options.rev_a or options.rev_b), TODAYS
    else:
        old, for_old = _accepted(options, path, new)
    with both_sides(options, repository, old, new, for_old) as sides:
        _explain(options, sides, path)
    return Status.PASSED


def _explain(options: Options, sides: Sequence[Checkout], path: Path) -> None:
    settings = project_settings()
    results = results_at(sides, path, options.case, settings)
    print_line(f"{options.case} for {options.arch}", "bold")
    for name, side in zip("AB", sides, strict=True):
        print_line(f"{name}: {side.title}")
    print_source_changes(*results.definitions, verbose=options.verbose)
    if results.fault or results.is_checked:
        print_line("")
    if results.fault:
        print_wrapped(f"{results.fault}: {words(*results.reasons)}", "red")
    elif results.is_checked:
        print_line("B is right, and no less precise than A.")
    has_other_results = results.fault in (Verdict.DRIFT, Verdict.WRONG)
    try:
        listings = listings_at(sides, path, options.case, options.arch)
        if not any(listings):
            raise CannotJudge(f"{options.case} launches no Triton kernel, so there is none to read")
        print_code_changes(*listings, only_arithmetic=has_other_results, verbose=options.verbose)
    except CannotJudge as error:
        print_line(f"No compiled code: {error}", "yellow")
    if options.verbose or not results.fault:
        try:
            seconds = settings.case_timeout_s
            print_profiles(*(profiles_at(side, path, options.case, seconds) for side in sides))
        except CannotJudge as error:
            print_line(f"No figures from Nsight Compute: {error}", "yellow")


def _accepted(options: Options, path: Path, tip: Commit) -> tuple[Commit, Wanted]:
    """Choose among the case's baselines: this architecture's, with today's packages, the latest."""
    origins = [
        (baseline.device.arch == options.arch, upgrades_since(case, origin), origin, case)
        for baseline in store_for_reading(options.store).read_baselines()
        for case in baseline.cases
        if case.id == options.case and (origin := baseline.acceptances_by_case().get(case.id))
    ]
    if not origins:
        raise CannotJudge(f"no baseline has a case {options.case!r}. Give its whole id, and REV_A.")
    _, upgrades, origin, case = max(origins, key=lambda x: (x[0], not x[1], x[2].accepted_at))
    seconds = project_settings().case_timeout_s
    commit = commit_of_baseline(require_repository(path), origin, [case], seconds, tip.id)
    return commit, TODAYS if options.todays_packages else undoing(upgrades, [case])
