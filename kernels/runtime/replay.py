"""Repeating a call's launches without its checks, its planning or Triton's dispatch.

All that a call decides follows from its scalars and from its tensors' *description*: type, device,
dtype, shape, strides, alignment, and which of them overlap. So a call is planned once, and the plan
becomes a few lines of Python that compare the description, allocate, and launch the compiled
kernels with the new addresses. They are generated because each loop and call costs the host a
part of the few microseconds that there are. For `f(x, out)` they are about:

    def replay(x, out):
        if not (current_device() == 0 and described_alike(x, out)): return MISS
        p0, p1 = x.data_ptr(), out.data_ptr()
        if (p0 | p1) & 15 or p0 < p1 + 4096 and p1 < p0 + 4096: return MISS
        launch(8, 1, 1, current_stream(0), function, metadata, p0, p1, 2048)
        return out
"""

import copy
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

from torch import Tensor
from torch._C._dynamo.guards import TensorGuards

from . import launch as _launch
from .plan import Plan, PlannedLaunch

MISS = object()  # what a replay returns, having done nothing, if it does not fit its arguments
_STREAM = object()  # stands for the stream that is current at a replay
_ALIGNMENT_BITS = 15  # Triton specialises on addresses that are multiples of 16


class _Extent(NamedTuple):
    """The bytes from a tensor's first element to its last, and the variables for their bounds."""

    name: str
    start: int
    size: int

    @classmethod
    def of(cls, name: str, tensor: Tensor) -> "_Extent":
        last = sum((size - 1) * s for size, s in zip(tensor.shape, tensor.stride(), strict=True))
        return cls(name, tensor.data_ptr(), (last + 1) * tensor.element_size())

    @property
    def variable(self) -> str:
        return f"_at_{self.name}"

    @property
    def end(self) -> str:
        return f"_end_{self.name}"


def replay_of(
    plan: Plan, arguments: Mapping[str, Any], writes: Collection[str], result: Any
) -> Callable[..., Any]:
    """A function of the same arguments, in order. The caller must compare the scalars' values."""
    return _Writer(plan, arguments, writes).write(result)


class _Writer:
    """Each value reaches the source as a variable's name, so calls of one kind share code."""

    def __init__(self, plan: Plan, arguments: Mapping[str, Any], writes: Collection[str]) -> None:
        self.plan, self.arguments, self.writes = plan, arguments, writes
        self.constants: list[Any] = []
        self.given = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
        self.new = {f"_new{number}": x for number, (x, _) in enumerate(plan.allocations)}
        self.extents = [
            _Extent.of(name, x) for name, x in (self.given | self.new).items() if x.numel()
        ]

    def write(self, result: Any) -> Callable[..., Any]:
        given = [extent for extent in self.extents if extent.name in self.given]
        get_device, get_stream = _launch.device_and_stream_getters()
        device, current_device, miss = map(self.constant, (get_device(), get_device, MISS))
        same_kinds = " and ".join([f"{current_device}() == {device}", *self.same_descriptions()])
        returned = self.result(result)
        may_clash = given if self.given.keys() & self.writes else []  # reads alone may overlap
        lines = [
            f"if not ({same_kinds}): return {miss}",
            *(f"{extent.variable} = {extent.name}.data_ptr()" for extent in given),
            *(
                f"{extent.end} = {extent.variable} + {self.constant(extent.size)}"
                for extent in may_clash
            ),
            f"if {' or '.join(self.other_placements(given)) or False}: return {miss}",
            *self.allocations(returned),
            f"_stream = {self.constant(get_stream)}({device})",
            *map(self.launch, self.plan.launches),
            f"return {returned}",
        ]
        body = "\n  ".join(lines)
        return _maker(len(self.constants), ", ".join(self.arguments), body)(*self.constants)

    def constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"_c{len(self.constants) - 1}"

    def same_descriptions(self) -> Iterator[str]:
        # PyTorch's guard compares all of a tensor in C++, but takes each tensor only once.
        distinct: dict[int, str] = {}
        for name, value in self.arguments.items():
            if value is None:
                yield f"{name} is None"
            elif name not in self.given:
                yield f"{name}.__class__ is {self.constant(type(value))}"  # as True == 1 == 1.0
            elif distinct.setdefault(id(value), name) != name:
                yield f"{name} is {distinct[id(value)]}"
        tensors = [self.given[name] for name in distinct.values()]
        guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        yield f"{self.constant(guards.check)}({', '.join(distinct.values())})"

    def other_placements(self, given: list[_Extent]) -> Iterator[str]:
        if aligned := [extent.variable for extent in given if not extent.start & _ALIGNMENT_BITS]:
            yield f"({' | '.join(aligned)}) & {_ALIGNMENT_BITS}"
        for extent in given:
            if remainder := extent.start & _ALIGNMENT_BITS:
                yield f"{extent.variable} & {_ALIGNMENT_BITS} != {self.constant(remainder)}"
        for first, second in combinations(given, 2):
            if -first.size < first.start - second.start < second.size:
                # In place, or woven together. The checks' answer holds at this distance alone.
                distance = self.constant(first.start - second.start)
                yield f"{first.variable} - {second.variable} != {distance}"
            elif first.name in self.writes or second.name in self.writes:
                yield f"{first.variable} < {second.end} and {second.variable} < {first.end}"

    def allocations(self, returned: str) -> Iterator[str]:
        for name, (tensor, zeroed) in zip(self.new, self.plan.allocations, strict=True):
            template = self.constant(tensor.new_empty(0))
            layout = f"{self.constant(tuple(tensor.shape))}, {self.constant(tensor.stride())}"
            if tensor.numel():
                yield f"{name} = {template}.new_empty_strided({layout}){'.zero_()' * zeroed}"
                yield f"_at_{name} = {name}.data_ptr()"
            elif name in returned:
                yield f"{name} = {template}.new_empty_strided({layout})"

    def launch(self, planned: PlannedLaunch) -> str:
        self.constant(planned.compiled)  # Triton may unload a kernel that nothing refers to
        function, values = _innermost_call(planned)
        return f"{self.constant(function)}({', '.join(map(self.argument, values))})"

    def argument(self, value: Any) -> str:
        if value is _STREAM:
            return "_stream"
        if isinstance(value, Tensor):
            return self.address(value)
        if _holds_tensor(value):
            return f"({', '.join(map(self.argument, value))},)"
        return self.constant(value)

    def address(self, view: Tensor) -> str:
        if view.numel() == 0:
            return "0"
        # If several tensors hold it, their distances are fixed, so any of them will do.
        for extent in self.extents:
            if 0 <= (offset := view.data_ptr() - extent.start) < extent.size:
                return f"{extent.variable} + {self.constant(offset)}" if offset else extent.variable
        raise AssertionError(
            "a kernel's tensor must be part of an argument or come from allocate()"
        )

    def result(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"({', '.join(map(self.result, value))},)"
        if isinstance(value, Tensor):
            return next(name for name, x in (self.given | self.new).items() if x is value)
        return self.constant(value)


def _innermost_call(planned: PlannedLaunch) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """The C function of Triton's launcher, and its arguments.

    Those differ from release to release, so a copy of the launcher is asked what it would pass.
    """
    compiled = planned.compiled
    launcher = compiled.run  # reading it loads the kernel, which sets `function`
    kernel, no_hooks = (compiled.function, compiled.packed_metadata), (None, None, None)
    values = (*(*planned.grid, 1, 1)[:3], _STREAM, *kernel, *no_hooks, *planned.arguments)
    if "launch" not in vars(launcher):
        return launcher, values
    passed: list[Any] = []
    asked = copy.copy(launcher)
    asked.launch = lambda *inner: passed.extend(inner)
    asked(*values)
    return launcher.launch, tuple(passed)


def _holds_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or (
        isinstance(value, tuple) and any(map(_holds_tensor, value))
    )


@functools.lru_cache(maxsize=1024)
def _maker(constants: int, parameters: str, body: str) -> Callable[..., Callable[..., Any]]:
    names = ", ".join(f"_c{number}" for number in range(constants))
    scope: dict[str, Any] = {}
    exec(f"def make({names}):\n def replay({parameters}):\n  {body}\n return replay", scope)
    return scope["make"]  # type: ignore[no-any-return]
