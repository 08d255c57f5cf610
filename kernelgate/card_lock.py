"""How processes share a card: several prepare work on it together, and one at a time times it.

Those that wait to time go first, one after the other. So they come back to preparing together,
which takes no longer than the slowest of them. A process that dies gives up its place.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path


class Use(IntEnum):
    NONE = 0
    SHARED = 1
    ALONE = 2


class CardLock:
    """One user's hold on the lock that lies in a folder."""

    def __init__(self, folder: Path) -> None:
        self.use = Use.NONE
        # All that time, or wait to, hold the queue.
        self._queue, self._card = ((folder / name).open("a") for name in ("queue", "card"))

    def close(self) -> None:
        self._card.close()
        self._queue.close()

    def switch_to(self, use: Use) -> None:
        fcntl.flock(self._card, fcntl.LOCK_UN)
        fcntl.flock(self._queue, fcntl.LOCK_UN)
        if use is Use.SHARED:
            fcntl.flock(self._queue, fcntl.LOCK_EX)
            fcntl.flock(self._card, fcntl.LOCK_SH)
            fcntl.flock(self._queue, fcntl.LOCK_UN)
        elif use is Use.ALONE:
            fcntl.flock(self._queue, fcntl.LOCK_SH)
            fcntl.flock(self._card, fcntl.LOCK_EX)
        self.use = use


@contextmanager
def sharing_the_card(folder: Path) -> Iterator[None]:
    lock = CardLock(folder)
    try:
        lock.switch_to(Use.SHARED)
        yield
    finally:
        lock.close()
