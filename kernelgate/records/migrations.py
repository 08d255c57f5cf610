"""Bringing what earlier releases stored up to today's format, as it is read."""

from msgspec.structs import replace

from kernelgate.records.schema import LOST_ERROR, CaseResult, Precision


def migrated(case: CaseResult) -> CaseResult:
    if all(output.flushed is not None for output in case.outputs.values()):
        return case
    return replace(case, outputs={name: _with_counts(one) for name, one in case.outputs.items()})


def _with_counts(output: Precision) -> Precision:
    """The first release counted no lost or zeroed values. Its largest error may rule them out."""
    if output.max_rel is None or output.max_rel >= 1:
        return output
    lost = 0 if output.lost is None and output.max_rel <= LOST_ERROR else output.lost
    return replace(output, lost=lost, flushed=output.flushed or 0)
