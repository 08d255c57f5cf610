"""Faults to plant in a case. Each makes the device do something else; no figure is edited."""

import functools
import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernelgate.measure.cases.arguments import Arguments, tensors_in
from kernelgate.measure.cases.bytes_moved import bytes_moved_by
from kernelgate.measure.cases.calls import Call, Function, Staged, bind
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.outputs import name_outputs, tolerance_of
from kernelgate.measure.timing.graph import Placements, device_times, summarise
from kernelgate.measure.timing.methods import Stopwatch
from kernelgate.records.methods import TRACED

_CALIBRATION_CYCLES = 10_000, 100_000
_HEAVY_SECONDS = 0.4


def slowed(case: Case, extra_us: float, method: str) -> Case:
    """Take so much longer a call, on average.

    One more launch costs over 1 µs, which is more than 3% of most cases. So the delay is saved up,
    and the device spins once in each timed graph.
    """

    @functools.cache
    def spin() -> tuple[int, int]:
        """Give the number of calls between spins, and the cycles of a spin."""
        device = torch.device("cuda", torch.cuda.current_device())
        calls = Stopwatch.of(method, bytes_moved_by(case, device), device).rotation.calls
        launch_us, us_per_cycle = _cost_of_spinning()
        return calls, max(round((extra_us * calls - launch_us) / us_per_cycle), 0)

    counter = itertools.count()

    def kernel(call: Call, arguments: Arguments) -> Any:
        calls, cycles = spin()
        is_timed = method == TRACED or torch.cuda.is_current_stream_capturing()
        if is_timed and next(counter) % calls == calls // 2:
            torch.cuda._sleep(cycles)
        return call()

    return replace(case, kernel=_around(case.kernel, kernel))


def with_more_memory(case: Case, extra_bytes: int) -> Case:
    def kernel(call: Call, arguments: Arguments) -> Any:
        scratch = torch.empty(extra_bytes, dtype=torch.uint8, device="cuda")
        result = call()
        del scratch
        return result

    return replace(case, kernel=_around(case.kernel, kernel))


def work_hard_before_timing() -> None:
    """No fault: the card then comes to each case straight from its power cap."""
    place = Stopwatch.place

    def place_and_work(stopwatch: Stopwatch, case: Case, device: torch.device) -> Placements:
        placements = place(stopwatch, case, device)
        x = torch.randn(8192, 8192, dtype=torch.bfloat16, device=device)
        until = time.monotonic() + _HEAVY_SECONDS
        while time.monotonic() < until:
            (x @ x)[0, 0].item()
        return placements

    Stopwatch.place = place_and_work  # type: ignore[assignment]


@functools.cache
def _cost_of_spinning() -> tuple[float, float]:
    few, many = _CALIBRATION_CYCLES
    short, long = (
        summarise(device_times(torch.cuda._sleep, [[{"cycles": cycles}]], 16)).median_us
        for cycles in (few, many)
    )
    us_per_cycle = (long - short) / (many - few)
    return short - few * us_per_cycle, us_per_cycle


def drop_low_bits(output: Tensor) -> None:
    """The last one of 16, or the last four of 32."""
    integers, mask = (torch.int16, ~1) if output.itemsize == 2 else (torch.int32, ~15)
    output.view(integers).bitwise_and_(mask)


def miss_the_scale(output: Tensor) -> None:
    """Scale the output by half a step of 16 bits, or eight steps of 32."""
    output.mul_(1 + torch.finfo(output.dtype).eps * (0.5 if output.itemsize == 2 else 8))


def flushing(case: Case) -> Case:
    """Values near zero become zero: about one normal value in 300, as far as `atol` allows."""
    limits = case.outputs.values() if isinstance(case.outputs, Mapping) else [case.outputs]
    most = min((one.atol for one in limits if one and one.atol), default=0.0)

    def flush(output: Tensor) -> None:
        small = (output.double().square().nanmean().sqrt() / 256).clamp(max=most / 2)
        output.masked_fill_(output.abs() < small, 0)

    return spoilt(case, flush)


def mask_every_other_value(output: Tensor) -> None:
    """Mask as a causal mask would, with a value of every dtype. What is unwritten stays so."""
    is_odd = torch.arange(output.numel(), device=output.device).view(output.shape) % 2 == 1
    output.masked_fill_(is_odd & ~output.isnan(), -32768)


def spoilt(case: Case, spoil: Callable[[Tensor], None]) -> Case:
    return replace(case, kernel=_spoiling(case, case.kernel, spoil))


def masked(case: Case) -> Case:
    """No fault: the reference masks its outputs too."""
    assert case.reference is not None
    reference = _spoiling(case, case.reference, mask_every_other_value)
    return replace(spoilt(case, mask_every_other_value), reference=reference)


def _spoiling(
    case: Case, function: Callable[..., Any], spoil: Callable[[Tensor], None]
) -> Callable[..., Any]:
    """Spoil the outputs that have a tolerance. In an exact one, any fault is simply wrong."""

    def spoiling(call: Call, arguments: Arguments) -> Any:
        result = call()
        for name, output in name_outputs(case, result, arguments).items():
            tolerance = tolerance_of(case, name)
            is_exact = not (tolerance.rtol or tolerance.atol or tolerance.error_ratio)
            if output.is_floating_point() and output.itemsize > 1 and not is_exact:
                spoil(output.detach())
        return result

    return _around(function, spoiling)


def _around(function: Function, wrapper: Callable[[Call, Arguments], Any]) -> Function:
    """`wrapper` takes the place of the part of each call that is timed."""
    return Staged(
        function, lambda inner, given: functools.partial(wrapper, bind(inner, given), given)
    )


def with_memory(case: Case, recall: Callable[[Tensor, Tensor], object]) -> Case:
    """From the second call on, `recall(output, first)` brings back something of the first's."""
    firsts: dict[str, Tensor] = {}

    def kernel(call: Call, arguments: Arguments) -> Any:
        result = call()
        for name, output in name_outputs(case, result, arguments).items():
            if name in firsts:
                recall(output.detach(), firsts[name])
            else:
                firsts[name] = output.detach().clone()
        return result

    return replace(case, kernel=_around(case.kernel, kernel))


def add_to(output: Tensor, stale: Tensor) -> None:
    """PyTorch cannot add in FP8."""
    is_fp8 = output.is_floating_point() and output.itemsize == 1
    output.copy_(output.float() + stale.float() if is_fp8 else output + stale)


def idle_when_timed(case: Case) -> Case:
    """In a graph or a trace, it launches nothing and returns what it returned last."""
    last: list[Any] = []

    def kernel(call: Call, arguments: Arguments) -> Any:
        if not (
            torch.cuda.is_current_stream_capturing() or torch.autograd.profiler._is_profiler_enabled
        ):
            last[:] = [call()]
        return last[0]

    return replace(case, kernel=_around(case.kernel, kernel))


def overwriting_an_input(case: Case) -> Case:
    """It puts a result in an input, and returns that input if it has the result's shape."""

    def kernel(call: Call, arguments: Arguments) -> Any:
        result = call()
        outputs = list(name_outputs(case, result, arguments).values())
        first, *rest = result if isinstance(result, tuple) else (result,)
        victim = next(
            one
            for one in tensors_in(arguments).values()
            if one.is_floating_point() and not any(one is output for output in outputs)
        )
        with torch.no_grad():
            if isinstance(first, Tensor) and (first.shape, first.dtype) == (
                victim.shape,
                victim.dtype,
            ):
                return victim.copy_(first), *rest
            victim.neg_()
        return result

    return replace(case, kernel=_around(case.kernel, kernel), overwrites=())
