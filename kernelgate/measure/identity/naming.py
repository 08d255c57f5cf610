"""Adding to a case's result what code it ran: its definitions, and the packages that it used."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kernelgate.measure.cases.calls import declared_as
from kernelgate.measure.cases.case import Case
from kernelgate.measure.findings import Findings
from kernelgate.measure.identity.definitions import source_files_of
from kernelgate.measure.identity.own_source import own_source_digest, walk_from
from kernelgate.measure.identity.packages import noting_files, packages_of


def identify_into(findings: Findings, case: Case) -> None:
    """Add what its functions reach by name. Do so after a call, which may import more."""
    kernel, reference = declared_as(case.kernel), declared_as(case.reference)
    findings.add(own_source_digest=own_source_digest(kernel), source_files=source_files_of(kernel))
    add_packages(findings, walk_from(kernel).files)
    if case.reference is not None:
        name = getattr(reference, "__name__", "")
        findings.add(reference_digest=own_source_digest(reference) or name)
        add_packages(findings, walk_from(reference).files)


@contextmanager
def noting_packages(findings: Findings) -> Iterator[None]:
    """Add the packages whose Python runs. A first call would add all that a compiler imports."""
    files: set[str] = set()
    with noting_files(files):
        yield
    add_packages(findings, files)


def add_packages(findings: Findings, files: Iterable[str]) -> None:
    findings.add(packages=findings.result.packages | packages_of(files))
