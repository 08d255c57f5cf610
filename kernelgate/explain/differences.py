"""How one launch's machine code differs between two commits, with the largest difference first."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from kernelgate.records.messages import Listing, Profile

_PREDICATE = re.compile(r"^@!?U?P\w+ ")
_MEMORY_ACCESS = re.compile(r"(LD|ST)[GSL]|LDGSTS")
_GLOBAL_LOAD = re.compile(r"LDG(STS)?\b|(global|buffer)_load")
_GLOBAL_STORE = re.compile(r"STG\b|(global|buffer)_store")
_ARITHMETIC = re.compile(
    r"[FD](ADD|MUL|FMA|MNMX|RND)|H(ADD|MUL|FMA|MNMX)|F2|I2F|MUFU|\w*MMA|v_(cvt|mfma|\w*_b?f\d\d)"
)
# Registers, labels and addresses change throughout after any edit, and mean nothing.
_NUMBERING = re.compile(r"\b(U?R|U?P|B|[sva])(\d+|\[\d+:\d+\])|\.reuse")
_ADDRESS = re.compile(r"0x[0-9a-f]+|\.LBB\w+")
_MOST_COMPARED = 5000  # instructions; the time of a diff grows with the square

_Launch = TypeVar("_Launch", bound=Listing | Profile)


class CountChange(NamedTuple):
    figure: str
    before: int
    now: int


def paired(
    before: Sequence[_Launch], now: Sequence[_Launch]
) -> list[tuple[_Launch | None, _Launch | None]]:
    """Pair launches by name and then in order, so that a renamed kernel keeps its pair."""
    old = list(before)
    pairs: list[tuple[_Launch | None, _Launch | None]] = []
    for new in now:
        same = next((one for one in old if one.label == new.label), None)
        old = [one for one in old if one is not same]
        pairs.append((same, new))
    pairs = [(same or (old.pop(0) if old else None), new) for same, new in pairs]
    return [*pairs, *((one, None) for one in old)]


def resource_differences(before: Listing, now: Listing) -> list[CountChange]:
    """Sort the figures by their ratio. Of equal ones the first tends to cause the others."""
    old, new = _resources(before), _resources(now)
    found = [CountChange(name, old[name], new[name]) for name in new if old[name] != new[name]]
    return sorted(
        found, key=lambda one: -abs(math.log(one.now / one.before)) if all(one) else -math.inf
    )


def mix_differences(before: Listing, now: Listing) -> list[CountChange]:
    """Sort the instructions by the change in their count. One in a loop counts once."""
    old, new = (Counter(map(_opcode, listing.instructions)) for listing in (before, now))
    found = [
        CountChange(name, old[name], new[name]) for name in old | new if old[name] != new[name]
    ]
    return sorted(found, key=lambda one: (-abs(one.now - one.before), one.figure))


def is_arithmetic(opcode: str) -> bool:
    """Whether the instruction computes or converts floating-point numbers."""
    return bool(_ARITHMETIC.match(opcode))


def normalised_diff(before: Listing, now: Listing) -> list[str]:
    old, new = (list(map(_normalised, one.instructions[:_MOST_COMPARED])) for one in (before, now))
    return list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]


def _resources(listing: Listing) -> dict[str, int]:
    kernel, opcodes = listing.kernel, list(map(_opcode, listing.instructions))
    return {
        "warps per program": listing.warps,
        "pipeline stages": listing.stages,
        "spilled bytes per thread": kernel.spill_bytes,
        "widest load, bytes": kernel.load_bytes,
        "widest store, bytes": kernel.store_bytes,
        # If one of several accesses narrows, the widest stays, and there are more of them.
        "global load instructions": sum(map(bool, map(_GLOBAL_LOAD.match, opcodes))),
        "global store instructions": sum(map(bool, map(_GLOBAL_STORE.match, opcodes))),
        "shared bytes per program": kernel.shared_bytes,
        "registers per thread": kernel.registers,
        "instructions": len(listing.instructions),
    }


def _opcode(instruction: str) -> str:
    """Drop an instruction's modifiers, except those that give a memory access's width."""
    whole = _PREDICATE.sub("", instruction).split()[0]
    name = whole.partition(".")[0]
    return whole if _MEMORY_ACCESS.fullmatch(name) else name


def _normalised(instruction: str) -> str:
    return _ADDRESS.sub("#", _NUMBERING.sub(r"\1", instruction))
