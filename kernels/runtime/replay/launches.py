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

import functools
import numbers
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

from .. import internals
from .generated import maker_in
from .plan import NotReplayable, Plan, PlannedLaunch

MISS = object()  # what a replay returns, having done nothing, if it does not fit its arguments
_STREAM = object()  # stands for the stream that is current at a replay
_ALIGNMENT_BITS = 15  # Triton specialises on addresses that are multiples of 16
_LEAST_ADDRESS = 2**32  # of a GPU's memory
_PLAIN_ARGUMENTS = Tensor, float, bool, str, tl.dtype, numbers.Real


class _Extent(NamedTuple):
    """The bytes from a tensor's first element to its last, and the variables for their bounds."""

    name: str
    start: int
    size: int
    variable: str
    end: str

    @classmethod
    def of(cls, name: str, tensor: Tensor) -> "_Extent":
        size = tensor.nbytes
        if not tensor.is_contiguous():
            axes = zip(tensor.shape, tensor.stride(), strict=True)
            size = (1 + sum((count - 1) * stride for count, stride in axes)) * tensor.itemsize
        return cls(name, tensor.data_ptr(), size, f"_at_{name}", f"_end_{name}")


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
        get_device, get_stream = internals.device_and_stream_getters()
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
            *self.raised_versions(),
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
        yield f"{self.constant(internals.guard_of(tensors))}({', '.join(distinct.values())})"

    def other_placements(self, given: list[_Extent]) -> Iterator[str]:
        if aligned := [extent.variable for extent in given if not extent.start & _ALIGNMENT_BITS]:
            yield f"({' | '.join(aligned)}) & {_ALIGNMENT_BITS}"
        for extent in given:
            if remainder := extent.start & _ALIGNMENT_BITS:
                yield f"{extent.variable} & {_ALIGNMENT_BITS} != {self.constant(remainder)}"
        clashes, are_apart = [], True
        for first, second in combinations(given, 2):
            if -first.size < first.start - second.start < second.size:
                # In place, or woven together. The checks' answer holds at this distance alone.
                distance, are_apart = self.constant(first.start - second.start), False
                yield f"{first.variable} - {second.variable} != {distance}"
            elif first.name in self.writes or second.name in self.writes:
                clash = f"{first.variable} < {second.end} and {second.variable} < {first.end}"
                clashes.append(clash)
        if are_apart and len(clashes) > len(given):
            # Tensors mostly come in the same order as before, which is quicker to test than pairs.
            ordered = pairwise(sorted(given, key=lambda extent: extent.start))
            in_order = " and ".join(f"{low.end} <= {high.variable}" for low, high in ordered)
            clashes = [f"not ({in_order}) and ({' or '.join(clashes)})"]
        yield from clashes

    def allocations(self, returned: str) -> Iterator[str]:
        for name, (tensor, zeroed) in zip(self.new, self.plan.allocations, strict=True):
            template = self.constant(tensor.new_empty(0))
            layout = f"{self.constant(tuple(tensor.shape))}, {self.constant(tensor.stride())}"
            if tensor.numel():
                yield f"{name} = {template}.new_empty_strided({layout}){'.zero_()' * zeroed}"
                yield f"_at_{name} = {name}.data_ptr()"
            elif name in returned:
                yield f"{name} = {template}.new_empty_strided({layout})"

    def raised_versions(self) -> Iterator[str]:
        """So that autograd refuses a tensor that it saved, and that this call overwrites."""
        if written := [name for name in self.writes if name in self.given]:
            yield f"{self.constant(internals.version_raiser())}(({', '.join(written)},))"

    def launch(self, planned: PlannedLaunch) -> str:
        self.constant(planned.compiled)  # Triton may unload a kernel that nothing refers to
        self.refuse_hidden_addresses(planned.arguments)
        function, values = internals.innermost_call(
            planned.compiled, planned.grid, _STREAM, planned.arguments
        )
        return f"{self.constant(function)}({self.listed(values)})"

    def refuse_hidden_addresses(self, values: Iterable[Any]) -> None:
        """All but tensors become constants, so an address in one would stay the first call's."""
        for value in values:
            if type(value) is int:
                if value > _LEAST_ADDRESS and self.holder(value):
                    raise NotReplayable("a kernel is given an address as a number, not a tensor")
            elif isinstance(value, tuple):
                self.refuse_hidden_addresses(value)
            elif value is not None and not isinstance(value, _PLAIN_ARGUMENTS):
                raise NotReplayable(
                    f"a kernel is given a {type(value).__name__}, which would stay as in the first "
                    "call. Pass tensors, numbers, strings, Triton's dtypes, None or tuples of them."
                )

    def listed(self, values: Iterable[Any]) -> str:
        """Source for a call's arguments, or for a tuple's items."""
        items, constants = [], self.constants
        for value in values:
            if value is None:
                items.append("None")
            elif type(value) is int:  # most are, so they skip a call and the slow test for a tensor
                items.append(f"_c{len(constants)}")
                constants.append(value)
            elif isinstance(value, tuple) and _holds_tensor(value):
                items.append(f"({self.listed(value)},)")
            elif isinstance(value, Tensor):
                items.append(self.address(value))
            else:
                items.append("_stream" if value is _STREAM else self.constant(value))
        return ", ".join(items)

    def address(self, view: Tensor) -> str:
        if view.numel() == 0:
            return "0"
        address = view.data_ptr()
        if (extent := self.holder(address)) is None:
            raise NotReplayable(
                "a kernel is given a tensor that is neither part of an argument nor from allocate()"
            )
        offset = address - extent.start
        return f"{extent.variable} + {self.constant(offset)}" if offset else extent.variable

    def holder(self, address: int) -> _Extent | None:
        """If several tensors hold the address, their distances are fixed, so any will do."""
        for extent in self.extents:
            if 0 <= address - extent.start < extent.size:
                return extent
        return None

    def result(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"({', '.join(map(self.result, value))},)"
        if value is None or any(value is planned.compiled for planned in self.plan.launches):
            return self.constant(value)
        for name, tensor in (self.given | self.new).items():
            if tensor is value:
                return name
        raise NotReplayable(
            f"it returns a {type(value).__name__} that is neither an argument nor from allocate()"
        )


def _holds_tensor(values: tuple[Any, ...]) -> bool:
    for value in values:
        if type(value) is not int and (
            _holds_tensor(value) if isinstance(value, tuple) else isinstance(value, Tensor)
        ):
            return True
    return False


@functools.lru_cache(maxsize=1024)
def _maker(constants: int, parameters: str, body: str) -> Callable[..., Callable[..., Any]]:
    names = ", ".join(f"_c{number}" for number in range(constants))
    return maker_in(f"def make({names}):\n def replay({parameters}):\n  {body}\n return replay\n")
