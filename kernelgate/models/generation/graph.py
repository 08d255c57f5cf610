"""CUDA graphs, captured through the driver.

PyTorch's own capture holds the default random generator, so another thread that samples meanwhile
gets an error, and a capture that fails leaves that generator unusable. A step draws no numbers.
"""

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

# For a capture, which has one stream, and for the interpreter, which is not for two threads.
ONE_AT_A_TIME = threading.RLock()
_THREAD_LOCAL_MODE = 1
# Of graphs that are gone. Freeing them during a capture, as the collector might, would spoil it.
_left_over: list[tuple[int, ctypes.c_void_p, Any]] = []


class Graph:
    def __init__(self, executable: ctypes.c_void_p, pool: Any) -> None:
        self._executable = executable
        weakref.finalize(self, _left_over.append, (torch.cuda.current_device(), executable, pool))

    def replay(self) -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        _call("GraphLaunch", self._executable, stream)


def run_and_capture(work: Callable[[], object]) -> Graph | None:
    """Does it once, which a capture does not. `None` if it cannot be captured, as when it waits."""
    side = _capturing_stream(torch.cuda.current_device())
    with ONE_AT_A_TIME:
        # In the caller's stream. After real launches in a second one, the driver can add 0.3 µs to
        # every launch of a graph, which is 10% of a small model's step (H100, driver 580).
        work()
        pool, executable = _spare_pool(), ctypes.c_void_p()
        with suppress(Exception), torch.cuda.stream(side):
            torch.cuda.current_blas_handle()  # gives the stream a workspace, outside the pool
            with torch.cuda.use_mem_pool(pool):
                executable = _capture(work, ctypes.c_void_p(side.cuda_stream))
        graph = Graph(executable, pool)
    return graph if executable else None


def _capture(work: Callable[[], object], stream: ctypes.c_void_p) -> ctypes.c_void_p:
    recorded, executable = ctypes.c_void_p(), ctypes.c_void_p()
    torch.clear_autocast_cache()  # or the graph would read copies of the weights as they are now
    _call("StreamBeginCapture", stream, _THREAD_LOCAL_MODE)
    try:
        try:
            work()
        finally:
            _call("StreamEndCapture", stream, ctypes.byref(recorded))
        _call("GraphInstantiateWithFlags", ctypes.byref(executable), recorded, ctypes.c_uint64(0))
    finally:
        torch.clear_autocast_cache()  # nothing was computed into these
        if recorded:
            _call("GraphDestroy", recorded)
    return executable


def _spare_pool() -> Any:
    for place, (device, executable, pool) in enumerate(_left_over):
        if device == torch.cuda.current_device():
            del _left_over[place]
            if executable:
                _call("GraphExecDestroy", executable)
            return pool
    return torch.cuda.MemPool()


@functools.cache
def _capturing_stream(device: int) -> torch.cuda.Stream:
    """PyTorch hands each stream out again and again, but few programs ask for this priority."""
    return torch.cuda.Stream(device, priority=-1)


def _call(name: str, *arguments: object) -> None:
    if code := _function(name)(*arguments):
        raise RuntimeError(f"the driver's {name} failed with error {code}")


@functools.cache
def _function(name: str) -> Any:
    if torch.version.hip:
        return getattr(ctypes.CDLL("libamdhip64.so"), f"hip{name}")
    suffix = "_v2" if name == "StreamBeginCapture" else ""
    return getattr(ctypes.CDLL("libcuda.so.1"), f"cu{name}{suffix}")
