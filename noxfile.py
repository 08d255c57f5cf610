"""Arguments after `--` go to the command that a session runs."""

import hashlib
import importlib.util
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "build", "test"]

# torch and triton take gigabytes, so every session uses the Python of the one `environment`.
shared_session = nox.session(python=False, requires=["environment"])
interpreter = sys.executable
MOST_PROCESSES = 8  # of tests, which share one card's memory


def run_module(session: nox.Session, *arguments: str, env: dict[str, str] | None = None) -> None:
    session.run(interpreter, "-m", *arguments, env=env, external=True)


def tests_in_parallel() -> dict[str, str]:
    """As a variable, which also reaches the pytest that a night starts."""
    if interpreter == sys.executable and not importlib.util.find_spec("xdist"):
        return {}
    own = os.environ.get("PYTEST_ADDOPTS", "")
    return {"PYTEST_ADDOPTS": f"-n logical --maxprocesses={MOST_PROCESSES} --dist=worksteal {own}"}


def run_under_sanitizer(
    session: nox.Session, *arguments: str, output: IO[str] | None = None
) -> None:
    session.run(
        *("compute-sanitizer", "--tool=memcheck", "--error-exitcode=1", "--padding=4096"),
        "--target-processes=application-only",  # following child processes can hang
        # With host backtraces, tensors are never freed, and fill the card.
        "--show-backtrace=device",
        "--kernel-name-exclude=kns=_ZN",  # PyTorch's own kernels, whose names C++ mangles
        *(interpreter, "-m", "pytest", "--memcheck", "--verbose", *arguments),
        # Inside one of the caching allocator's blocks, an overrun would look valid.
        env={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        external=True,
        stdout=output,
    )


@nox.session(reuse_venv=True, default=False)
def environment(session: nox.Session) -> None:
    """Install what all sessions share. With --no-venv they use the current Python as it is."""
    global interpreter
    if session.venv_backend == "none":
        return
    interpreter = str(Path(session.bin, "python"))
    stamp = Path(session.bin).parent / "installed-from"
    wanted = hashlib.sha256(Path("pyproject.toml").read_bytes()).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        session.log("Installing. The first time, torch and triton are a download of about 3 GB.")
        session.install("--editable", ".[dev]")
        # Through run_install, so that skipping the install (nox -R) skips this too.
        write = "import sys; open(sys.argv[1], 'w').write(sys.argv[2])"
        session.run_install("python", "-c", write, stamp, wanted, log=False)


@shared_session
def build(session: nox.Session) -> None:
    """Compile what the cases would launch, for six architectures, with no GPU."""
    run_module(session, "kernelgate", "build", *session.posargs)


@shared_session
def test(session: nox.Session) -> None:
    """Run all tests: kernels on the GPU if there is one, otherwise in Triton's interpreter."""
    run_module(session, "pytest", *session.posargs, env=tests_in_parallel())


@shared_session
def browser(session: nox.Session) -> None:
    """Test the dashboard in Chromium."""
    run_module(session, "pytest", "tests/dashboard", "-m", "browser", *session.posargs)


@shared_session
def families(session: nox.Session) -> None:
    """Try `decode` on every causal family of transformers, and write docs/families.md."""
    run_module(session, "tests.models.every_family", *session.posargs)


@shared_session
def scale(session: nox.Session) -> None:
    """Time the dashboard on one year of generated history, and on ten."""
    run_module(session, "pytest", "tests/dashboard", "-m", "scale", "-s", *session.posargs)


@shared_session
def slurm(session: nox.Session) -> None:
    """Test `nightly --slurm` on a Slurm of one node, which the tests start on this machine."""
    run_module(session, "pytest", "tests/runner/test_slurm.py", "-m", "slurm", *session.posargs)


@shared_session
def memcheck(session: nox.Session) -> None:
    """Run the kernels' tests on the GPU under compute-sanitizer, which finds stray accesses."""
    if session.posargs or os.environ.get("PYTEST_ADDOPTS"):  # a selection may leave a part empty
        run_under_sanitizer(session, *session.posargs)
        return
    parts = min(len(os.sched_getaffinity(0)), MOST_PROCESSES)
    logs = Path(".kernelgate", "memcheck")
    logs.mkdir(parents=True, exist_ok=True)
    session.log(f"Running {parts} parts side by side. Their progress is in {logs}.")

    def run_part(part: int) -> None:
        log = logs / f"part-{part}.log"
        try:
            with log.open("w") as output:
                run_under_sanitizer(session, f"--part={part}/{parts}", output=output)
        finally:
            print(log.read_text(errors="replace"), flush=True)

    with ThreadPoolExecutor(parts) as pool:
        for started in [pool.submit(run_part, part) for part in range(1, parts + 1)]:
            started.result()


@shared_session
def bench(session: nox.Session) -> None:
    """Check and time the cases, store the run, and compare it with the baseline."""
    run_module(session, "kernelgate", "bench", *session.posargs)


@shared_session
def gate(session: nox.Session) -> None:
    """Judge a stored run."""
    run_module(session, "kernelgate", "gate", *session.posargs)


@shared_session
def accept(session: nox.Session) -> None:
    """Move the baseline: nox -s accept -- --reason TEXT"""
    run_module(session, "kernelgate", "accept", *session.posargs)


@shared_session
def nightly(session: nox.Session) -> None:
    """On a GPU: build, test, bench, confirm suspects, record the run, and write reports."""
    night = "kernelgate", "nightly", "--build", "--test", *session.posargs
    run_module(session, *night, env=tests_in_parallel())


@shared_session
def proof(session: nox.Session) -> None:
    """On a GPU: count the gate's false alarms, and the planted faults that it catches."""
    run_module(session, "kernelgate.proof", *session.posargs)


@shared_session
def dashboard(session: nox.Session) -> None:
    """Show speed and precision over commits in a browser."""
    run_module(session, "kernelgate", "dashboard", *session.posargs)


@shared_session
def export(session: nox.Session) -> None:
    """Write the history as a static site: nox -s export -- DIR"""
    run_module(session, "kernelgate", "export", *session.posargs)


@shared_session
def headline(session: nox.Session) -> None:
    """Write the manual's generated tables: the results, and the reference of commands."""
    session.run(interpreter, ".ci/headline.py", external=True)


@shared_session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy and import-linter, and check the generated tables."""
    run_module(session, "ruff", "check")
    run_module(session, "ruff", "format", "--check")
    session.run(interpreter, ".ci/check_source.py", external=True)
    session.run(interpreter, ".ci/check_patches.py", external=True)
    session.run(interpreter, ".ci/headline.py", "--check", external=True)
