"""Compiling exactly what each case would launch, for any architecture, with no GPU.

The real launcher runs on meta tensors under a stand-in driver. A signature written by hand would
lose the alignment facts that decide vector widths and register counts.
"""

import os
import re
import traceback
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import torch
from msgspec.structs import replace

from kernelgate.errors import CannotJudge, NothingToBuild
from kernelgate.file_kinds import holds_tests
from kernelgate.measure.cases.case import Misdeclared
from kernelgate.measure.cases.discovery import USER_CODE_FAILURES
from kernelgate.measure.identity.stale_copies import refuse_stale_copies
from kernelgate.measure.offline.compile_only import compiling_only
from kernelgate.measure.offline.stand_in import CARDS, USUAL_ARCHS, why_unloadable
from kernelgate.measure.offline.subjects import EndedEarly, subjects_in
from kernelgate.measure.process_count import room_for_processes
from kernelgate.progress import in_progress
from kernelgate.project import BUILT_IN_SUITE, stable_name
from kernelgate.pytest_items import takes_plain_tests
from kernelgate.records.git import commit_of
from kernelgate.records.schema import Build, BuildFailure, CompiledKernel
from kernelgate.signals import fresh_processes

# PyTorch has no one type of error for reading a meta tensor's values, or for asking for a GPU.
_NEEDS_A_DEVICE = re.compile(
    r"(?i)\bmeta\b|data-dependent|\bis_cuda\b|cuda (device|gpu|tensor|enabled)|nvidia driver"
    r"|StandInDriver|SimpleNamespace"
)
_LEAST_CASES_IN_A_SHARE = 4  # fewer do not pay for starting a process


def build(
    path: Path | None,
    archs: Sequence[str] = (),
    known: Sequence[CompiledKernel] = (),
    chosen: Collection[str] | None = None,
    prepare_process: Callable[[], object] | None = None,
) -> Build:
    """A kernel whose compiler input is that of a `known` one takes its figures, uncompiled."""
    archs = list(dict.fromkeys(archs or USUAL_ARCHS))
    refuse_unknown(archs)
    path = (path or BUILT_IN_SUITE).resolve()
    if holds_tests(path) and not takes_plain_tests():
        raise NothingToBuild(
            f"no file in {path} has a list named CASES, and only --plain-tests builds tests"
        )
    commit = commit_of(path)
    cores = len(os.sched_getaffinity(0))
    # Fresh processes, because Triton fixes at import whether it compiles or interprets.
    with fresh_processes(cores, prepare_process) as pool:
        shares: Sequence[Collection[str] | None] = [chosen]
        if cores >= 2 * len(archs):
            shares = pool.submit(_shares_of_cases, path, archs, chosen, cores).result()
        pending = [
            pool.submit(_build_for, path, arch, known, share) for arch in archs for share in shares
        ]
        parts = [part.result() for part in in_progress(pending, "Compiling")]
    whole = Build(
        triton=parts[0].triton,
        commit=commit,
        path=stable_name(path),
        is_filtered=chosen is not None,
        kernels=[kernel for part in parts for kernel in part.kernels],
        failures=[failure for part in parts for failure in part.failures],
        skipped=[one for part in parts for one in part.skipped],
        reused=sum(part.reused for part in parts),
    )
    if not whole.kernels and not whole.failures:
        why = [f"{one.case} needs a GPU: {one.message}" for one in whole.skipped[:1]]
        raise NothingToBuild(
            "\n".join(["no case launches a Triton kernel, so nothing was built", *why])
        )
    return whole


def refuse_unknown(archs: Sequence[str]) -> None:
    if unknown := [arch for arch in archs if arch not in CARDS]:
        if Path(unknown[0]).exists():
            raise CannotJudge(f"{unknown[0]} is a path, and no architecture. Put it before --arch.")
        raise CannotJudge(f"cannot build for {unknown[0]!r}. Choose from: {', '.join(CARDS)}")


def prepare_to_compile() -> None:
    """Call this before importing Triton. Line information stays on: it changes the registers."""
    os.environ.pop("TRITON_INTERPRET", None)


def _shares_of_cases(
    path: Path, archs: Sequence[str], chosen: Collection[str] | None, cores: int
) -> list[list[str]]:
    """Their ids, dealt out so that a process for each share and architecture fills the cores."""
    prepare_to_compile()
    with compiling_only(archs[0], []), subjects_in(path) as subjects:
        ids = [one.id for one in subjects if chosen is None or one.id in chosen]
    processes = min(cores, room_for_processes(torch.device("cpu"), case_bytes=0))
    count = max(min(processes // len(archs), len(ids) // _LEAST_CASES_IN_A_SHARE), 1)
    return [ids[first::count] for first in range(count)]


def _build_for(
    path: Path, arch: str, known: Sequence[CompiledKernel], chosen: Collection[str] | None
) -> Build:
    prepare_to_compile()
    import triton

    kernels: list[CompiledKernel] = []
    failures, skipped = [], []
    with compiling_only(arch, known) as launched, subjects_in(path) as subjects:
        for case_id, source, launch in subjects:
            if chosen is not None and case_id not in chosen:
                continue
            try:
                launch(launched)
            except Misdeclared as mistake:
                raise CannotJudge(f"{case_id}: {mistake}") from mistake
            except EndedEarly as error:
                when = f"after {len(launched)} kernels" if launched else "before any kernel"
                message = f"it stopped {when}, at {error}".partition("\n")[0]
                skipped.append(BuildFailure(case=case_id, arch=arch, message=message))
            except USER_CODE_FAILURES as error:
                if _needs_a_device(error):
                    message = describe_error(error).partition("\n")[0]
                    skipped.append(BuildFailure(case=case_id, arch=arch, message=message))
                    continue
                failures.append(
                    BuildFailure(case=case_id, arch=arch, message=describe_error(error))
                )
            kernels += [replace(one, case=case_id, file=stable_name(source)) for one in launched]
    refuse_stale_copies(path)
    failures += [
        BuildFailure(case=one.case, arch=arch, message=why)
        for one in kernels
        if (why := why_unloadable(one))
    ]
    keys = {kernel.compile_key for kernel in known}
    return Build(
        triton=triton.__version__,
        kernels=kernels,
        failures=failures,
        skipped=skipped,
        reused=sum(kernel.compile_key in keys for kernel in kernels),
    )


def _needs_a_device(error: BaseException) -> bool:
    from triton import TritonError

    # With the line that raised it, since an assertion may have no message.
    line = (
        traceback.extract_tb(error.__traceback__)[-1].line if type(error) is AssertionError else ""
    )
    return not isinstance(error, TritonError) and bool(_NEEDS_A_DEVICE.search(f"{error} {line}"))


def describe_error(error: BaseException) -> str:
    """Triton names the faulty line in the outer error, and the fault in its cause."""
    return "".join(traceback.format_exception(error, limit=0)).strip()
