"""The releases of a package that the user's indexes offer."""

from packaging.version import InvalidVersion, Version

from kernelgate.errors import CannotInstall, CannotJudge
from kernelgate.runner.environments.installer import uv_pip

MAX_RELEASES = 1000


def version_named(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise CannotJudge(f"{text!r} is no version, such as 0.5.10") from None


def releases_between(name: str, limits: str, good: Version, bad: Version) -> list[Version]:
    """List those within `limits`, from `good` to `bad` and with both. `bad` may be the older."""
    first, last = sorted([good, bad])
    found = [first]
    while len(found) <= MAX_RELEASES:
        # uv lists no versions, but it tells the least one that fits.
        fitting = ",".join(filter(None, [f">{found[-1]}", f"<={last.public}", limits]))
        try:
            chosen = _least(f"{name}{fitting}") if found[-1].public != last.public else last
        except CannotInstall as error:
            raise CannotJudge(f"cannot list the releases of {name}:\n{error}") from None
        if chosen >= Version(last.public):
            return [*found, last][:: 1 if good < bad else -1]
        found.append(chosen)
    raise CannotJudge(f"{name} has more than {MAX_RELEASES} releases from {first} to {last}")


def _least(requirement: str) -> Version:
    options = "--resolution=lowest", "--no-header", "--no-annotate"
    return Version(uv_pip("compile", *options, "-", text=requirement).partition("==")[2].split()[0])
