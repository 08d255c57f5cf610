"""What the command line asks for. `cli.py` says which command takes which option."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(kw_only=True)
class Options:
    name: str  # of the command

    # Which cases, and how they are measured.
    path: Path | None = None
    script_arguments: Sequence[str] | None = None  # if `path` is followed by `--`
    plain_tests: bool = False
    keyword: str = ""
    group: str = "all"
    ids: frozenset[str] | None = None  # if pytest has chosen among tests
    parts: tuple[Path, ...] = ()  # if `ids` are all the tests in several paths
    case: str = ""
    cases: Sequence[str] = ()  # patterns
    no_peers: bool = False
    new_methods: bool = False
    require_gpu: bool = False
    archs: Sequence[str] = ()
    arch: str = ""
    changed: bool = False

    # Which commits.
    base: str = ""
    rev_a: str = ""
    rev_b: str = ""
    good: str = ""
    bad: str = ""
    range: str = ""

    # Which packages, as pip names them.
    with_a: Sequence[str] = ()
    with_b: Sequence[str] = ()
    packages: Sequence[str] = ()
    todays_packages: bool = False

    # Stored files.
    store: Path | None = None
    run: Path | None = None
    baseline: Path | None = None
    files: Sequence[Path] = ()
    folder: Path = Path()
    record: bool = False
    reason: str = ""

    # Reports.
    verbose: bool = False
    json: Path | None = None
    markdown: Path | None = None
    junit: Path | None = None
    reports: Path | None = None

    # A night, and the dashboard.
    build: bool = False
    test: bool = False
    slurm: bool = False
    port: int | None = None
