"""The two sides of a comparison: each a commit, with the packages that it is to run with."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kernelgate.commands.options import Options
from kernelgate.records.schema import Commit
from kernelgate.runner.commits.checkout import Checkout, checked_out
from kernelgate.runner.environments.environment import TODAYS, Wanted
from kernelgate.runner.environments.pins import pins_of


def with_own_pins(
    wanted: Wanted, options: Options, repository: Path, commit: Commit, ends: Sequence[Commit]
) -> Wanted:
    """Add the commit's pins of the packages on which the comparison's ends disagree."""
    is_one_commit = len({one.id for one in ends}) == 1
    if options.todays_packages or is_one_commit:
        return wanted
    return Wanted(wanted.given, pins_of(repository, commit, ends), wanted.digests)


@contextmanager
def both_sides(
    options: Options, repository: Path, old: Commit, new: Commit, for_old: Wanted = TODAYS
) -> Iterator[tuple[Checkout, Checkout]]:
    """`for_old` counts unless `--with-a` is given."""
    first = Wanted(options.with_a) if options.with_a else for_old
    first, second = (
        with_own_pins(wanted, options, repository, commit, (old, new))
        for wanted, commit in ((first, old), (Wanted(options.with_b), new))
    )
    with checked_out(repository, old, first) as a, checked_out(repository, new, second) as b:
        yield a, b


def describe_sides(old: Checkout, new: Checkout) -> list[str]:
    own = [f"The side that is judged has {new.environment.label}"]
    return [f"Changes are against {old.title}", *(own if new.environment.versions else [])]


def side_flags(options: Options) -> list[str]:
    """Give the flags with which another command gets the same sides."""
    return [
        *(f"--with-a={one}" for one in options.with_a),
        *(f"--with-b={one}" for one in options.with_b),
        *(["--todays-packages"] if options.todays_packages else []),
    ]
