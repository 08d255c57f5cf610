"""Where a project and its cases are, and the names by which records know them."""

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


def stable_name(path: Path) -> str:
    """A path as records hold it: the same on every machine, installed or not."""
    root = PACKAGE.parent if path.is_relative_to(BUILT_IN_SUITE) else project_root()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def id_of_test(file: Path, node_id: str) -> str:
    """pytest's name for it, but from the project's root, whatever pytest's own root is."""
    return f"{stable_name(file.resolve())}::{node_id.partition('::')[2]}"


def covers(chosen: str, file: str) -> bool:
    """Whether asking for a path includes a file, both by their stable names."""
    built_in = stable_name(BUILT_IN_SUITE)
    # A project's root does not hold the built-in suite, though the names suggest so.
    if PurePosixPath(file).is_relative_to(built_in):
        return chosen in (built_in, file)
    return PurePosixPath(file).is_relative_to(chosen)


def is_in_site_packages(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts


def path_named(name: str) -> Path:
    """The inverse of `stable_name`."""
    built_in = PACKAGE.parent / name
    return built_in if built_in.is_relative_to(BUILT_IN_SUITE) else project_root() / name
