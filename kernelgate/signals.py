"""Being told to stop: by Ctrl-C, by `kill`, or by a terminal that closes."""

import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

_STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Each acts as Ctrl-C, so that every `finally` runs. The process ends with no traceback."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second one would cut the cleaning short
            raise KeyboardInterrupt

    try:
        with _handling(interrupt):
            yield
    finally:
        if received:
            with suppress(OSError):  # the terminal may be gone
                print(f"kernelgate: stopped by {signal.Signals(received[0]).name}", file=sys.stderr)
            # Python then ends by SIGINT itself, without which a shell's loop would go on.
            sys.excepthook = lambda *error: None
            raise (
                KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
            )


@contextmanager
def undisturbed() -> Iterator[None]:
    """Hold signals back during a short step that must not be left half done."""
    received: list[int] = []
    try:
        with _handling(lambda number, frame: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def fresh_processes(
    count: int, prepare: Callable[[], object] | None = None, **options: Any
) -> Iterator[ProcessPoolExecutor]:
    """A pool that ends at once when the command is stopped."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, _start_helper, (prepare,), **options) as pool:
        try:
            yield pool
        except KeyboardInterrupt:
            for helper in multiprocessing.active_children():
                helper.kill()
            raise


def _start_helper(prepare: Callable[[], object] | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches it too, and needs no traceback
    if prepare:
        prepare()


@contextmanager
def _handling(handler: Callable[[int, Any], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    # One that is ignored, as under nohup, stays so.
    numbers = [x for x in _STOPS if is_main and signal.getsignal(x) not in (signal.SIG_IGN, None)]
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, one in earlier.items():
            signal.signal(number, one)
