"""The packages that a baseline was measured with, where they are not today's."""

from collections.abc import Sequence
from importlib import metadata

from kernelgate.distributions import by_name
from kernelgate.gate.reasons import Upgrade
from kernelgate.records.schema import Acceptance, CaseResult
from kernelgate.runner.environments.environment import Wanted


def restorable(upgrades: Sequence[Upgrade], accepted: CaseResult) -> list[Upgrade]:
    """torch takes gigabytes, from an index that no record names, and a driver is no package."""
    return [one for one in upgrades if one.name in ("triton", *accepted.packages)]


def upgrades_since(accepted: CaseResult, origin: Acceptance) -> list[Upgrade]:
    """Hold what is installed against the case's baseline, without measuring the case."""
    then = origin.versions | {name: one.version for name, one in accepted.packages.items()}
    now = {name: one.version for name, one in by_name(metadata.distributions()).items()}
    upgrades = [Upgrade(name, then[name], now[name]) for name in then if name in now]
    # Triton's own version leaves out the build that its distribution names.
    changed = [one for one in upgrades if one.before not in (one.now, one.now.partition("+")[0])]
    return restorable(changed, accepted)


def undoing(upgrades: Sequence[Upgrade], accepted: Sequence[CaseResult]) -> Wanted:
    digests = {name: one.digest for case in accepted for name, one in case.packages.items()}
    return Wanted(sorted({f"{one.name}=={one.before}" for one in upgrades}), digests=digests)
