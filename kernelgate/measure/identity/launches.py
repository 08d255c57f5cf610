"""What a call gives the GPU to do: which compiled kernels, over which grids, with which arguments.

If all that is the same as in the baseline, a difference in time is not the code's.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from kernelgate.measure import internals
from kernelgate.measure.cases.arguments import Arguments
from kernelgate.measure.cases.calls import Call, Staged, bind
from kernelgate.measure.identity.assembly import assembly_hash
from kernelgate.measure.identity.binaries import binaries_digest, libraries_holding
from kernelgate.measure.identity.graph_nodes import Node, nodes_of
from kernelgate.measure.timing.graph import Effort, prepare_calls, prepared_stream
from kernelgate.measure.timing.trace import trace_calls
from kernelgate.records.schema import Launch

_MOST_LAUNCHES = 16  # of different kernels, in a record; the digest covers all


_Launched = list[tuple[Any, str]]  # each compiled kernel, and its grid and arguments


class Work(NamedTuple):
    triton: Sequence[tuple[Launch, str]]
    nodes: Sequence[Node]  # all that the device was given

    @property
    def launches(self) -> list[Launch]:
        return list(dict.fromkeys(launch for launch, _ in self.triton))[:_MOST_LAUNCHES]

    @property
    def digest(self) -> str:
        """Hash the work, or give "" unless it is all Triton's."""
        return work_digest(self.triton) if 0 < len(self.triton) == len(self.nodes) else ""

    @property
    def libraries(self) -> set[str]:
        """Name the files that hold its kernels, short of Triton's and PyTorch's."""
        return {str(path) for own in libraries_holding(self._native).values() for path in own}

    @property
    def _native(self) -> set[str]:
        return {node.name for node in self.nodes} - {launch.kernel for launch, _ in self.triton}

    def native_digest(self, source_digest: str) -> str:
        """Hash other work. Its arguments cannot be read, so the code that makes them stands in."""
        binaries = binaries_digest(self._native)
        if self.digest or not self.nodes or binaries is None:
            return ""
        parts = work_digest(self.triton), sorted(map(tuple, self.nodes)), binaries, source_digest
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def captured_work(function: Callable[..., Any], sets: Sequence[Arguments], calls: int) -> Work:
    """Record the work of the calls that a graph times."""
    graph, stream = torch.cuda.CUDAGraph(keep_graph=True), prepared_stream(function, sets[0])
    with torch.cuda.stream(stream):  # a backward pass runs in the stream of its forward pass
        prepared = prepare_calls(function, sets, calls)
    launched: _Launched = []
    with _recording(launched), torch.cuda.graph(graph, stream=stream):
        for call in prepared:
            call()
    return Work(_as_launches(launched), nodes_of(graph))


def traced_work(function: Callable[..., Any], arguments: Arguments) -> Work:
    """Record the work of one call."""
    launched: _Launched = []

    def prepare(inner: Callable[..., Any], given: Arguments) -> Call:
        call = bind(inner, given)
        launched.clear()
        return _recording(launched)(call)

    (activities,) = trace_calls(Staged(function, prepare), arguments, Effort(0, 1, 0), None)
    return Work(_as_launches(launched), [Node(activity.name) for activity in activities])


@contextmanager
def _recording(launched: _Launched) -> Iterator[None]:
    def recording(run: Any, kernel: Any, /, *arguments: Any, grid: Any, **options: Any) -> Any:
        grids = []

        def resolve(bound: dict[str, Any]) -> Any:
            grids.append(grid(bound) if callable(grid) else grid)
            return grids[-1]

        compiled = run(kernel, *arguments, grid=resolve, **options)
        if grids:
            launched.append((compiled, _describe([grids, arguments, sorted(options.items())])))
        return compiled

    with internals.wrapping_launches(recording), internals.with_a_launch_hook():
        yield


def _as_launches(launched: _Launched) -> list[tuple[Launch, str]]:
    distinct = {id(compiled): compiled for compiled, _ in launched}
    launches = {key: _as_launch(compiled) for key, compiled in distinct.items()}
    return [(launches[id(compiled)], described) for compiled, described in launched]


def work_digest(work: Sequence[tuple[Launch, str]]) -> str:
    """Baselines hold these, so the text that is hashed must never change."""
    entries = [
        f"(Launch(kernel={one.kernel!r}, code_hash={one.assembly_hash!r}, "
        f"registers={one.registers}, spill_bytes={one.spill_bytes}, "
        f"shared_bytes={one.shared_bytes}), {described!r})"
        for one, described in work
    ]
    return hashlib.sha256(f"[{', '.join(entries)}]".encode()).hexdigest()[:16]


def _as_launch(compiled: Any) -> Launch:
    return Launch(
        kernel=compiled.name,
        assembly_hash=assembly_hash(compiled),
        registers=compiled.n_regs,
        spill_bytes=4 * compiled.n_spills,
        shared_bytes=compiled.metadata.shared,
    )


def _describe(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"{value.dtype} {tuple(value.shape)} {value.stride()} {value.data_ptr() % 128}"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_describe, value))})"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        # Such as a TMA descriptor, whose `repr` would read its tensor, which a capture forbids.
        return f"{type(value).__name__}{_describe(list(vars(value).values()))}"
    return repr(value)
