"""Seeing what reaches Triton's launcher: the real one on a GPU, and a simulated one without."""

import contextlib
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton

from kernelgate.kernels.runtime import hardware, internals
from kernelgate.kernels.runtime.spills import NO_GRID
from kernelgate.measure.cases.draw_kernel import unit_normal_kernel
from tests.kernels.every_function import tensors_in

_GRID_STREAM_AND_KERNEL = 5  # the launcher's first arguments


class Watcher:
    def __init__(self, monkeypatch, device):
        self.launches, self.dispatches = [], 0
        self.questions = 0  # compilations that only ask what would spill
        self.driver = SimpleNamespace(device=0, stream=0)
        (self._watch if device.type == "cuda" else self._simulate)(monkeypatch)

    def outcome(self, function, arguments):
        """One call's launches and results, in terms of its arguments; or its error."""
        self.launches.clear()
        try:
            result = function(**arguments)
        except (TypeError, ValueError) as error:
            return repr(error)
        results = list(filter(torch.is_tensor, result if isinstance(result, tuple) else [result]))
        known = tensors_in(arguments) | {f"result {n}": x for n, x in enumerate(results)}
        layouts = [(x.dtype, x.shape, x.stride(), _place(x.data_ptr(), known)) for x in results]
        return layouts, [
            (*launch[:_GRID_STREAM_AND_KERNEL], _describe(launch[_GRID_STREAM_AND_KERNEL:], known))
            for launch in self.launches
        ]

    def outcome_of_tritons_dispatch(self, function, arguments):
        with patch.object(triton.knobs.runtime.launch_enter_hook, "calls", [lambda about: None]):
            return self.outcome(function, arguments)

    @contextlib.contextmanager
    def another_stream(self, device):
        if device.type == "cuda":
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                yield
            torch.cuda.synchronize()
        else:
            with patch.object(self.driver, "stream", 1):
                yield

    def _count(self, grid):
        if grid == NO_GRID:
            self.questions += 1
        else:
            self.dispatches += 1

    def _watch(self, monkeypatch):
        run = triton.JITFunction.run

        def watched_run(kernel, /, *values, **named):
            if kernel is not unit_normal_kernel:  # which only makes the arguments
                self._count(named["grid"])
            return run(kernel, *values, **named)

        def watched_launch(launcher):
            launch = vars(launcher)["launch"]
            if launch.__name__ == "<lambda>":  # the launcher is only being asked
                return launch
            return lambda *values: self.launches.append(values) or launch(*values)

        watched = property(watched_launch, lambda own, launch: vars(own).update(launch=launch))
        launcher = triton.runtime.driver.active.launcher_cls
        monkeypatch.setattr(launcher, "launch", watched, raising=False)
        monkeypatch.setattr(triton.JITFunction, "run", watched_run)

    def _simulate(self, monkeypatch):
        """A kernel is "compiled" for its device and for all that Triton could specialise on."""
        from triton.runtime.interpreter import InterpretedFunction

        def run(kernel, *, grid, warmup, **named):
            self._count(grid)
            compiled = SimpleNamespace(
                function=(kernel, self.driver.device, {n: _kind(x) for n, x in named.items()}),
                packed_metadata=None,
                run=_SimulatedLauncher(self.launches),
            )
            if not warmup:
                start = (*(*grid, 1, 1)[:3], self.driver.stream, compiled.function, *[None] * 4)
                compiled.run(*start, *(named[name] for name in kernel.arg_names))
            return compiled

        getters = lambda: self.driver.device, lambda device: self.driver.stream
        monkeypatch.setattr(InterpretedFunction, "run", run)
        monkeypatch.setattr(hardware, "suits_replays", torch.is_tensor)
        monkeypatch.setattr(internals, "device_and_stream_getters", lambda: getters)


class _SimulatedLauncher:
    def __init__(self, launches):
        self.launch = lambda *values: launches.append(values)

    def __call__(self, *values):
        self.launch(*values[:_GRID_STREAM_AND_KERNEL], "option", values[_GRID_STREAM_AND_KERNEL:])


def _kind(value):
    if torch.is_tensor(value):
        return value.dtype, value.data_ptr() % 16 == 0
    return tuple(map(_kind, value)) if isinstance(value, tuple) else value


def _describe(value, known):
    if isinstance(value, tuple):
        return tuple(_describe(item, known) for item in value)
    if type(value).__name__ in ("HookChain", "LazyDict"):  # for profilers
        return None
    if torch.is_tensor(value):
        value = value.data_ptr() if value.numel() else 0
    # No size or stride in these tests is as large as an address.
    return _place(value, known) if type(value) is int and value > 2**31 else value


def _place(address, known):
    for name, tensor in known.items():
        storage = tensor.untyped_storage()
        if 0 <= address - storage.data_ptr() < storage.nbytes():
            return name, address - storage.data_ptr()
    return "a workspace"
