"""`explain`: how a case's compiled code, and how it runs, differ between two commits."""

from pathlib import Path

from kernelgate.commands.context import cases_path, project_settings
from kernelgate.commands.options import Options
from kernelgate.commands.wrong_project import refuse_wrong_store
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.explain.code_report import print_code_changes
from kernelgate.explain.compiling import listings_at
from kernelgate.explain.profile_report import print_profiles
from kernelgate.explain.profiling import profiles_at
from kernelgate.gate.judgement import Status
from kernelgate.records.messages import Listing, Profile
from kernelgate.records.schema import Commit
from kernelgate.records.store import store_for_reading
from kernelgate.runner.commits.checkout import find_commit, require_repository
from kernelgate.runner.commits.origin import commit_of_baseline

DEFAULT_ARCH = "sm_90"


def explain(options: Options) -> Status:
    from kernelgate.measure.offline.build import refuse_unknown

    refuse_wrong_store(options.store)
    refuse_unknown([options.arch])
    path = cases_path(options)
    repository = require_repository(path)
    new = find_commit(repository, options.rev_b)
    old = find_commit(repository, options.rev_a) if options.rev_a else _accepted(options, path, new)
    listings: list[list[Listing]] = []
    profiles: list[list[Profile]] = []
    lacks = []
    try:
        listings = listings_at(repository, [old, new], path, options.case, options.arch)
        if not any(listings):
            raise CannotJudge(f"{options.case} launches no Triton kernel, so there is none to read")
    except CannotJudge as error:
        lacks.append(f"No compiled code: {error}")
    try:
        seconds = project_settings().case_timeout_s
        profiles = [profiles_at(repository, one, path, options.case, seconds) for one in (old, new)]
    except CannotJudge as error:
        lacks.append(f"No figures from Nsight Compute: {error}")
    if not (any(listings) or profiles):
        raise CannotJudge("\n".join(lacks))

    print_line(f"{options.case} for {options.arch}" if any(listings) else options.case, "bold")
    for name, commit in (("A", old), ("B", new)):
        print_line(f"{name}: {commit.label} {commit.subject}")
    if any(listings):
        print_code_changes(*listings)
    if profiles:
        print_profiles(*profiles)
    for lack in lacks:
        print_line(lack, "yellow")
    return Status.PASSED


def _accepted(options: Options, path: Path, tip: Commit) -> Commit:
    """The commit of the case's latest baseline, on this architecture if it has one there."""
    origins = [
        ((baseline.device.arch == options.arch, origin.accepted_at), origin, case)
        for baseline in store_for_reading(options.store).read_baselines()
        for case in baseline.cases
        if case.id == options.case and (origin := baseline.acceptances_by_case().get(case.id))
    ]
    if not origins:
        raise CannotJudge(f"no baseline has a case {options.case!r}. Give its whole id, and REV_A.")
    _, origin, case = max(origins, key=lambda one: one[0])
    seconds = project_settings().case_timeout_s
    return commit_of_baseline(require_repository(path), origin, [case], seconds, tip.id)
