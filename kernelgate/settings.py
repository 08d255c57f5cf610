"""`[tool.kernelgate]` in a project's `pyproject.toml`. docs/gate.md explains each setting."""

import tomllib
from difflib import SequenceMatcher
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from kernelgate.errors import CannotJudge, refuse_conflict_markers
from kernelgate.patterns import matches

# Below 1, because a 3 that was meant as 3% would let everything pass.
Share = Annotated[float, Meta(ge=0, lt=1)]
Factor = Annotated[float, Meta(ge=0, le=10)]  # a share of a figure that is noisy enough to double
_Word = Annotated[str, Meta(pattern=r"\A\w[\w-]*\Z", max_length=50)]  # names a file or an option
_DottedName = Annotated[str, Meta(pattern=r"\A\w+(\.\w+)*\Z", max_length=200)]
_SITE_URL = r"\A(https?://[\w.~:/@%+=-]+)?\Z"  # goes into Markdown links as it is


class Override(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    time_threshold: Share | None = None
    error_threshold: Share | None = None
    card_spread: Share | None = None
    memory_threshold: Share | None = None
    host_cost_threshold: Factor | None = None


class SlurmCard(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to get one kind of card."""

    sbatch: dict[_Word, Annotated[str, Meta(pattern=r"\A[^\n]*\Z")] | int | bool] = {}
    shards: Annotated[int, Meta(ge=1, le=64)] = 1
    minutes: Annotated[int, Meta(ge=1, le=10_080)] = 120
    queue_minutes: Annotated[float, Meta(gt=0, le=10_080)] = 240

    def __post_init__(self) -> None:
        if "," in self.cluster or self.cluster == "all":
            raise ValueError("`clusters` must name one cluster, so that its job can be followed")

    @property
    def cluster(self) -> str:
        """Name the cluster, or give "" for this machine's own. sbatch has two names for this."""
        return str(self.sbatch.get("clusters") or self.sbatch.get("cluster") or "")


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    cases: str = ""
    plain_tests: bool = False
    comparison_helpers: tuple[_DottedName, ...] = ()
    scripts: Annotated[tuple[str, ...], Meta(max_length=1000)] = ()  # each with its arguments
    build_command: str = ""
    case_timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 600.0
    time_threshold: Share = 0.02
    short_time_threshold: Share = 0.07
    short_case_us: Annotated[float, Meta(ge=0, le=1e6)] = 8.0
    host_time_threshold: Share = 0.2
    noise_factor: Annotated[float, Meta(ge=0, le=10)] = 1.0
    card_spread: Share = 0.05
    error_threshold: Share = 0.02
    memory_threshold: Share = 0.02
    host_cost_threshold: Factor = 0.5
    site_url: Annotated[str, Meta(pattern=_SITE_URL, max_length=500)] = ""
    overrides: dict[str, Override] = {}
    slurm: Annotated[dict[_Word, SlurmCard], Meta(max_length=20)] = {}

    @property
    def names_cases(self) -> bool:
        return bool(self.cases or self.scripts)

    def override(self, case_id: str, name: str) -> float | None:
        """Give the setting from the last pattern that matches the case and has it."""
        for pattern, override in reversed(self.overrides.items()):
            if (value := getattr(override, name)) is not None and matches(pattern, case_id):
                return float(value)
        return None

    def for_case(self, case_id: str, name: str) -> float:
        value = self.override(case_id, name)
        return getattr(self, name) if value is None else value


DEFAULTS = Settings()


def read_settings(root: Path) -> Settings:
    path = root / "pyproject.toml"
    if not path.exists():
        return DEFAULTS
    text = ""
    try:
        content = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
        tools = msgspec.convert(content.get("tool", {}), dict)
        _refuse_misspelt_table(content, path)
        return msgspec.convert(tools.get("kernelgate", {}), Settings)
    except OSError as error:
        raise CannotJudge(f"cannot read {path}: {error.strerror}") from error
    except msgspec.ValidationError as error:
        hint = " A threshold is a share: 0.03 is 3%." if "`float`" in str(error) else ""
        raise CannotJudge(f"{path}, [tool.kernelgate]: {error}.{hint}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        refuse_conflict_markers(path, text)
        raise CannotJudge(f"{path} is not valid TOML: {error}") from error


def _refuse_misspelt_table(content: dict[str, Any], path: Path) -> None:
    """TOML takes any name, and the built-in suite would be measured in place of the project's."""
    known = set(Settings.__struct_fields__)
    tables = [(name, name, table) for name, table in content.items()] + [
        (f"{outer}.{name}", name, table)
        for outer, inner in content.items()
        if isinstance(inner, dict) and _is_like(outer, "tool")
        for name, table in inner.items()
    ]
    for full_name, name, table in tables:
        # Another tool may have a similar name, but then not our settings.
        is_ours = isinstance(table, dict) and not known.isdisjoint(table)
        if full_name != "tool.kernelgate" and is_ours and _is_like(name, "kernelgate"):
            raise CannotJudge(f"{path} has a table [{full_name}]. Name it [tool.kernelgate].")


def _is_like(name: str, meant: str) -> bool:
    return SequenceMatcher(None, name.lower(), meant).ratio() >= 0.7
