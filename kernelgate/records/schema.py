"""What is stored, field by field. docs/records.md says where the files lie.

Stored files must open in every later release. Add fields with defaults; anything else needs a new
FORMAT_VERSION and a step in `migrations.py`.
"""

import re
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr

from kernelgate.privacy import publishable

FORMAT_VERSION = 1
SPLIT_FORMAT_VERSION = 2  # of a baseline that has a folder of case files; see `baseline_files.py`
CPU_ARCH = "cpu"  # Triton's interpreter
HOST_ARCH = "host"  # times imported from plain pytest-benchmark files
COPY = "copy"  # the peer that is the floor
EAGER, COMPILED = "eager", "compile"  # the peers that run the reference
ALL_PEERS = "*"  # in a note, if it is not known which one failed
LOST_ERROR = 0.25  # relative; a value that is further off has no right digit
STRAY_ZEROS = 2  # so many of an output's elements can be wrongly zero by chance

Moment = Annotated[datetime, Meta(tz=True)]
FileName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][\w.-]*\Z", max_length=100)]
TritonVersion = Annotated[str, Meta(pattern=r"\A[\w.+-]+\Z", max_length=100)]  # names a file
NonNegative = Annotated[float, Meta(ge=0)]
Outcome = Literal["ok", "wrong", "crashed", "misdeclared"]
Parameter = bool | int | float | str
Error = NonNegative | None  # None is infinite or NaN, which JSON cannot hold


class Commit(Struct, frozen=True, kw_only=True):
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{40,64}\Z")]
    subject: str
    date: Moment  # the committer's
    depth: int  # the number of ancestors; orders commits made in the same second
    dirty: bool
    dirty_files: tuple[str, ...] = ()  # the first few

    @property
    def label(self) -> str:
        return self.id[:7] + ("+dirty" if self.dirty else "")


class Device(Struct, frozen=True, kw_only=True):
    """A kind of card. Results are comparable only if both fields agree."""

    arch: FileName
    name: str

    @property
    def is_gpu(self) -> bool:
        return not (self.is_interpreter or self.is_host)

    @property
    def is_interpreter(self) -> bool:
        return self.arch == CPU_ARCH

    @property
    def is_host(self) -> bool:
        return self.arch == HOST_ARCH

    @property
    def folder_name(self) -> str:
        return re.sub(r"[^a-z0-9]+", "-", self.name.lower()).strip("-")[:200] or "unnamed"

    @property
    def label(self) -> str:
        return f"{self.name} ({self.arch})"


class Timing(Struct, frozen=True, kw_only=True):
    """Microseconds per call, over the rounds."""

    median_us: NonNegative
    iqr_us: NonNegative
    min_us: NonNegative
    rounds: int


class Rotation(Struct, frozen=True, kw_only=True):
    sets: int
    calls: int
    warm: bool  # the sets together were too small to push each other out of L2
    placements: int = 1  # how many times all the sets were allocated and timed


class Clocks(Struct, frozen=True, kw_only=True):
    sm_mhz: int
    memory_mhz: int
    throttle_reasons: int  # NVML's bit mask


class Miss(Struct, frozen=True):
    """An output's worst element. Its values are text, since JSON has no NaN or complex number."""

    index: tuple[int, ...]
    expected: str
    got: str
    pattern: str = ""  # among all the elements that are off, such as "only in the last row"

    def __str__(self) -> str:
        where = f" at {list(self.index)}" if self.index else ""
        worst = f"worst{where}: expected {self.expected}, got {self.got}"
        return "; ".join(filter(None, [worst, self.pattern]))


class Precision(Struct, frozen=True, kw_only=True):
    """One output. Errors are against float64; the tolerance is against the rounding reference."""

    dtype: str
    elements: int  # that the figures cover: those where the reference is finite
    max_abs: Error
    mean_abs: Error
    std_abs: Error
    p99_abs: Error
    max_rel: Error
    mean_rel: Error
    rel_l2: Error
    cosine: float | None
    eager_rel_l2: Error
    rtol: NonNegative
    atol: NonNegative
    outside_tolerance: int
    digest: str  # a hash of the output's bytes
    # Each is None in a record from before it was kept.
    other_limits: dict[str, float] | None = None  # the tolerance's p99 and error_ratio
    lost: int | None = None  # elements off by more than LOST_ERROR
    flushed: int | None = None  # elements that are zero, where neither reference is
    flushes: bool = False  # more draws showed that its one or two such zeros are no chance
    masked: int | None = None  # elements that hold a mask value, such as −1e9
    spread: NonNegative | None = None  # between calls on one input, as from atomic adds; relative
    found_atol: NonNegative | None = None  # in place of `atol`, if error_ratio was given alone
    rounded_to: str | None = None  # the dtype of a test's reference, if that stands in for float64
    worst: Miss | None = None  # against float64; None also if there is no error

    @property
    def applied_atol(self) -> float:
        return self.found_atol or self.atol


class QuantisationError(Struct, frozen=True, kw_only=True):
    """One output against the input that it quantises: the format's price, not the kernel's."""

    max_abs: Error
    mean_abs: Error
    rel_l2: Error
    cosine: float | None


class Launch(Struct, frozen=True, kw_only=True):
    """A Triton kernel that a call launched on a GPU."""

    kernel: str
    assembly_hash: str = field(name="code_hash")
    registers: int
    spill_bytes: int
    shared_bytes: int


class Tuning(Struct, frozen=True):
    """The configuration that an autotuned kernel was given, for one of its keys."""

    kernel: str
    key: str
    digest: str  # of the kernel's source, its tuner's settings, and Triton's version
    configuration: str


class Package(Struct, frozen=True):
    version: str
    digest: str = ""  # of its files, which tells it from a stranger's package of that name


class SourceFile(Struct, frozen=True, omit_defaults=True):
    definitions: str  # that a kernel reaches, as NAME:DIGEST with spaces between
    package: str = ""  # if it is not the project's


class CaseResult(Struct, frozen=True, kw_only=True):
    id: str
    file: str  # where the case is declared
    outcome: Outcome
    message: str = ""  # why, if it is not ok
    bytes_moved: int  # 0 if it is not known
    flops: Annotated[int, Meta(ge=0)] = 0  # of one call; 0 if the case declares none
    matmul_tflop_per_s: NonNegative | None = None  # of PyTorch's, in the same run
    method: str = ""  # how it was timed, if not as its run or baseline says
    relaunches: int = 0  # of a plain test: how many launches its time is the sum of
    why_untimed: str = ""  # if a plain test has no time
    card_id: str = ""  # if not its run's, as when several jobs shared the run
    sweep: str = ""  # the name that it shares with the cases that differ only in their parameters
    parameters: dict[str, Parameter] = {}
    input_digest: str = ""  # a hash of the inputs
    unchecked: bool = False  # it has no reference
    random: bool = False  # the kernel draws from PyTorch's generators
    outputs: dict[str, Precision] = {}
    quantisation_errors: dict[str, QuantisationError] = {}
    time: Timing | None = None
    peers: dict[str, Timing] = {}  # by name, such as COPY
    back_ends: dict[str, str] = {}  # the fastest, for each peer that has several
    peer_notes: dict[str, str] = {}  # why, for each peer that could not be timed
    rotation: Rotation | None = None
    clocks: Clocks | None = None  # just after timing; None where NVML has no answer
    shared_card: bool = False  # another process kept using the card while it was timed
    host_us: NonNegative | None = None  # until an eager call returns
    add_host_us: NonNegative | None = None  # of `torch.add(out=)`, measured in turn with it
    peak_bytes: Annotated[int, Meta(ge=0)] | None = None  # that a call allocates
    configurations: dict[str, str] = {}  # what each autotuned kernel chose
    tunings: tuple[Tuning, ...] = ()  # the same by key, for later runs to follow
    source_digest: str = ""  # of the files that define the kernel, and of all that they import
    own_source_digest: str = ""  # of only the definitions that the kernel reaches
    reference_digest: str = ""  # the same for the reference
    source_files: dict[str, SourceFile] = {}  # the kernel's, to name a definition that changed
    packages: dict[str, Package] = {}  # installed ones whose code it used, besides its run's
    launches: list[Launch] = []  # up to 16 different ones
    work_digest: str = ""  # of all that the device was given to do; empty if some is unknown
    native_digest: str = ""  # in its place, of launches, source and binaries that are not Triton's

    def __post_init__(self) -> None:
        _make_publishable(self, "message", "peer_notes")


class Interval(Struct, frozen=True):
    """A change in time, and how sure it is."""

    low: float
    change: float
    high: float
    pairs: int  # of samples

    def __str__(self) -> str:
        return f"{self.low:+z.2%} to {self.high:+z.2%}"


class Retrial(Struct, frozen=True, kw_only=True):
    """A suspect measured again, in turn with its baseline's commit. Or why it could not be."""

    baseline_run_id: str  # it says nothing about any other baseline
    baseline_time: Timing | None = None
    time: Timing | None = None
    interval: Interval | None = None  # None in a record from before retrials were sampled
    obstacle: str = ""
    restored: dict[str, str] = {}  # the baseline's versions that its commit was given
    unrestored: str = ""  # why, if they could not be installed

    def __post_init__(self) -> None:
        _make_publishable(self, "obstacle", "unrestored")


class NightStep(Struct, frozen=True, kw_only=True):
    """What a night did before it measured: its build, or its tests."""

    name: FileName
    status: Literal["passed", "failed", "could not judge"]
    details: tuple[str, ...] = ()  # the first few

    def __post_init__(self) -> None:
        _make_publishable(self, "details")


class Selection(Struct, frozen=True, kw_only=True):
    """The cases that a run was asked for. Without this, a lost case would look like a choice."""

    path: str
    keyword: str = ""
    group: str = "all"
    parts: tuple[str, ...] = ()  # the paths under it that pytest was given, if several
    project_path: str = ""  # the setting `cases` at the time
    scripts: tuple[str, ...] = ()  # each with its arguments
    has_every_script: bool = False  # of the setting `scripts`, since it was given no path
    project_scripts: tuple[str, ...] = ()  # that setting at the time

    @property
    def is_filtered(self) -> bool:
        return bool(self.keyword) or self.group != "all"


class Document(Struct, frozen=True, kw_only=True, tag_field="kind"):
    format: int = FORMAT_VERSION

    @property
    def kind_name(self) -> str:
        return str(self.__struct_config__.tag)


class Run(Document, frozen=True, kw_only=True, tag="run"):
    id: FileName  # the file's name
    measured_at: Moment
    commit: Commit | None  # None for code outside any repository, such as an installed wheel
    device: Device
    card_id: str = ""  # tells two cards of one kind apart
    versions: dict[str, str]  # of kernelgate, Python, the toolchain, numpy and pytest-benchmark
    method: str  # of timing; see `methods.py`
    selection: Selection
    cases: list[CaseResult]
    retrials: dict[str, Retrial] = {}  # by case
    steps: list[NightStep] = []  # which the dashboard shows, and `gate` does not judge
    unmeasured: dict[str, str] = {}  # why, for each case whose job was lost
    skipped: dict[str, str] = {}  # why, for each test

    def __post_init__(self) -> None:
        _make_publishable(self, "unmeasured", "skipped")
        _require_unique_ids(self.cases)


class Acceptance(Struct, frozen=True, kw_only=True):
    run_id: str
    accepted_at: Moment
    reason: str
    commit: Commit | None
    versions: dict[str, str]
    card_id: str = ""
    cases: list[str]  # whose time it gave
    untimed_cases: list[str] = []  # that it changed otherwise, or dropped
    project_path: str = ""  # as in its run's selection
    project_scripts: tuple[str, ...] = ()  # likewise

    def __post_init__(self) -> None:
        _make_publishable(self, "reason")


class Baseline(Document, frozen=True, kw_only=True, tag="baseline"):
    device: Device
    method: str
    acceptances: list[Acceptance]  # oldest first; a case comes from the last that names it
    cases: list[CaseResult]
    only_case: str | None = None  # in a case file

    def __post_init__(self) -> None:
        _require_unique_ids(self.cases)

    def acceptances_by_case(self) -> dict[str, Acceptance]:
        return {case: acceptance for acceptance in self.acceptances for case in acceptance.cases}


class CompiledKernel(Struct, frozen=True, kw_only=True):
    case: str
    file: str = ""
    arch: str
    kernel: str
    registers: int
    spill_bytes: int
    shared_bytes: int
    load_bytes: int  # the widest global load, per thread
    store_bytes: int
    assembly_hash: str = field(name="code_hash")
    compile_key: str = ""  # of all that the compiler was given
    configuration: str = ""  # if it is autotuned
    threads: int = 0  # of a program; 0 in a record from before this was kept
    tensor_columns: int = 0

    @property
    def label(self) -> str:
        return f"{self.kernel} ({self.configuration})" if self.configuration else self.kernel


class BuildFailure(Struct, frozen=True, kw_only=True):
    case: str
    arch: str
    message: str

    def __post_init__(self) -> None:
        _make_publishable(self, "message")


class Build(Document, frozen=True, kw_only=True, tag="build"):
    triton: TritonVersion
    commit: Commit | None = None
    path: str = ""
    kernels: list[CompiledKernel]
    failures: list[BuildFailure]
    skipped: list[BuildFailure] = []  # cases that cannot run on meta tensors
    is_filtered: bool = False  # -k chose the cases
    reused: int = 0  # how many of the kernels were taken from the baseline, and not compiled


class BuildAcceptance(Struct, frozen=True, kw_only=True):
    accepted_at: Moment
    reason: str
    commit: Commit | None
    cases: list[str] = []  # that it changed; empty in a record from before these were kept

    def __post_init__(self) -> None:
        _make_publishable(self, "reason")


class BuildBaseline(Document, frozen=True, kw_only=True, tag="build baseline"):
    triton: TritonVersion
    acceptances: list[BuildAcceptance]  # oldest first
    kernels: list[CompiledKernel]
    only_case: str | None = None  # in a case file


def is_test(case_id: str) -> bool:
    """A test or a script's call has colons in its id, which no declared case may have."""
    return "::" in case_id


def _make_publishable(record: Struct, *names: str) -> None:
    """Clean the texts as a record is made or read, so that nothing can pass them on uncleaned."""
    for name in names:
        match value := getattr(record, name):
            case _ if not value:
                continue
            case str():
                value = publishable(value)
            case dict():
                value = {key: publishable(text) for key, text in value.items()}
            case _:
                value = tuple(map(publishable, value))
        force_setattr(record, name, value)


def _require_unique_ids(cases: list[CaseResult]) -> None:
    seen = set()
    for case in cases:
        if case.id in seen:
            raise ValueError(f"case {case.id!r} appears twice")
        seen.add(case.id)
