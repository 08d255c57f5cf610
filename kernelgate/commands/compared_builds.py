"""Holding one side's spills and access widths against the other's, which needs no GPU."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from kernelgate.commands.context import build_work_tree
from kernelgate.commands.options import Options
from kernelgate.commands.work_tree import judged_build
from kernelgate.errors import CannotJudge, NothingToBuild
from kernelgate.gate.builds import BuildJudgement, against_another, against_base
from kernelgate.gate.judgement import Status, Step
from kernelgate.records.schema import Build, CompiledKernel
from kernelgate.records.store import store_for_reading, store_for_writing
from kernelgate.report.builds import build_as_step, print_build_report
from kernelgate.runner.commits.checkout import Checkout
from kernelgate.runner.commits.compiling import build_of

_StepAndNotes = tuple[list[Step], list[str]]  # no step if there is nothing to build


def branch_build(options: Options, base: Checkout, head: Checkout, old_path: Path) -> _StepAndNotes:
    """Judge a branch against its build baseline, and against its merge base."""

    def judge() -> BuildJudgement:
        build_work_tree()
        judgement, _ = judged_build(options, options.archs, None, only_changed=True, side=head)
        before = _build_at(base, old_path, judgement.build)
        return against_base(judgement, before, _newly_accepted(base, judgement.build.triton))

    return _as_step(judge, options)


def compared_builds(
    options: Options, first: Checkout, second: Checkout, path: Path, ids: Collection[str]
) -> _StepAndNotes:
    def judge() -> BuildJudgement:
        known = store_for_reading(None).read_built_kernels()
        now = build_of(second, path, options.archs, known, ids)
        return against_another(now, _build_at(first, path, now, known))

    return _as_step(judge, options)


def _as_step(judge: Callable[[], BuildJudgement], options: Options) -> _StepAndNotes:
    try:
        judgement = judge()
    except NothingToBuild as error:
        return [], [f"The build was not judged: {error}"]
    except CannotJudge as error:
        return [Step("build", Status.UNJUDGED, (str(error),))], []
    if options.verbose:
        print_build_report(judgement)
    return [build_as_step(judgement)], []


def _build_at(
    base: Checkout, path: Path, now: Build, known: Sequence[CompiledKernel] = ()
) -> Build:
    """Build the same cases and architectures at the base. Only what differs is compiled."""
    archs, cases = sorted({one.arch for one in now.kernels}), {one.case for one in now.kernels}
    nothing = Build(triton=now.triton, kernels=[], failures=[])
    if not (cases and base.inside(path).exists()):
        return nothing
    try:
        return build_of(base, path, archs, [*now.kernels, *known], cases)
    except NothingToBuild:
        return nothing


def _newly_accepted(base: Checkout, triton: str) -> set[str]:
    """The cases whose build baseline the branch has moved, and which that one therefore judges."""
    own, inherited = (x.build_baseline_for(triton) for x in (store_for_writing(None), base.store))
    earlier = {one.accepted_at for one in inherited.acceptances} if inherited else set()
    acceptances = own.acceptances if own else []
    return {case for one in acceptances if one.accepted_at not in earlier for case in one.cases}
