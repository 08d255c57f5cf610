"""What a kernel is timed against: a copy, a matmul, the compiled reference, and back ends."""

import contextlib
import functools
from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernelgate.measure.cases.calls import Function, restoring
from kernelgate.measure.cases.case import BackEnds, Case, with_functions
from kernelgate.measure.cases.discovery import USER_CODE_FAILURES
from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.measure.timing.compiled_peer import compiled_peer
from kernelgate.measure.timing.graph import Placements, allocate
from kernelgate.measure.timing.methods import Stopwatch
from kernelgate.records.messages import Peers, PeerTimes
from kernelgate.records.methods import PACED
from kernelgate.records.schema import COMPILED, EAGER, Timing

_MATMUL_SIZE = 4096  # on an H100, within 1% of the TFLOP/s at twice the size
_COPY_BLOCK = 1024  # fp32 values
_COPY_GRANULE = 16  # values; Triton vectorises a masked access only for such a multiple


@triton.jit
def _copy_kernel(target, source, count, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + index, tl.load(source + index, index < count), index < count)


def triton_copy(target: Tensor, source: Tensor) -> None:
    count = source.numel()
    _copy_kernel[(triton.cdiv(count, _COPY_BLOCK),)](target, source, count, BLOCK=_COPY_BLOCK)


def torch_copy(target: Tensor, source: Tensor) -> None:
    target.copy_(source)


def copy_floor(bytes_moved: int, stopwatch: Stopwatch, device: torch.device) -> Timing:
    """The faster of two copies that each read half the bytes and write the other half."""
    count = max(bytes_moved // (2 * torch.float32.itemsize * _COPY_GRANULE), 1) * _COPY_GRANULE
    source = TensorFactory(device, guarded=False).normal((count,), torch.float32)
    placements = allocate(
        lambda: {"target": torch.empty_like(source), "source": source.clone()}, stopwatch.rotation
    )
    brief = replace(stopwatch, is_brief=True)
    timings = {copy: brief.time(copy, placements[:1]) for copy in (torch_copy, triton_copy)}
    faster = min(timings, key=lambda copy: timings[copy].median_us)
    return timings[faster] if stopwatch.is_brief else stopwatch.time(faster, placements)


@functools.cache
def matmul_tflop_per_s(device: torch.device) -> float:
    """Time PyTorch's own bf16 matmul, paced, once in a process."""
    shape = _MATMUL_SIZE, _MATMUL_SIZE
    case = Case(
        id="matmul",
        arguments=lambda make: [make.normal(shape, torch.bfloat16) for _ in range(2)],
        kernel=torch.matmul,
    )
    stopwatch = Stopwatch.of(PACED, 3 * _MATMUL_SIZE**2 * torch.bfloat16.itemsize, device)
    timing = stopwatch.time(case.kernel, stopwatch.place(case, device))
    return round(2 * _MATMUL_SIZE**3 / timing.median_us / 1e6, 2)


def peers_of(case: Case) -> dict[str, Function | BackEnds]:
    """Give the peers by name. The compiled one is given as the function to compile."""
    case = with_functions(case, lambda _, function: restoring(function, case.overwrites))
    eager = case.reference if case.eager is None else case.eager
    return {**({} if eager is None else dict.fromkeys((EAGER, COMPILED), eager)), **case.peers}


def time_peers(
    case: Case, stopwatch: Stopwatch, device: torch.device, which: Peers = Peers.ALL
) -> PeerTimes:
    """One that fails gets a note."""
    peers = {name: peer for name, peer in peers_of(case).items() if which.include(name)}
    placements = stopwatch.place(case, device) if peers else []
    found = PeerTimes()
    for name, peer in peers.items():
        try:
            if not callable(peer):
                fastest = fastest_back_end(name, peer, placements, stopwatch)
                found.back_ends[name], found.times[name] = fastest
                continue
            if name == COMPILED:
                peer = compiled_peer(peer, placements[0][0])
            found.times[name] = stopwatch.time(peer, placements)
        except USER_CODE_FAILURES as error:
            found.note(name, f"{type(error).__name__}: {error}")
    return found


def fastest_back_end(
    peer: str, back_ends: BackEnds, placements: Placements, stopwatch: Stopwatch
) -> tuple[str, Timing]:
    timings = {}
    for name, back_end in back_ends.items():
        with contextlib.suppress(NotImplementedError):
            timings[name] = stopwatch.time(back_end, placements)
    if not timings:
        raise NotImplementedError(f"peer {peer!r}: none of {list(back_ends)} can run this case")
    return min(timings.items(), key=lambda item: item[1].median_us)
