"""Naming what some cases' steps have in common."""

from collections import defaultdict
from collections.abc import Sequence

from kernelgate.gate.code import changed_definitions
from kernelgate.gate.pairs import Pair
from kernelgate.gate.reasons import Why
from kernelgate.history.attribution import CARD, PACKAGE, TOOLCHAIN
from kernelgate.report.sentences import each_in_words, listed, some_of

_MOST_DETAILS = 6


def describe_cause(cause: str, pairs: Sequence[Pair]) -> str:
    """The pairs must share their upgrades, which stand in the place of the word for their kind."""
    upgrades = listed(Why.PACKAGE(upgrade=one) for one in pairs[0].upgrades())
    machine = "the machine" if pairs[0].run.device.is_host else "the card"
    names = {PACKAGE: upgrades, TOOLCHAIN: upgrades, CARD: machine}
    text = " or ".join(dict.fromkeys(names.get(one, one) for one in cause.split(" or ")))
    details = some_of(_details(pairs), _MOST_DETAILS)
    return f"Cause: {text}." + (f" Changed with it: {details}." if details else "")


def _details(pairs: Sequence[Pair]) -> list[str]:
    """List the definitions that changed for any of them, and what else changed for all."""
    definitions: dict[str, set[str]] = defaultdict(set)
    for pair in pairs:
        for file, names in changed_definitions(pair.now, pair.before).items():
            definitions[file].update(names)
    first, *others = (
        each_in_words(x for x in pair.changes() if x.why not in (Why.PACKAGE, Why.DEFINITIONS))
        for pair in pairs
    )
    edits = [Why.DEFINITIONS(file=x, names=sorted(names)) for x, names in definitions.items()]
    shared = [one for one in dict.fromkeys(first) if all(one in other for other in others)]
    return [*each_in_words(edits), *shared]
