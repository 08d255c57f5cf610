"""A folder of runs and baselines, and where a project keeps its own."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import kernelgate
from kernelgate.errors import CannotJudge
from kernelgate.records.files import read_document, to_json, write_atomically
from kernelgate.records.schema import Baseline, Commit, Device, Run

_UNFINISHED_MARK = "bench-unfinished"


@dataclass(frozen=True)
class Store:
    """`<arch>/<device>/baseline.json` and `<arch>/<device>/runs/*.json` under one root."""

    root: Path

    def baseline_path(self, device: Device) -> Path:
        return self.root / device.arch / device.folder_name / "baseline.json"

    def run_path(self, run: Run) -> Path:
        return self.baseline_path(run.device).parent / "runs" / f"{run.id}.json"

    def run_paths(self) -> list[Path]:
        """In the order of measurement, with which their names begin."""
        return sorted(self.root.glob("*/*/runs/*.json"), key=lambda path: path.name)

    def read_baseline(self, device: Device) -> Baseline | None:
        path = self.baseline_path(device)
        if not path.exists():
            return None
        document = read_document(path)
        if not isinstance(document, Baseline):
            raise CannotJudge(f"{path} is a run. `kernelgate accept` makes a baseline of a run.")
        return document

    def write_baseline(self, baseline: Baseline) -> Path:
        path = self.baseline_path(baseline.device)
        write_atomically(path, to_json(baseline))
        return path

    def add_run(self, run: Run) -> Path:
        """Runs are immutable: one that is already here stays as it is."""
        path = self.run_path(run)
        if not path.exists():
            write_atomically(path, to_json(run))
        return path


def new_run_id(measured_at: datetime, commit: Commit | None) -> str:
    """Sorts by time, and never collides with another machine's in a merge."""
    source = commit.id[:7] if commit else "nocommit"
    return f"{measured_at:%Y%m%dT%H%M%S.%f}Z-{source}-{secrets.token_hex(4)}"


def project_root() -> Path:
    """The nearest folder from here upwards with a `pyproject.toml` or `.git`; else this one."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / "pyproject.toml").exists() or (folder / ".git").exists():
            return folder
    return here


def local_folder() -> Path:
    """For everyday runs and reports."""
    return project_root() / ".kernelgate"


def prepare_local_folder() -> Path:
    """Create the local folder. It ignores itself, so it leaves any project's work tree clean."""
    folder = local_folder()
    if not (folder / ".gitignore").exists():
        write_atomically(folder / ".gitignore", "*\n")
    return folder


def store_for_writing(chosen: Path | None) -> Store:
    return Store(chosen or project_root() / "baselines")


def store_for_reading(chosen: Path | None) -> Store:
    """The chosen store, or the project's, or failing that the one that came with the package."""
    store = store_for_writing(chosen)
    if chosen or store.root.is_dir():
        return store
    return Store(Path(kernelgate.__path__[-1]) / "baselines")


@contextmanager
def bench_in_progress() -> Iterator[None]:
    """Leave a mark that only success removes, so that it outlasts an error or a kill."""
    mark = prepare_local_folder() / _UNFINISHED_MARK
    write_atomically(mark, "")
    yield
    mark.unlink(missing_ok=True)


def latest_local_run() -> Path:
    # Never a committed run: judging an old one in its place would be a silent pass.
    paths = Store(local_folder()).run_paths()
    if not paths:
        raise CannotJudge(
            f"no run in {local_folder()}. Run `kernelgate bench`, or name a run file."
        )
    if (local_folder() / _UNFINISHED_MARK).exists():
        raise CannotJudge(
            "the last `kernelgate bench` here stored no run, or is still going. Run it again, or "
            f"name the earlier run if you mean that one: {paths[-1]}"
        )
    return paths[-1]
