"""A folder of runs and baselines, and where a project keeps its own."""

import fcntl
import glob
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import kernelgate
from kernelgate.errors import CannotJudge
from kernelgate.project import project_root
from kernelgate.records.baseline_files import (
    CASE_FILE_SUFFIX,
    case_files_of,
    read_baseline_at,
    write_baseline_at,
)
from kernelgate.records.files import (
    read_run,
    stored_form,
    write_atomically,
)
from kernelgate.records.schema import Baseline, BuildBaseline, Commit, CompiledKernel, Device, Run
from kernelgate.records.toolchains import (
    Measured,
    Toolchain,
    baseline_among,
    distance,
    release_of,
    toolchain_of,
)

# Of a baseline's main file, for globs. A card's first has no toolchain in its name.
BASELINE_NAMES = "baseline.json", "baseline-*-[0-9]*.[0-9]*.json"
BUILD_BASELINE_NAME = "builds/triton-*.json"
BASELINE_PATTERNS = *BASELINE_NAMES, BUILD_BASELINE_NAME, f"*{CASE_FILE_SUFFIX}"


@dataclass(frozen=True)
class Store:
    """`<arch>/<device>/baseline*.json` and `<arch>/<device>/runs/*.json` under one root."""

    root: Path
    is_committed: bool = field(default=False, compare=False)

    def folder_of(self, device: Device) -> Path:
        return self.root / device.arch / device.folder_name

    def run_path(self, run: Run) -> Path:
        return self.folder_of(run.device) / "runs" / f"{run.id}.json"

    def run_paths(self) -> list[Path]:
        """List the runs in the order of measurement, with which their names begin."""
        return sorted(map(Path, self.run_files()), key=lambda path: path.name)

    def run_files(self) -> list[str]:
        """List the runs as text, since making thousands of paths would slow the dashboard."""
        return [
            f"{folder}/{name}"
            for folder in self.root.glob("*/*/runs")
            for name in glob.glob("*.json", root_dir=folder)  # noqa: PTH207
        ]

    def baseline_paths(self, device: Device | None = None) -> list[Path]:
        """The main files of one card or of all, also where only the folder of cases is left."""
        folder, cards = (self.folder_of(device), "") if device else (self.root, "*/*/")
        patterns = [cards + name for name in BASELINE_NAMES]
        mains = {path for pattern in patterns for path in folder.glob(pattern)}
        folders = [x for pattern in patterns for x in folder.glob(pattern.removesuffix(".json"))]
        return sorted(mains | {Path(f"{one}.json") for one in folders if one.is_dir()})

    def baseline_files(self) -> list[Path]:
        """List the files of all baselines, of runs and of builds."""
        mains = [*self.baseline_paths(), *self.root.glob(BUILD_BASELINE_NAME)]
        return [file for main in mains for file in (main, *case_files_of(main))]

    def read_baselines(self, device: Device | None = None) -> list[Baseline]:
        """Read the baselines of one card or of all, for every toolchain."""
        return list(self._baselines_by_path(device).values())

    def baseline_for(self, measured: Measured) -> Baseline | None:
        """The one that judges it: its own toolchain's, or else the nearest."""
        baselines = self.read_baselines(measured.device)
        # Two cards' names can give one folder. The verdicts then say whose baseline it is.
        return baseline_among(baselines, measured) or next(iter(baselines), None)

    def built_triton_versions(self) -> list[str]:
        """List the versions that name a build baseline, oldest first."""
        names = [x.stem.removeprefix("triton-") for x in self.root.glob(BUILD_BASELINE_NAME)]
        return sorted(names, key=lambda name: (release_of(name), name))

    def build_baseline_path(self, triton: str) -> Path:
        """The file of this minor release of Triton, which need not exist."""
        nearest = self._nearest_built(triton)
        is_other = Toolchain.of_triton(nearest) != Toolchain.of_triton(triton)
        return self.root / BUILD_BASELINE_NAME.replace("*", triton if is_other else nearest)

    def build_baseline_for(self, triton: str) -> BuildBaseline | None:
        """The one that judges its builds: its own minor release's, or else the nearest."""
        own = read_baseline_at(self.build_baseline_path(triton), BuildBaseline)
        nearest = self.build_baseline_path(self._nearest_built(triton))
        return own or read_baseline_at(nearest, BuildBaseline)

    def read_built_kernels(self) -> list[CompiledKernel]:
        """Read the kernels of every build baseline."""
        baselines = map(self.build_baseline_for, self.built_triton_versions())
        return [kernel for baseline in baselines if baseline for kernel in baseline.kernels]

    def write_baseline(self, baseline: Baseline | BuildBaseline) -> Path:
        """Replace the baseline of its toolchain. The others stay."""
        if isinstance(baseline, Baseline):
            path = self._path_for(baseline)
        else:
            path = self.build_baseline_path(baseline.triton)
        self._keep_in_git()
        write_baseline_at(path, baseline)  # type: ignore[type-var]
        return path

    def add_run(self, run: Run) -> Path:
        """Runs are immutable: one that is already here stays as it is."""
        path = self.run_path(run)
        if not path.exists():
            text = stored_form(run, path)
            self._keep_in_git()
            write_atomically(path, text)
        # An imported file's id comes from its figures, and releases read more or less beside them.
        elif not run.device.is_host and read_run(path) != run:
            raise CannotJudge(f"{path} holds another run with the same id")
        return path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands out, between reading a baseline and writing it back."""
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

    def _keep_in_git(self) -> None:
        """Many projects ignore `runs/` or `*.json`, and git would silently leave these out."""
        if self.is_committed and not (self.root / ".gitignore").exists():
            write_atomically(self.root / ".gitignore", "!*\n.*.tmp\n")

    def _baselines_by_path(self, device: Device | None) -> dict[Path, Baseline]:
        read = {path: read_baseline_at(path, Baseline) for path in self.baseline_paths(device)}
        return {path: baseline for path, baseline in read.items() if baseline}

    def _path_for(self, baseline: Baseline) -> Path:
        stored, toolchain = self._baselines_by_path(baseline.device), toolchain_of(baseline)
        nearest = baseline_among(stored.values(), baseline)
        if nearest and not toolchain.differs_from(toolchain_of(nearest)):
            return next(path for path, one in stored.items() if one is nearest)
        name = re.sub(r"[^a-z0-9.]+", "-", f"baseline {toolchain.label}".lower())
        return self.folder_of(baseline.device) / (f"{name}.json" if nearest else BASELINE_NAMES[0])

    def _nearest_built(self, triton: str) -> str:
        def rank(name: str) -> tuple[object, ...]:
            return name != triton, *distance(release_of(name), release_of(triton))

        return min(self.built_triton_versions(), key=rank, default=triton)


def new_run_id(measured_at: datetime, commit: Commit | None, suffix: str = "") -> str:
    """Sorts by time, and never collides with another machine's in a merge."""
    source = commit.id[:7] if commit else "nocommit"
    return f"{measured_at:%Y%m%dT%H%M%S.%f}Z-{source}-{suffix or secrets.token_hex(4)}"


def local_folder(project: Path | None = None) -> Path:
    """Give the folder for everyday runs and reports."""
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
    return Store(chosen or project_root() / "baselines", is_committed=True)


def store_for_reading(chosen: Path | None) -> Store:
    """The chosen store, or the project's, or failing that the one that came with the package."""
    store = store_for_writing(chosen)
    if chosen or store.root.is_dir():
        return store
    return Store(Path(kernelgate.__path__[-1]) / "baselines")
