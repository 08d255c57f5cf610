"""The releases that a commit asks for: in its lock file, requirements and pyproject.toml."""

import posixpath
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from kernelgate.distributions import by_name
from kernelgate.errors import CannotJudge
from kernelgate.project import project_root
from kernelgate.records.git import git
from kernelgate.records.schema import Commit
from kernelgate.runner.environments.environment import Pins, is_exact, parsed

_LOCKS = "uv.lock", "poetry.lock", "pdm.lock", "pylock.toml"
_LISTS = "*requirements*.txt", "requirements/*.txt", "constraints*.txt"
_FOLDERS = "", ".github/", "requirements/"
_INDEX_OPTION = re.compile(r"(-i|--index-url|--extra-index-url|-f|--find-links|--no-index)\b")
_INCLUSION = re.compile(r"(?:-r|-c|--requirement|--constraint)[ =]*(\S+)")
_PUBLIC_INDEX = "https://pypi.org/simple"  # for which the user may have set a mirror


@dataclass
class _Declared:
    pairs: list[tuple[str, str]] = field(default_factory=list)  # each name and its requirement
    needed: set[str] = field(default_factory=set)  # by the project itself, and not only its tools
    options: list[str] = field(default_factory=list)


def pins_of(repository: Path, commit: Commit, compared: Sequence[Commit]) -> Pins:
    """Give the commit's own pins of the packages on which the compared commits disagree."""
    own, *others = (_declared_at(repository, one) for one in (commit, *compared))
    shared = set.intersection(*({*one.pairs} for one in others))
    disputed = {name for one in others for name, _ in {*one.pairs} - shared}
    installed = by_name(metadata.distributions())
    # An exact pin counts for more than a range, and then one that changed for more than the rest.
    ranked = sorted(own.pairs, key=lambda pair: (is_exact(pair[1]), pair not in shared))
    requirements = {
        name: requirement
        for name, requirement in ranked
        # A lock also has the packages of other platforms, and of tools that nobody installed here.
        if name in disputed - {"kernelgate"} and (name in installed or name in own.needed)
    }
    return Pins(requirements, own.options)


def _declared_at(repository: Path, commit: Commit) -> _Declared:
    project = project_root()
    top = project.relative_to(repository).as_posix() if project.is_relative_to(repository) else "."
    folders = [f"{top}/{folder}" for folder in _FOLDERS]
    listed = git(repository, "ls-tree", "-z", "--name-only", commit.id, "--", *folders)
    reader = _Reader(repository, commit, top)
    names = [posixpath.relpath(one, top) for one in listed.split("\0") if one]
    # Later files count for more, and a lock for most.
    for patterns, read in (
        (["pyproject.toml"], reader.read_project),
        (_LISTS, reader.read_list),
        (_LOCKS, reader.read_lock),
    ):
        for name in [name for name in names if any(fnmatch(name, one) for one in patterns)]:
            try:
                read(name)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise CannotJudge(f"cannot read {name} at {commit.label}: {error!r}") from error
    return reader.pins


class _Reader:
    def __init__(self, repository: Path, commit: Commit, top: str) -> None:
        self.pins = _Declared()
        self._repository, self._commit, self._top = repository, commit, top
        self._lists: set[str] = set()

    def read_project(self, file: str) -> None:
        content = tomllib.loads(self._text_of(file))
        project = content.get("project", {})
        groups = [
            *project.get("optional-dependencies", {}).values(),
            *content.get("dependency-groups", {}).values(),
        ]
        for text in [one for group in groups for one in group if isinstance(one, str)]:
            self._add(text)
        for text in project.get("dependencies", []):
            self._add(text, is_needed=True)

    def read_list(self, file: str) -> None:
        if file in self._lists:
            return
        self._lists.add(file)
        for line in self._text_of(file).replace("\r\n", "\n").replace("\\\n", " ").splitlines():
            text = re.sub(r"(^|\s)#.*|\s--hash[ =]\S+", "", line).strip()
            if _INDEX_OPTION.match(text):
                self.pins.options.append(text)
            elif other := _INCLUSION.match(text):
                with suppress(CannotJudge):  # it is a URL, or is not committed
                    self.read_list(posixpath.normpath(posixpath.join(file, "..", other[1])))
            else:
                self._add(text, is_needed=file == "requirements.txt")

    def read_lock(self, file: str) -> None:
        content = tomllib.loads(self._text_of(file))
        for entry in content.get("package", content.get("packages", [])):
            markers = entry.get("resolution-markers") or [entry.get("marker")]
            if any(map(_applies, markers)):
                for text in _locked(entry):
                    self._add(text)
                    self.pins.options += _index_of(entry)

    def _add(self, text: str, *, is_needed: bool = False) -> None:
        name = ""
        if requirement := parsed(text):
            if _applies(requirement.marker):
                name, text = canonicalize_name(requirement.name), text.partition(";")[0].strip()
        else:
            with suppress(InvalidWheelFilename):
                name = parse_wheel_filename(posixpath.basename(text))[0]
        if name:
            self.pins.pairs.append((name, text))
            self.pins.needed |= {name} if is_needed else set()

    def _text_of(self, file: str) -> str:
        path = posixpath.normpath(f"{self._top}/{file}")
        return git(self._repository, "show", f"{self._commit.id}:{path}").removeprefix("\ufeff")


def _locked(entry: dict[str, Any]) -> Iterator[str]:
    """Give a lock's entry as a requirement, unless it is a folder, which the commit holds."""
    name, source = entry["name"], entry.get("source", {})
    kind = source.get("type")  # Poetry's
    if "git" in source:  # uv's: URL?rev=NAME#COMMIT
        url, *_, commit_id = re.split("[?#]", source["git"])
        yield f"{name} @ git+{url}@{commit_id}"
    elif kind == "git":
        yield f"{name} @ git+{source['url']}@{source['resolved_reference']}"
    elif "git" in entry:  # PDM's
        yield f"{name} @ git+{entry['git']}@{entry['revision']}"
    elif vcs := entry.get("vcs"):  # pylock.toml's
        yield f"{name} @ {vcs['type']}+{vcs['url']}@{vcs['commit-id']}"
    elif kind != "legacy" and (place := source.get("path") or source.get("url")):
        yield from [] if kind == "directory" else [f"{name} @ {place}"]
    elif "version" in entry and not {"editable", "virtual", "directory", "path"} & {
        *source,
        *entry,
    }:
        yield f"{name}=={entry['version']}"


def _index_of(entry: dict[str, Any]) -> list[str]:
    source = entry.get("source", {})
    legacy = source.get("type") == "legacy" and source["url"]
    index = source.get("registry") or legacy or entry.get("index") or _PUBLIC_INDEX
    if index.rstrip("/") == _PUBLIC_INDEX:
        return []
    return [f"--extra-index-url {index}" if "://" in index else f"--find-links {index}"]


def _applies(marker: Marker | str | None) -> bool:
    return marker is None or Marker(str(marker)).evaluate({"extra": ""})
