"""A side's own packages, in a folder that it imports from before the user's environment.

uv keeps what it downloads and builds, so filling the folder a second time takes a moment.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernelgate.console import print_line
from kernelgate.distributions import by_name, contents_digest, in_folder, is_from_an_index
from kernelgate.errors import CannotInstall
from kernelgate.privacy import publishable
from kernelgate.runner.environments.installer import uv_pip

_MOST_ROUNDS = 20  # of adding what the packages so far depend on
_Installed = Mapping[str, metadata.Distribution]


@dataclass(frozen=True)
class Pins:
    requirements: Mapping[str, str] = field(default_factory=dict)  # by name
    options: Sequence[str] = ()  # that came with them, such as "--index-url URL"


@dataclass(frozen=True)
class Wanted:
    """What a side needs in place of the installed releases."""

    given: Sequence[str] = ()  # requirements as pip takes them, from the current folder
    pins: Pins = field(default_factory=Pins)  # the commit's own, which those override
    digests: Mapping[str, str] | None = None  # that some must have, if nobody typed their names


TODAYS = Wanted()


@dataclass(frozen=True)
class Environment:
    folder: Path | None = None
    versions: Mapping[str, str] = field(default_factory=dict)  # of all that was asked for or added

    @property
    def digests(self) -> list[str]:
        return sorted(map(contents_digest, in_folder(self.folder).values())) if self.folder else []

    @property
    def label(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())


@contextmanager
def environment_with(wanted: Wanted, pins_folder: Path | None = None) -> Iterator[Environment]:
    """Install what the user's environment does not satisfy. Paths in pins start at the folder."""
    if not (wanted.given or wanted.pins.requirements):
        yield Environment()
        return
    with tempfile.TemporaryDirectory(prefix="kernelgate-", ignore_cleanup_errors=True) as parent:
        # By this name, the rest of the harness knows installed code from the project's.
        filling = _Filling(Path(parent, "site-packages").resolve(), wanted, pins_folder)
        yield filling.fill()


def lacking(requirements: Sequence[str]) -> list[str]:
    """Give those that the user's environment is not known to satisfy."""
    installed = by_name(metadata.distributions())
    return [text for text in requirements if not _is_satisfied(parsed(text), installed)]


def parsed(text: str) -> Requirement | None:
    """Give `None` for a path or a bare URL, which tells its name only once it is installed."""
    with suppress(InvalidRequirement):
        return (
            None
            if text.endswith((".whl", ".tar.gz", ".zip")) and "@" not in text
            else Requirement(text)
        )
    return None


def is_exact(text: str) -> bool:
    """Whether it names one release, as a wheel or a folder does too."""
    requirement = parsed(text)
    if requirement is None or requirement.url:
        return True
    return any("==" in one.operator and "*" not in one.version for one in requirement.specifier)


def name_in(text: str) -> str:
    requirement = parsed(text)
    return canonicalize_name(requirement.name) if requirement else ""


class _Filling:
    def __init__(self, folder: Path, wanted: Wanted, pins_folder: Path | None) -> None:
        self._folder, self._wanted, self._pins_folder = folder, wanted, pins_folder
        self._users = by_name(metadata.distributions())

    def fill(self) -> Environment:
        given = list(self._wanted.given)
        # A baseline names a package, but not its index. So nothing of it may run unchecked.
        self._install(lacking(given), *([] if self._wanted.digests is None else ["--no-build"]))
        self._refuse_strangers()
        named = {*filter(None, map(name_in, given)), *in_folder(self._folder)}
        pins = {
            name: pin for name, pin in self._wanted.pins.requirements.items() if name not in named
        }
        self._install_pins(lacking(list(pins.values())))
        asked = [one for text in (*given, *pins.values()) if (one := parsed(text))]
        self._add_dependencies(asked, named | pins.keys())
        held, added = self._held(), in_folder(self._folder)
        for one in asked:  # uv's own settings can override a requirement
            if not one.url and not _is_satisfied(Requirement(f"{one.name}{one.specifier}"), held):
                raise CannotInstall(f"uv did not install {one}. Do its settings override that?")
        if "kernelgate" in added:
            raise CannotInstall(
                "every side is measured by this kernelgate, so no other can be given"
            )
        versions = {name: held[name].version for name in sorted({*named, *pins, *added})}
        return Environment(self._folder if added else None, versions)

    def _held(self) -> _Installed:
        return self._users | in_folder(self._folder)

    def _install(self, requirements: Sequence[str], *options: str) -> None:
        if requirements:
            with _announced(requirements):
                uv_pip("install", f"--target={self._folder}", *options, "--", *requirements)

    def _install_pins(self, pins: Sequence[str]) -> None:
        if pins:
            text = "\n".join([*dict.fromkeys(self._wanted.pins.options), *pins])
            with _announced(pins):
                arguments = f"--target={self._folder}", "--requirements=-"
                uv_pip("install", *arguments, folder=self._pins_folder, text=text)

    def _refuse_strangers(self) -> None:
        digests = self._wanted.digests or {}
        for name, distribution in in_folder(self._folder).items():
            if name in digests and contents_digest(distribution) != digests[name]:
                raise CannotInstall(
                    f"the index's {name} {distribution.version} has other files than the one that "
                    "was measured"
                )

    def _add_dependencies(self, asked: Sequence[Requirement], named: set[str]) -> None:
        """Add what the new packages need. A release that was asked for stays, whoever objects."""
        extras: dict[str, set[str]] = defaultdict(set)
        for one in asked:
            extras[canonicalize_name(one.name)] |= one.extras
        for _ in range(_MOST_ROUNDS):
            held, needs = self._held(), defaultdict(list)
            for name in {*in_folder(self._folder), *(x for x in extras if extras[x] and x in held)}:
                for one in _dependencies_of(held[name], extras[name]):
                    needs[canonicalize_name(one.name)].append(one)
            known = sum(map(len, extras.values()))
            for name, own in needs.items():
                extras[name].update(*(one.extras for one in own))
            unmet = [
                f"{one.name} @ {one.url}" if one.url else f"{one.name}{one.specifier}"
                for name, own in needs.items()
                if name not in named and not all(_is_met(one, held.get(name)) for one in own)
                for one in own
            ]
            if not unmet and known == sum(map(len, extras.values())):
                return
            self._install(unmet)
        raise CannotInstall(f"the dependencies of {', '.join(sorted(named))} contradict each other")


def _dependencies_of(distribution: metadata.Distribution, extras: set[str]) -> list[Requirement]:
    return [
        one
        for one in filter(None, map(parsed, distribution.requires or ()))
        if not one.marker or any(one.marker.evaluate({"extra": name}) for name in ("", *extras))
    ]


def _is_met(requirement: Requirement, held: metadata.Distribution | None) -> bool:
    return held is not None and requirement.specifier.contains(held.version, prereleases=True)


def _is_satisfied(requirement: Requirement | None, installed: _Installed) -> bool:
    """A copy from a folder may hold anything, whatever version it claims."""
    if requirement is None or requirement.url:
        return False
    held = installed.get(canonicalize_name(requirement.name))
    return held is not None and is_from_an_index(held) and _is_met(requirement, held)


@contextmanager
def _announced(requirements: Sequence[str]) -> Iterator[None]:
    listed = publishable(", ".join(requirements))
    print_line(f"Installing {listed}")
    try:
        yield
    except CannotInstall as error:
        raise CannotInstall(f"cannot install {listed}:\n{error}") from None
