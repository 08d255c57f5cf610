"""This process's turns on a card that others use too. Until it joins them, these do nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from kernelgate.card_lock import CardLock, Use

_lock: CardLock | None = None


def join(folder: Path) -> None:
    global _lock
    _lock = CardLock(folder)
    _switch_to(Use.SHARED)


def leave() -> None:
    global _lock
    if _lock:
        _switch_to(Use.NONE)
        _lock.close()
    _lock = None


def has_joined() -> bool:
    return _lock is not None


def take_at_least(use: Use) -> None:
    """That lasts until the enclosing `using` ends."""
    if _lock:
        _switch_to(max(use, _lock.use))


@contextmanager
def using(use: Use) -> Iterator[None]:
    before = _lock.use if _lock else Use.NONE
    _switch_to(use)
    try:
        yield
    finally:
        _switch_to(before)


def _switch_to(use: Use) -> None:
    if _lock and use is not _lock.use:
        if _lock.use and torch.cuda.is_initialized():
            torch.cuda.synchronize()  # or its work would run in another's turn
        _lock.switch_to(use)
