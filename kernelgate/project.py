"""Where a project and its cases are, and the names by which records know them."""

import functools
import os
from pathlib import Path, PurePosixPath

PACKAGE = Path(__file__).resolve().parent
BUILT_IN_SUITE = PACKAGE / "suite"
# A wheel has the kernels inside the package, and a clone beside it.
IS_INSTALLED = (PACKAGE / "kernels").is_dir()


def project_root(start: Path | None = None) -> Path:
    """The nearest folder from here upwards with a `pyproject.toml` or `.git`; else this one."""
    here = (start or Path.cwd()).resolve()
    for folder in (here, *here.parents):
        if (folder / "pyproject.toml").exists() or (folder / ".git").exists():
            return folder
    return here


def home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 (pathlib raises for a user who has none)


def stable_name(path: Path) -> str:
    """A path as records hold it: the same on every machine, installed or not."""
    root = PACKAGE.parent if path.is_relative_to(BUILT_IN_SUITE) else project_root()
    for folder, name in (root, ""), (home().resolve(), "~"):
        if path.is_relative_to(folder):
            return (name / path.relative_to(folder)).as_posix()
    return path.as_posix()


@functools.lru_cache(maxsize=1024)  # many cases share a file
def covers(chosen: str, file: str) -> bool:
    """Whether asking for a path includes a file, both by their stable names."""
    built_in = BUILT_IN_SUITE.relative_to(PACKAGE.parent).as_posix()
    # A project's root does not hold the built-in suite, though the names suggest so.
    if PurePosixPath(file).is_relative_to(built_in):
        return chosen in (built_in, file)
    return _with_home(file).is_relative_to(_with_home(chosen))


def is_in_site_packages(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts


def path_named(name: str, inside: Path | None = None) -> Path:
    """The inverse of `stable_name`, for this project or the one that a folder is in."""
    built_in = PACKAGE.parent / name
    if built_in.is_relative_to(BUILT_IN_SUITE):
        return built_in
    return project_root(inside) / _with_home(name)


def _with_home(name: str) -> Path:
    return home().resolve() / name[2:] if name.startswith("~/") else Path(name)
