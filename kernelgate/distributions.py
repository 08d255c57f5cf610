"""Which installed distribution a file belongs to, and a digest of what a distribution holds."""

import csv
import functools
import hashlib
import json
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.utils import canonicalize_name


def name_of(distribution: metadata.Distribution) -> str:
    return canonicalize_name(distribution.metadata["Name"] or "")


def by_name(distributions: Iterable[metadata.Distribution]) -> dict[str, metadata.Distribution]:
    """Of several with one name, keep the first, which is the one that an import finds."""
    return {name_of(one): one for one in reversed(list(distributions))}


def in_folder(folder: Path) -> dict[str, metadata.Distribution]:
    return by_name(metadata.distributions(path=[str(folder)]))


def is_from_an_index(distribution: metadata.Distribution) -> bool:
    """Whether its name and version say what it holds, unlike those of a folder or a URL."""
    return distribution.read_text("direct_url.json") is None


def source_folder(distribution: metadata.Distribution) -> Path | None:
    """Give the folder that it was installed from, if it was."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return Path(unquote(urlparse(origin["url"]).path)).resolve() if "dir_info" in origin else None


def contents_digest(distribution: metadata.Distribution) -> str:
    """Hash its files by their recorded hashes, leaving out those that an installer writes."""
    rows = sorted(
        row[:2]
        for row in csv.reader((distribution.read_text("RECORD") or "").splitlines())
        if row and not (row[0].startswith(("../", "bin/")) or ".dist-info/" in row[0])
        if not row[0].endswith(".pyc")
    )
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:32]


@functools.cache
def owner_of(file: Path) -> metadata.Distribution | None:
    for distribution, folder, listing in _listings():
        if file.is_relative_to(folder):
            place = file.relative_to(folder)
            top = place.parts[0].partition(".")[0]
            if f"\n{place}," in listing or (top and f"\n{top}\n" in listing):
                return distribution
    # An editable install lists none of its source.
    editable = [(source, one) for one, _, _ in _listings() if (source := _edited_in(one))]
    holders = [pair for pair in editable if file.is_relative_to(pair[0])]
    return max(holders, key=lambda pair: len(pair[0].parts))[1] if holders else None


@functools.cache
def _listings() -> list[tuple[metadata.Distribution, Path, str]]:
    """Each with its folder and its files. Debian's packages list only their top-level names."""
    return [
        (
            one,
            Path(str(one.locate_file(""))).resolve(),
            f"\n{one.read_text('RECORD') or one.read_text('top_level.txt') or ''}\n",
        )
        for one in metadata.distributions()
    ]


@functools.cache
def _edited_in(distribution: metadata.Distribution) -> Path | None:
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return source_folder(distribution) if origin.get("dir_info", {}).get("editable") else None
