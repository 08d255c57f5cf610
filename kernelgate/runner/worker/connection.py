"""One worker process: starting it, asking it something, and noticing that it is lost."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from kernelgate.project import PACKAGE
from kernelgate.runner.commits.checkout import EXTENSIONS_VARIABLE, Checkout

_SERVE = sys.executable, "-Pum", "kernelgate.runner.worker.serve"
_EXIT_SECONDS = 10


class Lost(Exception):
    """The process ended, or was ended, without a reply."""


class Connection:
    def __init__(
        self, checkout: Checkout | None, variables: Mapping[str, str], launcher: Sequence[str]
    ) -> None:
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed with the process)
        self._shown = 0
        where: list[object] = []
        # It must find the modules that this process would, and this very kernelgate.
        search = [*(str(Path(entry).resolve()) for entry in sys.path), str(PACKAGE.parent)]
        if checkout:
            own = [str(checkout.environment.folder)] if checkout.environment.folder else []
            where, search = (
                [checkout.commit.id, checkout.repository, checkout.copy, *own],
                own + search,
            )
            variables = {EXTENSIONS_VARIABLE: str(checkout.extensions), **variables}
        with theirs:
            self._process = subprocess.Popen(
                [*launcher, *_SERVE, str(theirs.fileno()), *map(str, where)],
                cwd=checkout.project if checkout else None,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(search), **variables},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
            )

    def ask(self, action: str, arguments: tuple[object, ...], seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        with suppress(EOFError, OSError):
            self._connection.send((action, arguments))
            # A child that it forked can hold the socket open, so the process is watched too.
            while not self._connection.poll(0.5):
                if self._process.poll() is not None:
                    raise EOFError
                if time.monotonic() > deadline:
                    self._process.kill()
                    raise Lost(f"gave no result in {seconds:g} s, and was stopped")
            return self._connection.recv()
        code = self._wait()
        raise Lost(f"died: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}")

    def new_output(self, most_bytes: int) -> str:
        end = os.fstat(self._output.fileno()).st_size
        start, self._shown = max(self._shown, end - most_bytes), end
        return os.pread(self._output.fileno(), end - start, start).decode(errors="replace")

    def close(self) -> None:
        self._connection.close()
        self._wait()
        self._output.close()

    def _wait(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        return self._process.wait()
