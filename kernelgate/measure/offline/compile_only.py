"""Making every Triton launch compile its kernel for another card, and not run it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kernelgate.measure import internals
from kernelgate.measure.identity.autotuning import describe_configuration, run_each_configuration
from kernelgate.measure.offline.resources import read_resources
from kernelgate.measure.offline.stand_in import standing_in, why_unloadable
from kernelgate.records.schema import CompiledKernel


class _Known:
    """Stands in for a kernel with known figures, and compiles it if its launcher looks inside."""

    def __init__(self, figures: CompiledKernel, compile_it: Callable[[], Any]) -> None:
        self._compiled = cache(compile_it)
        _give_figures(self, figures)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled(), name)

    def __getitem__(self, grid: Any) -> Any:
        return self._compiled()[grid]


@contextmanager
def compiling_only(
    arch: str, known: Sequence[CompiledKernel], kept: dict[str, Any] | None = None
) -> Iterator[list[CompiledKernel]]:
    """Gives a list to which each launch adds its kernel. One that is `known` is not compiled.

    `kept` gets Triton's own result of each compilation, by its key.
    """
    by_key = {kernel.compile_key: kernel for kernel in known}
    launched: list[CompiledKernel] = []

    def compile_if_new(compile_anew: Any, source: Any, target: Any, options: dict[str, Any]) -> Any:
        key = _compile_key(source, target, options)
        compile_it = partial(compile_anew, source, target=target, options=options)
        if key in by_key:
            return _Known(by_key[key], compile_it)
        compiled = compile_it()
        _give_figures(compiled, read_resources(compiled, arch, key))
        if kept is not None:
            kept[key] = compiled
        return compiled

    def compile_only(
        run: Any, function: Any, /, *arguments: Any, warmup: bool, **options: Any
    ) -> Any:
        compiled = run(function, *arguments, warmup=True, **options)
        if options.get("grid") != ():  # with that grid, a launcher only asks about a kernel
            launched.append(replace(compiled.figures, configuration=""))
        return compiled

    def compile_each(_run: Any, tuner: Any, /, *arguments: Any, **options: Any) -> None:
        launched.extend(_each_configuration(tuner, arguments, options, launched))

    with (
        standing_in(arch),
        internals.wrapping_launches(compile_only),
        internals.wrapping_compilations(compile_if_new),
        internals.wrapping_autotuners(compile_each),
    ):
        yield launched


def _give_figures(compiled: Any, figures: CompiledKernel) -> None:
    compiled.figures = figures
    compiled.n_spills = figures.spill_bytes // 4  # as a card's driver would say on loading it


def _each_configuration(
    tuner: Any,
    arguments: Sequence[Any],
    options: dict[str, Any],
    launched: list[CompiledKernel],
) -> list[CompiledKernel]:
    """A card may choose any that compiles and fits."""
    kernels = [
        replace(launched.pop(), configuration=describe_configuration(configuration))
        for configuration in run_each_configuration(tuner, arguments, options)
    ]
    return [one for one in kernels if not why_unloadable(one)] or kernels[:1]


def _compile_key(source: Any, target: Any, options: dict[str, Any]) -> str:
    """Make a key like Triton's own, but the same on every machine with this release."""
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
