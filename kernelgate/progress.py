"""How far a long step is, and the time left: a bar on a terminal, and now and then a log's line."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self, TypeVar

import rich.progress
from rich.console import Console

_Item = TypeVar("_Item")
_SECONDS_BETWEEN_LINES = 10
_UNSTEADY_SHARE = 0.03
_MOST_SHOWN_SECONDS = 100  # more are shown as minutes


class Progress:
    """Several threads may advance it."""

    def __init__(self, title: str, total: int) -> None:
        self._title, self._total, self._done = title, total, 0
        self._lock, self._logged_at = threading.Lock(), time.monotonic()
        console = Console(stderr=True)
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_interactive,
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        self._since, self._done_by_then = time.monotonic(), self._done
        self._show(in_log=self._done < self._total)
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:  # it would print an empty line
            self._bar.stop()

    def advance(self) -> None:
        with self._lock:
            self._done += 1
            is_due = time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_LINES
            self._show(in_log=is_due and self._done < self._total)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Make way for another step's progress. The pace is estimated anew afterwards."""
        self.__exit__()
        yield
        self.__enter__()

    def _show(self, *, in_log: bool) -> None:
        line = f"{self._title}: {self._done} of {self._total}{self._time_left()}"
        self._bar.update(self._task, completed=self._done, description=line)
        if in_log and self._bar.disable:
            self._logged_at = time.monotonic()
            print(line, file=sys.stderr, flush=True)

    def _time_left(self) -> str:
        # The first few also bear the cost of starting.
        if self._done - self._done_by_then <= self._total * _UNSTEADY_SHARE:
            return ""
        pace = (time.monotonic() - self._since) / (self._done - self._done_by_then)
        seconds = pace * (self._total - self._done)
        amount = f"{seconds:.0f} s" if seconds < _MOST_SHOWN_SECONDS else f"{seconds / 60:.0f} min"
        return f", about {amount} left"


def in_progress(items: Sequence[_Item], title: str) -> Iterator[_Item]:
    with Progress(title, len(items)) as progress:
        for item in items:
            yield item
            progress.advance()
