"""What a call gives the GPU to do: which compiled kernels, over which grids, with which arguments.

If all that is the same as in the baseline, a difference in time is not the code's.
"""

import ctypes
import dataclasses
import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import torch
import triton

from kernelgate.measure.arguments import Arguments
from kernelgate.measure.timing import prepare_calls, prepared_stream
from kernelgate.records.schema import Launch

_MOST_LAUNCHES = 16  # of different kernels, in a record; the digest covers all
_DEBUG_SECTIONS = re.compile(r"^\s*\.section\s+\.debug.*", re.MULTILINE | re.DOTALL)
_DEBUG_LINES = re.compile(r"//.*|;\s.*\.py.*|^\s*(\.loc|\.file|\$L__tmp|\$L__func|\.Ltmp).*", re.M)


def trace_launches(
    function: Callable[..., Any], sets: Sequence[Arguments], calls: int
) -> tuple[list[Launch], str]:
    """The Triton kernels in the calls that are timed, and a digest of the work if they are all."""
    launched: list[tuple[Any, str]] = []
    run = triton.JITFunction.run

    def recording(kernel: Any, *arguments: Any, grid: Any, **options: Any) -> Any:
        grids = []

        def resolve(bound: dict[str, Any]) -> Any:
            grids.append(grid(bound) if callable(grid) else grid)
            return grids[-1]

        compiled = run(kernel, *arguments, grid=resolve, **options)
        if grids:
            launched.append((compiled, _describe([grids, arguments, sorted(options.items())])))
        return compiled

    graph, stream = torch.cuda.CUDAGraph(keep_graph=True), prepared_stream(function, sets[0])
    with torch.cuda.stream(stream):  # a backward pass runs in the stream of its forward pass
        prepared = prepare_calls(function, sets, calls)
    with (
        patch.object(triton.JITFunction, "run", recording),
        # The built-in kernels go through Triton's dispatch only while a launch hook is set.
        patch.object(triton.knobs.runtime.launch_enter_hook, "calls", [lambda _metadata: None]),
        torch.cuda.graph(graph, stream=stream),
    ):
        for call in prepared:
            call()

    distinct = {id(compiled): compiled for compiled, _ in launched}
    launches = {key: _as_launch(compiled) for key, compiled in distinct.items()}
    work = [(launches[id(compiled)], described) for compiled, described in launched]
    is_whole = not torch.version.hip and 0 < len(work) == _count_nodes(graph)
    return list(launches.values())[:_MOST_LAUNCHES], work_digest(work) if is_whole else ""


def work_digest(work: Sequence[tuple[Launch, str]]) -> str:
    """Baselines hold these, so the text that is hashed must never change."""
    entries = [
        f"(Launch(kernel={one.kernel!r}, code_hash={one.assembly_hash!r}, "
        f"registers={one.registers}, spill_bytes={one.spill_bytes}, "
        f"shared_bytes={one.shared_bytes}), {described!r})"
        for one, described in work
    ]
    return hashlib.sha256(f"[{', '.join(entries)}]".encode()).hexdigest()[:16]


def assembly_hash(compiled: Any) -> str:
    """Of the assembly without its paths and line numbers, which the binary would hold."""
    assembly = compiled.asm["amdgcn" if "amdgcn" in compiled.asm else "ptx"]
    code = _DEBUG_LINES.sub("", _DEBUG_SECTIONS.sub("", assembly))
    return hashlib.sha256(" ".join(code.split()).encode()).hexdigest()[:16]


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


def _count_nodes(graph: torch.cuda.CUDAGraph) -> int:
    """The driver sees every launch and copy, also those from C++."""
    count = ctypes.c_size_t()
    handle = ctypes.c_void_p(graph.raw_cuda_graph())
    failed = ctypes.CDLL("libcuda.so.1").cuGraphGetNodes(handle, None, ctypes.byref(count))
    return -1 if failed else count.value
