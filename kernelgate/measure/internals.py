"""Every patch that measuring makes to another library, and the private names that it reads.

Triton is imported only inside the functions, since its interpreter must be chosen before that.
"""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any
from unittest.mock import patch

import pytest
import torch

__tracebackhide__ = True  # from pytest's report of a test that failed

Patch = AbstractContextManager[object]
Wrapper = Callable[..., Any]  # gets the original function, and then its arguments


def wrapping_launches(wrapper: Wrapper) -> Patch:
    import triton

    return _wrapping(triton.JITFunction, "run", wrapper)


def wrapping_interpreted_launches(wrapper: Wrapper) -> Patch:
    from triton import knobs

    if not knobs.runtime.interpret:
        return nullcontext()
    from triton.runtime.interpreter import InterpretedFunction

    return _wrapping(InterpretedFunction, "run", wrapper)


def wrapping_autotuners(wrapper: Wrapper) -> Patch:
    from triton.runtime.autotuner import Autotuner

    return _wrapping(Autotuner, "run", wrapper)


@contextmanager
def answering_autotuners(time_of: Wrapper) -> Iterator[None]:
    """`time_of` gives each configuration's times. The cache on disk is neither read nor written."""
    from triton.runtime.autotuner import Autotuner

    def without_the_disk(tuner: Any, key: Any, configurations: Any, choose: Wrapper) -> bool:
        choose()
        return False

    with (
        _wrapping(Autotuner, "_bench", time_of),
        patch.object(Autotuner, "check_disk_cache", without_the_disk),
    ):
        yield


def trial_launch(
    bench: Wrapper, tuner: Any, values: Sequence[Any], options: dict[str, Any], configuration: Any
) -> Wrapper:
    """Give the call that the autotuner would time, with the hooks that restore its tensors."""
    with patch.dict(vars(tuner), do_bench=lambda call, quantiles: call):
        launch: Wrapper = bench(tuner, *values, config=configuration, **options)
    return launch


def wrapping_compilations(wrapper: Wrapper) -> Patch:
    import triton

    return _wrapping(triton.compiler, "compile", wrapper)


def with_a_launch_hook() -> Patch:
    """The built-in kernels go through Triton's dispatch only while one is set."""
    from triton import knobs

    return patch.object(knobs.runtime.launch_enter_hook, "calls", [lambda _metadata: None])


def raising_in_events(method: str, error: type[BaseException]) -> Patch:
    return patch.object(torch.cuda.Event, method, side_effect=error)


def wrapping_event_records(wrapper: Wrapper) -> Patch:
    return _wrapping(torch.cuda.Event, "record", wrapper)


def wrapping_inductors_timer(wrapper: Wrapper) -> Patch:
    from torch._inductor.runtime.benchmarking import benchmarker

    return _wrapping(type(benchmarker), "benchmark_gpu", wrapper)


def wrapping_the_device_clock(wrapper: Wrapper) -> Patch:
    return _wrapping(torch.cuda.Event, "elapsed_time", wrapper)


def replacing_in_cuda(**functions: Any) -> Patch:
    replaced: Patch = patch.multiple(torch.cuda, **functions)
    return replaced


@contextmanager
def wrapping_triton_timers(wrapper: Wrapper) -> Iterator[None]:
    from triton import testing

    with _wrapping(testing, "do_bench", wrapper), _wrapping(testing, "do_bench_cudagraph", wrapper):
        yield


def as_triton_answers(milliseconds: list[float], quantiles: Any, return_mode: str) -> Any:
    from triton import testing

    return testing._summarize_statistics(milliseconds, quantiles, return_mode)


def wrapping_perf_reports(at_a_point: Wrapper) -> Patch:
    """`at_a_point` gets the report, its benchmark and the arguments, in place of its function."""
    from triton.testing import Mark

    def run_watched(run: Wrapper, report: Any, benchmark: Any, /, *rest: Any, **named: Any) -> Any:
        watched = copy.copy(report)
        watched.fn = lambda **given: at_a_point(report, benchmark, given)
        return run(watched, benchmark, *rest, **named)

    return _wrapping(Mark, "_run", run_watched)


@contextmanager
def wrapping_torch_timers(wrapper: Wrapper) -> Iterator[None]:
    from torch.utils.benchmark import Timer

    with ExitStack() as stack:
        for name in ("timeit", "blocked_autorange", "adaptive_autorange"):
            stack.enter_context(_wrapping(Timer, name, wrapper))
        yield


def python_task_of(timer: Any) -> tuple[Any, dict[str, Any]] | None:
    """Give the statement and labels of a `torch.utils.benchmark.Timer`, and its variables."""
    return (timer._task_spec, dict(timer._globals)) if timer._language.name == "PYTHON" else None


def replacing_the_benchmark_fixture(call: Wrapper, pedantic: Wrapper) -> Patch:
    from pytest_benchmark.fixture import BenchmarkFixture

    return patch.multiple(BenchmarkFixture, __call__=call, pedantic=pedantic)


@contextmanager
def with_cuda_meaning(device: str) -> Iterator[None]:
    """Make tensors there in place of on "cuda". A function mode would miss backward passes."""
    from torch.jit._builtins import _find_builtin, _register_builtin
    from torch.utils._device import _device_constructors

    def moved(value: Any) -> Any:
        kind = value.type if isinstance(value, torch.device) else value
        return device if isinstance(kind, str) and kind.partition(":")[0] == "cuda" else value

    def moving(function: Wrapper) -> Wrapper:
        @functools.wraps(function)
        def wrapper(*values: Any, **named: Any) -> Any:
            if "device" in named:
                named["device"] = device if type(named["device"]) is int else moved(named["device"])
            return function(*(map(moved, values) if function.__name__ == "to" else values), **named)

        if operator := _find_builtin(function):
            _register_builtin(wrapper, operator)  # so that TorchScript still knows it
        return wrapper

    makers = {one.__name__ for one in _device_constructors() if hasattr(torch, one.__name__)}
    makers |= {name for name in dir(torch) if name.endswith("_like") and not name.startswith("_")}
    methods = [name for name in dir(torch.Tensor) if name.startswith("new_")]
    with ExitStack() as stack:
        for owner, names in ((torch, [*makers, "normal"]), (torch.Tensor, [*methods, "to"])):
            for name in names:
                stack.enter_context(patch.object(owner, name, moving(getattr(owner, name))))
        stack.enter_context(
            patch.object(torch.Tensor, "cuda", lambda own, *_, **__: own.to(device))
        )
        yield


def with_tensors_on_cuda_for(is_asking: Callable[[], bool]) -> Patch:
    true: Any = torch.Tensor.is_cuda
    return patch.object(torch.Tensor, "is_cuda", property(lambda x: is_asking() or true.__get__(x)))


def wrapping_autocasts(wrapper: Wrapper) -> Patch:
    return _wrapping(torch.autocast, "__init__", wrapper)


def function_at(name: str) -> Callable[..., Any] | None:
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(module), attribute, None)


def functions_named(names: Sequence[str]) -> list[Callable[..., Any]]:
    """Find the loaded functions whose dotted names end so."""
    found: list[Callable[..., Any]] = []
    for module_name, module in list(sys.modules.items()):
        for name in names:
            function = getattr(module, "__dict__", {}).get(last := name.rpartition(".")[2])
            if inspect.isfunction(function) and f".{module_name}.{last}".endswith(f".{name}"):
                found.append(function)
    return found


def wrap_everywhere(functions: Sequence[Callable[..., Any]], wrapper: Wrapper) -> None:
    """Replace them for good, under each name that a loaded module has imported them as."""

    def wrapped(function: Wrapper) -> Wrapper:
        return functools.wraps(function)(lambda *given, **named: wrapper(function, *given, **named))

    replacements = {id(function): wrapped(function) for function in functions}
    for module in list(sys.modules.values()):
        names = vars(module) if isinstance(module, ModuleType) else {}
        names.update(
            {x: replacements[id(one)] for x, one in names.items() if id(one) in replacements}
        )
    torch.Tensor.allclose = wrapped(torch.Tensor.allclose)  # type: ignore[method-assign]


@contextmanager
def collected_session(
    arguments: list[str], plugin: object, adjust: Callable[[pytest.Config], None]
) -> Iterator[pytest.Session]:
    """Do what `pytest.main` does before it runs the tests, and afterwards what it does after."""
    from _pytest.config import _prepareconfig

    config = _prepareconfig(arguments, [plugin])
    try:
        adjust(config)
        session = pytest.Session.from_config(config)
        config._do_configure()
        config.hook.pytest_sessionstart(session=session)
        try:
            config.hook.pytest_collection(session=session)
            yield session
        finally:
            config.hook.pytest_sessionfinish(session=session, exitstatus=pytest.ExitCode.OK)
    finally:
        config._ensure_unconfigure()


def run_keeping_wider_fixtures(item: pytest.Item) -> None:
    """pytest ends a module's fixtures when it sees the next test, which is not known here yet."""
    item.session._setupstate.teardown_exact(item)
    item.config.hook.pytest_runtest_protocol(item=item, nextitem=item.parent)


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
