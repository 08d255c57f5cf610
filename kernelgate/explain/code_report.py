"""The differences in a case's machine code, in a terminal."""

from collections.abc import Sequence

from kernelgate.console import print_line, print_table
from kernelgate.explain.differences import (
    CountChange,
    is_arithmetic,
    mix_differences,
    normalised_diff,
    paired,
    resource_differences,
)
from kernelgate.explain.source_report import print_diff
from kernelgate.gate.builds import regressions_among
from kernelgate.records.messages import Listing
from kernelgate.report.sentences import words

_MOST_OPCODES, _MOST_DIFF_LINES, _MOST_LAUNCHES = 8, 20, 2


def print_code_changes(
    before: Sequence[Listing], now: Sequence[Listing], *, only_arithmetic: bool, verbose: bool
) -> None:
    """Name what `build` would fail in any case. Only arithmetic can change a result."""
    if losses := list(regressions_among(*([x.kernel for x in side] for side in (now, before)))):
        print_line("")
    for loss in losses:
        print_line(words(loss), "red")
    differing = []
    for old, new in paired(before, now):
        name = " → ".join(dict.fromkeys(one.label for one in (old, new) if one))
        if old and new and old.kernel.assembly_hash != new.kernel.assembly_hash:
            differing.append((name, old, new))
        elif not (old and new):
            print_line(f"{name} is launched only by {'A' if old else 'B'}.", "bold")
        elif verbose or not only_arithmetic:
            print_line(f"{name} has the same code. Its grid and arguments are not compared.")
    if only_arithmetic and not verbose:
        _print_arithmetic(differing)
        return
    differing.sort(key=lambda one: not any(regressions_among([one[2].kernel], [one[1].kernel])))
    for name, old, new in differing if verbose else differing[:_MOST_LAUNCHES]:
        _print_launch(name, old, new, verbose)
    if not verbose and (others := len(differing[_MOST_LAUNCHES:])):
        print_line(f"--verbose shows {others} more launches that have other code.", "dim")


def _print_launch(name: str, old: Listing, new: Listing, verbose: bool) -> None:
    print_line("")
    print_line(name, "bold")
    _print_differences("Figure", resource_differences(old, new))
    _print_differences("Instruction", mix_differences(old, new)[:_MOST_OPCODES])
    lines = normalised_diff(old, new)
    print_diff(lines[1:], len(lines) if verbose else _MOST_DIFF_LINES)
    if not lines:
        print_line("The instructions compared differ at most in their registers and constants.")


def _print_arithmetic(differing: Sequence[tuple[str, Listing, Listing]]) -> None:
    """Show each kernel once, since its configurations have the same arithmetic."""
    for name, old, new in {one[2].kernel.kernel: one for one in differing}.values():
        if changes := [one for one in mix_differences(old, new) if is_arithmetic(one.figure)]:
            print_line("")
            print_line(f"Floating-point instructions of {name}", "bold")
            _print_differences("Instruction", changes[:_MOST_OPCODES])


def _print_differences(title: str, differences: Sequence[CountChange]) -> None:
    if differences:
        print_table([title, "A", "B"], [list(map(str, one)) for one in differences], left=1)
