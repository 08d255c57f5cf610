"""Every patch that measuring makes to another library, and the private names that it reads.

Triton is imported only inside the functions, since its interpreter must be chosen before that.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

import torch

Patch = AbstractContextManager[object]
Wrapper = Callable[..., Any]  # gets the original function, and then its arguments


def wrapping_launches(wrapper: Wrapper) -> Patch:
    import triton

    return _wrapping(triton.JITFunction, "run", wrapper)


def wrapping_autotuners(wrapper: Wrapper) -> Patch:
    from triton.runtime.autotuner import Autotuner

    return _wrapping(Autotuner, "run", wrapper)


def wrapping_compilations(wrapper: Wrapper) -> Patch:
    import triton

    return _wrapping(triton.compiler, "compile", wrapper)


def with_a_launch_hook() -> Patch:
    """The built-in kernels go through Triton's dispatch only while one is set."""
    from triton import knobs

    return patch.object(knobs.runtime.launch_enter_hook, "calls", [lambda _metadata: None])


def raising_in_events(method: str, error: type[BaseException]) -> Patch:
    return patch.object(torch.cuda.Event, method, side_effect=error)


def replacing_in_cuda(**functions: Any) -> Patch:
    replaced: Patch = patch.multiple(torch.cuda, **functions)
    return replaced


def replacing_the_benchmark_fixture(call: Wrapper, pedantic: Wrapper) -> Patch:
    from pytest_benchmark.fixture import BenchmarkFixture

    return patch.multiple(BenchmarkFixture, __call__=call, pedantic=pedantic)


def make_cache_keys_steady() -> None:
    """Triton 3.6's key for a kernel depends on which other kernels the process has launched.

    It reads a called function's constants before it has looked for them. So a kernel that one
    process compiled would often be compiled again by the next.
    """
    from triton.runtime import jit

    finder = getattr(jit, "DependenciesFinder", None)
    if finder and (add_callee := getattr(finder, "_update_hash", None)):
        finder._update_hash = lambda own, callee: callee.cache_key and add_callee(own, callee)


def make_triton_truncate() -> None:
    """Plant a fault: every cast from fp32 to 16 bits rounds towards zero. Use another cache."""
    from triton.language.semantic import TritonSemantic

    cast = TritonSemantic.cast

    def truncating(self: Any, value: Any, target: Any, fp_downcast_rounding: Any = None) -> Any:
        if value.type.scalar.is_fp32() and (target.scalar.is_bf16() or target.scalar.is_fp16()):
            fp_downcast_rounding = "rtz"
        return cast(self, value, target, fp_downcast_rounding)

    TritonSemantic.cast = truncating


class CompilationCounter:
    """Counts what this process has not found in Triton's cache or in Inductor's."""

    def __init__(self) -> None:
        from triton import knobs

        self._of_triton = 0
        knobs.compilation.listener = self._note

    @property
    def count(self) -> int:
        # Importing it would take seconds, and without it nothing has gone through Inductor.
        dynamo = sys.modules.get("torch._dynamo.utils")
        of_inductor: int = dynamo.counters["inductor"]["fxgraph_cache_miss"] if dynamo else 0
        return self._of_triton + of_inductor

    def _note(self, *, cache_hit: bool, **_: Any) -> None:
        self._of_triton += not cache_hit


@contextmanager
def _wrapping(owner: object, name: str, wrapper: Wrapper) -> Iterator[None]:
    original = getattr(owner, name)
    with patch.object(owner, name, lambda *values, **named: wrapper(original, *values, **named)):
        yield
