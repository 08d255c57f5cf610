"""Judging and accepting a build, against the build baseline that its Triton is given."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernelgate.errors import CannotJudge
from kernelgate.gate.accept import moment_after, refuse_unfit
from kernelgate.gate.judgement import Status
from kernelgate.gate.reasons import Reason, Why
from kernelgate.patterns import named_by
from kernelgate.project import covers
from kernelgate.records.schema import (
    Build,
    BuildAcceptance,
    BuildBaseline,
    CompiledKernel,
)
from kernelgate.records.toolchains import Toolchain

_ByTarget = dict[tuple[str, str], list[CompiledKernel]]  # by case and architecture


class Regression(NamedTuple):
    case: str
    arch: str
    reason: Reason


@dataclass(frozen=True)
class BuildJudgement:
    build: Build
    regressions: list[Regression]
    new_cases: list[str]  # those that lack a baseline for some architecture
    borrowed_from: str = ""  # the baseline's Triton, if that is another minor release

    @property
    def status(self) -> Status:
        if self.build.failures or self.regressions:
            return Status.FAILED
        return Status.UNJUDGED if self.new_cases or not self.build.kernels else Status.PASSED


def judge_build(build: Build, baseline: BuildBaseline | None) -> BuildJudgement:
    built, accepted = _by_target(build.kernels), _by_target(_asked_for(build, baseline))
    gated_archs = {arch for _, arch in accepted}
    regressions = [
        Regression(case, arch, fault)
        for (case, arch), kernels in built.items()
        if arch in gated_archs
        for fault in regressions_among(kernels, accepted.get((case, arch), []))
    ]
    failed = {(failure.case, failure.arch) for failure in build.failures}
    regressions += [
        Regression(case, arch, Why.NO_LAUNCH())
        for case, arch in accepted
        if (case, arch) not in built and (case, arch) not in failed
    ]
    new_cases = list(dict.fromkeys(case for case, arch in built if (case, arch) not in accepted))
    borrowed_from = baseline.triton if baseline and not _is_own(baseline, build) else ""
    return BuildJudgement(build, regressions, new_cases, borrowed_from)


def against_base(
    judgement: BuildJudgement, base: Build, accepted: Container[str]
) -> BuildJudgement:
    """Add what has got worse since the merge base, except in the `accepted` cases."""
    known = {(failure.case, failure.arch) for failure in judgement.regressions}
    regressions = [
        Regression(case, arch, Why.SINCE_THE_MERGE_BASE(fault=fault))
        for case, arch, fault in against_another(judgement.build, base).regressions
        if case not in accepted and (case, arch) not in known
    ]
    # A case that is new, and compiles, has nothing more to be held against.
    return replace(judgement, regressions=[*judgement.regressions, *regressions], new_cases=[])


def against_another(build: Build, other: Build) -> BuildJudgement:
    """Judge by what another side compiles."""
    before = _by_target(other.kernels)
    regressions = [
        Regression(case, arch, fault)
        for (case, arch), kernels in _by_target(build.kernels).items()
        for fault in regressions_among(kernels, before.get((case, arch), []))
    ]
    return BuildJudgement(build, regressions, new_cases=[])


def accept_build(
    build: Build, previous: BuildBaseline | None, reason: str, patterns: Sequence[str] = ()
) -> BuildBaseline:
    """`previous` itself, if nothing changed."""
    refuse_unfit(reason, build.commit)
    outdated = _asked_for(build, previous)
    cases = {kernel.case for kernel in (*build.kernels, *outdated)}
    cases |= {failure.case for failure in build.failures}
    chosen = named_by(patterns, cases, "of this build")
    for failure in build.failures:
        if failure.case in chosen:
            raise CannotJudge(f"cannot accept {failure.case}: it does not build for {failure.arch}")
    replaced = {kernel for kernel in outdated if kernel.case in chosen}
    kept = [kernel for kernel in (previous.kernels if previous else []) if kernel not in replaced]
    taken = [kernel for kernel in build.kernels if kernel.case in chosen]
    kernels = sorted([*kept, *taken], key=lambda kernel: (kernel.case, kernel.arch))
    if previous and kernels == previous.kernels and _is_own(previous, build):
        return previous
    earlier = previous.acceptances if previous else []
    changed = sorted({kernel.case for kernel in replaced ^ set(taken)})
    acceptance = BuildAcceptance(
        accepted_at=moment_after(earlier), reason=reason.strip(), commit=build.commit, cases=changed
    )
    acceptances = [*earlier, acceptance]
    return BuildBaseline(triton=build.triton, acceptances=acceptances, kernels=kernels)


def _is_own(baseline: BuildBaseline, build: Build) -> bool:
    return Toolchain.of_triton(baseline.triton) == Toolchain.of_triton(build.triton)


def _asked_for(build: Build, baseline: BuildBaseline | None) -> list[CompiledKernel]:
    """The baseline's kernels that this build should have."""
    targets = {(entry.case, entry.arch) for entry in build.kernels}
    targets |= {(entry.case, entry.arch) for entry in (*build.failures, *build.skipped)}
    cases, archs = {case for case, _ in targets}, {arch for _, arch in targets}
    return [
        kernel
        for kernel in (baseline.kernels if baseline else [])
        if kernel.arch in archs
        and (kernel.case in cases or (not build.is_filtered and covers(build.path, kernel.file)))
    ]


def _by_target(kernels: list[CompiledKernel]) -> _ByTarget:
    grouped: _ByTarget = defaultdict(list)
    for kernel in kernels:
        grouped[kernel.case, kernel.arch].append(kernel)
    return dict(grouped)


def regressions_among(
    kernels: list[CompiledKernel], accepted: list[CompiledKernel]
) -> Iterator[Reason]:
    unmatched, names = list(accepted), {kernel.kernel for kernel in kernels}
    labels = {kernel.label for kernel in kernels}
    for new in kernels:
        # By name, and otherwise in order, so that renaming or retuning a kernel hides nothing.
        gone = [old for old in unmatched if old.label not in labels]
        candidates = [old for old in unmatched if old.label == new.label]
        candidates += [old for old in gone if old.kernel == new.kernel]
        candidates += [old for old in gone if old.kernel not in names]
        if not candidates:
            if new.spill_bytes:
                yield Why.NEW_AND_SPILLS(now=new)
            continue
        unmatched.remove(old := candidates[0])
        faults = [
            Why.NARROWER_ACCESS(access=access, before=before, now=now)
            for access, before, now in (
                ("load", old.load_bytes, new.load_bytes),
                ("store", old.store_bytes, new.store_bytes),
            )
            if now < before
        ]
        if new.spill_bytes > old.spill_bytes:
            faults.append(Why.MORE_SPILLS(before=old.spill_bytes, now=new.spill_bytes))
        if faults:
            yield Why.WORSE_CODE(before=old, now=new, faults=faults)
