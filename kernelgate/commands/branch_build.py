"""`check`'s build: the branch's code against its build baseline, and against the merge base's."""

from pathlib import Path

from kernelgate.commands.context import build_work_tree
from kernelgate.commands.options import Options
from kernelgate.commands.work_tree import judged_build
from kernelgate.errors import CannotJudge, NothingToBuild
from kernelgate.gate.builds import against_base
from kernelgate.gate.judgement import Status, Step
from kernelgate.records.schema import Build
from kernelgate.records.store import store_for_writing
from kernelgate.report.builds import build_as_step, print_build_report
from kernelgate.runner.commits.checkout import Checkout


def build_step(options: Options, base: Checkout, old_path: Path) -> tuple[list[Step], list[str]]:
    """The step, if there is anything to build, and notes."""
    try:
        build_work_tree()
        judgement, _ = judged_build(options, options.archs, None, only_changed=True)
        before = _build_at(base, old_path, judgement.build)
    except NothingToBuild as error:
        return [], [f"The build was not judged: {error}"]
    except CannotJudge as error:
        return [Step("build", Status.UNJUDGED, (str(error),))], []
    judgement = against_base(judgement, before, _newly_accepted(base, judgement.build.triton))
    print_build_report(judgement)
    return [build_as_step(judgement)], []


def _build_at(base: Checkout, path: Path, now: Build) -> Build:
    """Build the same cases and architectures at the base. Only what differs is compiled."""
    from kernelgate.measure.offline.build import build as compile_cases

    archs, cases = sorted({one.arch for one in now.kernels}), {one.case for one in now.kernels}
    nothing = Build(triton=now.triton, kernels=[], failures=[])
    if not (cases and base.inside(path).exists()):
        return nothing
    try:
        return compile_cases(base.inside(path), archs, now.kernels, cases, base.enter)
    except NothingToBuild:
        return nothing
    except CannotJudge as error:
        raise CannotJudge(f"at {base.commit.label}, {error}") from error


def _newly_accepted(base: Checkout, triton: str) -> set[str]:
    """The cases whose build baseline the branch has moved, and which that one therefore judges."""
    own, inherited = (x.build_baseline_for(triton) for x in (store_for_writing(None), base.store))
    earlier = {one.accepted_at for one in inherited.acceptances} if inherited else set()
    acceptances = own.acceptances if own else []
    return {case for one in acceptances if one.accepted_at not in earlier for case in one.cases}
