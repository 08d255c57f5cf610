"""Hashing a tensor's bytes. That would be most of a large case's check, so a thread does it."""

import functools
import hashlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import LifoQueue

import numpy as np
import torch
from torch import Tensor

from kernelgate.measure.correctness.elements import bytes_of, pieces_of

_BUFFER_BYTES, _MOST_BUFFERS = 2**23, 64


def digest_of(tensor: Tensor) -> str:
    return start_digest(tensor).result()


def start_digest(tensor: Tensor) -> Future[str]:
    """Return once the bytes are on the host. The tensor may then change, and its device is idle."""
    digest, thread, free = hashlib.sha256(), ThreadPoolExecutor(1), _buffers(tensor.is_cuda)
    for (piece,) in pieces_of(tensor):
        for part in bytes_of(piece).split(_BUFFER_BYTES):
            buffer = free.get()
            try:
                on_host = buffer()[: len(part)]
                torch.from_numpy(on_host).copy_(part)
                thread.submit(digest.update, on_host.data)
            finally:
                thread.submit(free.put, buffer)
    finished = thread.submit(lambda: digest.hexdigest()[:16])
    thread.shutdown(wait=False)
    return finished


@functools.cache
def _buffers(is_pinned: bool) -> LifoQueue[Callable[[], np.ndarray]]:
    """Each is allocated at its first use, and kept: PyTorch frees pinned memory at each capture.

    Into pageable memory, a copy from the card would take as long as the hash.
    """

    def allocate() -> np.ndarray:
        memory = torch.empty(_BUFFER_BYTES, dtype=torch.uint8, device="cpu", pin_memory=is_pinned)
        return memory.numpy()

    free: LifoQueue[Callable[[], np.ndarray]] = LifoQueue()
    for _ in range(_MOST_BUFFERS):
        free.put(functools.cache(allocate))
    return free
