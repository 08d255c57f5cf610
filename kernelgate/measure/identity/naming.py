"""Adding to a case's result what code it ran: its definitions, and the packages that it used."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kernelgate.measure.cases.calls import declared_as
from kernelgate.measure.cases.case import Case
from kernelgate.measure.findings import Findings
from kernelgate.measure.identity.definitions import source_files_of
from kernelgate.measure.identity.own_source import walk_from
from kernelgate.measure.identity.packages import noting_files, packages_of


def identify_into(findings: Findings, case: Case) -> None:
    """Add what its functions reach by name. Do so after a call, which may import more."""
    walk = walk_from(declared_as(case.kernel))
    findings.add(own_source_digest=walk.digest, source_files=source_files_of(walk))
    add_packages(findings, walk.files)
    if case.reference is not None:
        walk = walk_from(reference := declared_as(case.reference))
        findings.add(reference_digest=walk.digest or getattr(reference, "__name__", ""))
        add_packages(findings, walk.files)


@contextmanager
def noting_packages(findings: Findings) -> Iterator[None]:
    """Add the packages whose Python runs. A first call would add all that a compiler imports."""
    files: set[str] = set()
    with noting_files(files):
        yield
    add_packages(findings, files)


def add_packages(findings: Findings, files: Iterable[str]) -> None:
    findings.add(packages=findings.result.packages | packages_of(files))
