"""Which code is the harness, which is a framework, and which is under test."""

from pathlib import Path

from kernelgate.project import PACKAGE, is_in_site_packages

# What kernelgate gates of its own, each with the folder that holds it in a clone.
UNDER_TEST = {
    "kernelgate.kernels": PACKAGE.parent,
    "kernelgate.refs": PACKAGE.parent,
    "kernelgate.models": PACKAGE,
    "kernelgate.suite": PACKAGE,
}
FRAMEWORKS = "torch", "triton", "numpy"  # a run records their versions
# These serve every built-in kernel, so they are no kernel's own source.
_LAUNCHER = "kernelgate.kernels.runtime", "kernelgate.kernels.common.integers"
_CALLS_CASES = PACKAGE / "measure", PACKAGE / "runner"


def is_harness(module: str) -> bool:
    """The harness is always today's, so that every commit is measured by the same method."""
    return _is_in(module, "kernelgate") and not _is_in(module, *UNDER_TEST)


def is_framework(module: str) -> bool:
    return _is_in(module, *FRAMEWORKS)


def is_launcher(module: str) -> bool:
    return _is_in(module, *_LAUNCHER)


def is_worth_a_frame(file: Path) -> bool:
    """Whether a traceback should show it to the author of a case."""
    is_of_a_framework = is_in_site_packages(file) and not set(FRAMEWORKS).isdisjoint(file.parts)
    is_ours = any(map(file.is_relative_to, _CALLS_CASES)) or file.name.startswith("<frozen")
    return not (is_of_a_framework or is_ours)


def _is_in(module: str, *packages: str) -> bool:
    return f"{module}.".startswith(tuple(f"{package}." for package in packages))
