"""Compiling one case for several sides, each in a fresh process."""

from collections.abc import Sequence
from itertools import repeat
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.records.messages import Listing
from kernelgate.runner.commits.checkout import Checkout
from kernelgate.signals import fresh_processes


def listings_at(
    sides: Sequence[Checkout], path: Path, case_id: str, arch: str
) -> list[list[Listing]]:
    with fresh_processes(len(sides), max_tasks_per_child=1) as pool:
        return list(pool.map(_listings, sides, repeat(path), repeat(case_id), repeat(arch)))


def _listings(checkout: Checkout, path: Path, case_id: str, arch: str) -> list[Listing]:
    redirect = checkout.enter()
    from kernelgate.explain.listings import listings_of

    try:
        listings = listings_of(checkout.inside(path), case_id, arch)
        redirect.refuse_leaks()
    except CannotJudge as error:
        raise CannotJudge(f"at {checkout.label}, {error}") from None
    return listings
