"""Running commands without paying for torch's import, which takes most of a small one's time.

A command and its workers are still processes of their own. They are forked from a server that has
imported torch and Triton's interpreter, so they cannot use a GPU. With the variable SIMULATED,
each worker has the simulated card from its start.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["torch", "triton", "pytest", "rich.progress", "msgspec", "pynvml"])
_POPEN = subprocess.Popen


def run_module(module, arguments, cwd, environment, timeout):
    """As `subprocess.run` of `python -m`, with the output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        argv = [module, *map(str, arguments)]
        process = _SERVER.Process(target=_command, args=(argv, cwd, environment, outputs))
        with patch.dict(os.environ, environment | {"TRITON_INTERPRET": "1"}, clear=True):
            process.start()
        process.join(timeout)
        process.kill()
        texts = [path.read_text(errors="replace") for path in outputs]
    return subprocess.CompletedProcess(argv, process.exitcode, *texts)


def _command(argv, cwd, environment, outputs):
    gc.freeze()  # a search of the server's objects would copy all their pages
    multiprocessing.set_start_method(None, force=True)
    subprocess.Popen = lambda command, **options: (
        _ForkedWorker if "kernelgate.runner.worker.serve" in command else _POPEN
    )(command, **options)
    with outputs[0].open("w") as stdout, outputs[1].open("w") as stderr:
        _become(argv, cwd, environment, [str(cwd)], (stdout, stderr))


def _become(argv, cwd, environment, first_on_path, outputs):
    """Run the module as a new interpreter would, and exit."""
    code = 1
    try:
        for number, (name, output) in enumerate(zip(("stdout", "stderr"), outputs, strict=True), 1):
            os.dup2(output.fileno(), number)
            setattr(sys, name, open(number, "w", buffering=1, closefd=False))  # noqa: SIM115
        os.chdir(cwd or ".")
        os.environ.clear()
        os.environ.update(environment)
        sys.path[:] = [*first_on_path, *environment["PYTHONPATH"].split(os.pathsep)]
        sys.argv[:] = argv
        for name in [name for name in sys.modules if name.startswith(("kernelgate", "tests"))]:
            del sys.modules[name]
        if environment.get("SIMULATED") and argv[0].endswith("worker.serve"):
            import_module("tests.runner.simulated_card")
        runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        code = 0
    except SystemExit as error:
        code = error.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(code)


class _ForkedWorker:
    """What the runner uses of `subprocess.Popen`."""

    def __init__(self, command, *, cwd, env, stdout, pass_fds, **_):
        self._code, self._pid = None, os.fork()
        if self._pid == 0:
            # Another worker would never see its command's end of the socket close.
            for entry in list(Path("/proc/self/fd").iterdir()):
                if int(entry.name) not in pass_fds and entry.is_socket():
                    os.dup2(stdout.fileno(), int(entry.name))
            _become([*map(str, command[2:])], cwd, env, [], (stdout, stdout))

    def poll(self):
        if self._code is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            self._code = os.waitstatus_to_exitcode(status) if pid else None
        return self._code

    def wait(self, timeout=600):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("worker", timeout)
            time.sleep(0.01)
        return self._code

    def kill(self):
        if self.poll() is None:
            os.kill(self._pid, signal.SIGKILL)
