"""Compiling exactly what each case would launch, for any architecture, with no GPU.

The real launcher runs on meta tensors under a stand-in driver. A signature written by hand would
lose the alignment facts that decide vector widths and register counts.
"""

import hashlib
import multiprocessing
import os
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from msgspec.structs import replace
from rich.console import Console
from rich.progress import track

from kernelgate.errors import CannotJudge
from kernelgate.measure.discovery import USER_CODE_FAILURES, load_suite
from kernelgate.measure.resources import read_resources
from kernelgate.measure.shadowing import refuse_stale_copies
from kernelgate.measure.tensors import TensorFactory
from kernelgate.project import BUILT_IN_SUITE, stable_name
from kernelgate.records.git import commit_of
from kernelgate.records.schema import Build, BuildFailure, CompiledKernel


class CardSize(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # the most that one program may have


# Launch rules may depend on the card, so a common one stands for each architecture.
CARDS = {
    "sm_80": CardSize(108, 163 * 1024),  # A100
    "sm_89": CardSize(142, 99 * 1024),  # L40S
    "sm_90": CardSize(132, 227 * 1024),  # H100 SXM
    "sm_100": CardSize(148, 227 * 1024),  # B200
    "sm_120": CardSize(170, 99 * 1024),  # RTX 5090
    "gfx942": CardSize(304, 64 * 1024),  # MI300X
}


def build(
    path: Path | None, archs: Sequence[str] = (), known: Sequence[CompiledKernel] = ()
) -> Build:
    """A kernel whose compiler input is that of a `known` one takes its figures, uncompiled."""
    archs = list(dict.fromkeys(archs or CARDS))
    if unknown := [arch for arch in archs if arch not in CARDS]:
        raise CannotJudge(f"cannot build for {unknown[0]!r}. Choose from: {', '.join(CARDS)}")
    path = (path or BUILT_IN_SUITE).resolve()
    commit = commit_of(path)
    workers = min(len(archs), len(os.sched_getaffinity(0)))
    # Fresh processes, because Triton fixes at import whether it compiles or interprets.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        pending = pool.map(_build_for, repeat(path), archs, repeat(known))
        parts = list(track(pending, "Compiling", len(archs), console=Console(stderr=True)))
    whole = Build(
        triton=parts[0].triton,
        commit=commit,
        path=stable_name(path),
        kernels=[kernel for part in parts for kernel in part.kernels],
        failures=[failure for part in parts for failure in part.failures],
        reused=sum(part.reused for part in parts),
    )
    if not whole.kernels and not whole.failures:
        raise CannotJudge("no case launches a Triton kernel, so nothing was built")
    return whole


@dataclass(frozen=True)
class _StandInDriver:
    arch: str
    compiles_only = True  # lets the launchers accept meta tensors

    @property
    def size(self) -> CardSize:
        return CARDS[self.arch]

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        if self.arch.startswith("gfx"):
            return GPUTarget("hip", self.arch, 64)
        return GPUTarget("cuda", int(self.arch.removeprefix("sm_")), 32)

    def get_current_device(self) -> str:
        return self.arch  # Triton keeps one cache of kernels for each

    def get_current_stream(self, device: str) -> int:
        return 0


def _build_for(path: Path, arch: str, known: Sequence[CompiledKernel]) -> Build:
    os.environ.pop("TRITON_INTERPRET", None)
    # So that the code's hash does not depend on paths, comments or line numbers.
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    import triton

    triton.runtime.driver.set_active(_StandInDriver(arch))
    run, compile_anew, launched = triton.JITFunction.run, triton.compiler.compile, []
    by_key = {kernel.compile_key: kernel for kernel in known}

    def compile_if_new(source: Any, target: Any, options: dict[str, Any]) -> Any:
        key = _compile_key(source, target, options)
        if key in by_key:
            return by_key[key]
        compiled = compile_anew(source, target=target, options=options)
        compiled.figures = read_resources(compiled, arch, key)
        return compiled

    def compile_only(function: Any, *arguments: Any, warmup: bool, **options: Any) -> Any:
        launched.append(run(function, *arguments, warmup=True, **options))
        return launched[-1]

    kernels: list[CompiledKernel] = []
    failures = []
    with (
        patch.object(triton.JITFunction, "run", compile_only),
        patch.object(triton.compiler, "compile", compile_if_new),
    ):
        files = load_suite(path).files
        for file, case in [
            (stable_name(source), case) for source in files for case in files[source]
        ]:
            launched.clear()
            try:
                case.kernel(**case.arguments(TensorFactory("meta", guarded=False)))
            except USER_CODE_FAILURES as error:
                failures.append(BuildFailure(case=case.id, arch=arch, message=_describe(error)))
            kernels += [
                replace(getattr(one, "figures", one), case=case.id, file=file) for one in launched
            ]
    refuse_stale_copies(path)
    for kernel in kernels:
        if kernel.shared_bytes > CARDS[arch].shared_bytes:
            message = (
                f"{kernel.kernel} needs {kernel.shared_bytes} bytes of shared memory, "
                f"and {arch} has {CARDS[arch].shared_bytes}"
            )
            failures.append(BuildFailure(case=kernel.case, arch=arch, message=message))
    reused = sum(kernel.compile_key in by_key for kernel in kernels)
    return Build(triton=triton.__version__, kernels=kernels, failures=failures, reused=reused)


def _compile_key(source: Any, target: Any, options: dict[str, Any]) -> str:
    """As Triton's own cache key, but the same on every machine that has this release of Triton."""
    import triton
    from triton.compiler.compiler import get_cache_invalidating_env_vars, make_backend

    libraries = [(name, _digest(Path(file).read_bytes())) for name, file in options["extern_libs"]]
    parts = (
        (triton.__version__, make_backend(target).hash(), source.hash()),
        sorted((options | {"extern_libs": libraries}).items()),
        sorted(get_cache_invalidating_env_vars().items()),
    )
    return _digest(repr(parts).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _describe(error: BaseException) -> str:
    """Triton names the faulty line in the outer error, and the fault in its cause."""
    return "".join(traceback.format_exception(error, limit=0)).strip()
