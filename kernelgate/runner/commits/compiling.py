"""Compiling the cases of a commit's copy, with its own packages and no GPU."""

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from kernelgate.errors import CannotJudge
from kernelgate.project import stable_name
from kernelgate.records.schema import Build, CompiledKernel
from kernelgate.runner.commits.checkout import Checkout


def build_of(
    side: Checkout,
    path: Path,
    archs: Sequence[str],
    known: Sequence[CompiledKernel],
    chosen: Collection[str] | None,
) -> Build:
    """`path` is the work tree's."""
    from kernelgate.measure.offline.build import build

    try:
        built = build(side.inside(path), archs, known, chosen, side.enter)
    except CannotJudge as error:
        raise type(error)(f"at {side.label}, {error}") from error
    return replace(built, commit=side.commit, path=stable_name(path))
