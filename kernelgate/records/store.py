"""A folder of runs and baselines, and where a project keeps its own."""

import fcntl
import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import kernelgate
from kernelgate.errors import CannotJudge
from kernelgate.project import project_root
from kernelgate.records.baseline_files import case_files_of, read_baseline_at, write_baseline_at
from kernelgate.records.files import (
    read_run,
    stored_form,
    write_atomically,
)
from kernelgate.records.schema import Baseline, BuildBaseline, Commit, CompiledKernel, Device, Run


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
        return sorted(map(Path, self.run_files()), key=lambda path: path.name)

    def run_files(self) -> list[str]:
        """As text and in no order, since making thousands of paths would slow the dashboard."""
        return [
            f"{folder}/{name}"
            for folder in self.root.glob("*/*/runs")
            for name in glob.glob("*.json", root_dir=folder)  # noqa: PTH207
        ]

    def baseline_files(self) -> list[Path]:
        """Of runs and of builds."""
        mains = [*self.root.glob("*/*/baseline.json"), *self.root.glob("builds/triton-*.json")]
        return [file for main in mains for file in (main, *case_files_of(main))]

    def build_baseline_path(self, triton: str) -> Path:
        return self.root / "builds" / f"triton-{triton}.json"

    def built_triton_versions(self) -> list[str]:
        """Those that have a build baseline."""
        return sorted(
            path.stem.removeprefix("triton-") for path in self.root.glob("builds/triton-*.json")
        )

    def read_baseline(self, device: Device) -> Baseline | None:
        return read_baseline_at(self.baseline_path(device), Baseline)

    def read_baselines(self) -> list[Baseline]:
        """Of every card."""
        paths = sorted(self.root.glob("*/*/baseline.json"))
        return [baseline for path in paths if (baseline := read_baseline_at(path, Baseline))]

    def read_build_baseline(self, triton: str) -> BuildBaseline | None:
        return read_baseline_at(self.build_baseline_path(triton), BuildBaseline)

    def read_built_kernels(self) -> list[CompiledKernel]:
        """Of every build baseline."""
        baselines = map(self.read_build_baseline, self.built_triton_versions())
        return [kernel for baseline in baselines if baseline for kernel in baseline.kernels]

    def write_baseline(self, baseline: Baseline | BuildBaseline) -> Path:
        if isinstance(baseline, Baseline):
            path = self.baseline_path(baseline.device)
        else:
            path = self.build_baseline_path(baseline.triton)
        write_baseline_at(path, baseline)  # type: ignore[type-var]
        return path

    def add_run(self, run: Run) -> Path:
        """Runs are immutable: one that is already here stays as it is."""
        path = self.run_path(run)
        if not path.exists():
            write_atomically(path, stored_form(run, path))
        # An imported file's id comes from its figures, and releases read more or less beside them.
        elif not run.device.is_host and read_run(path) != run:
            raise CannotJudge(f"{path} holds another run with the same id")
        return path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For reading a baseline and writing it back, which two commands must not do at once."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            folder = os.open(self.root, os.O_RDONLY)
        except OSError as error:
            raise CannotJudge(f"cannot write {self.root}: {error.strerror}") from error
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # the system lets go of it even after a kill
            yield
        finally:
            os.close(folder)


def new_run_id(measured_at: datetime, commit: Commit | None, suffix: str = "") -> str:
    """Sorts by time, and never collides with another machine's in a merge."""
    source = commit.id[:7] if commit else "nocommit"
    return f"{measured_at:%Y%m%dT%H%M%S.%f}Z-{source}-{suffix or secrets.token_hex(4)}"


def local_folder(project: Path | None = None) -> Path:
    """For everyday runs and reports."""
    return (project or project_root()) / ".kernelgate"


def prepare_local_folder(project: Path | None = None) -> Path:
    """Create the local folder. It ignores itself, so it leaves any project's work tree clean."""
    folder = local_folder(project)
    if not (folder / ".gitignore").exists():
        write_atomically(folder / ".gitignore", "*\n")
    return folder


def local_stores() -> tuple[Store, Store]:
    """The work tree's runs, and other commits'. Those must never pass for the latest run here."""
    return Store(local_folder()), Store(local_folder() / "revisions")


def revisions_store() -> Store:
    prepare_local_folder()
    return local_stores()[1]


def store_for_writing(chosen: Path | None) -> Store:
    return Store(chosen or project_root() / "baselines")


def store_for_reading(chosen: Path | None) -> Store:
    """The chosen store, or the project's, or failing that the one that came with the package."""
    store = store_for_writing(chosen)
    if chosen or store.root.is_dir():
        return store
    return Store(Path(kernelgate.__path__[-1]) / "baselines")
