"""Runs as the flat tables that the charts take."""

from collections.abc import Sequence

import msgspec
import pandas as pd

from kernelgate.gate.figures import figures_of
from kernelgate.records.schema import COPY, Run


def origin_of(run: Run, local_ids: frozenset[str]) -> str:
    if run.commit and run.commit.dirty:
        return "dirty tree"
    return "local" if run.id in local_ids else "committed"


def speed_frame(runs: Sequence[Run], local_ids: frozenset[str]) -> pd.DataFrame:
    """One row for each run, case and peer. Interpreter runs have no speedups, and so no rows."""
    rows = []
    for run in runs:
        for case in run.cases:
            figures = figures_of(case, run.device)
            speedups = {**figures.speedups, COPY: figures.share_of_copy_speed}
            about = _about(run, local_ids) | {"case": case.id, "time_us": figures.time_us}
            rows += [
                about | {"peer": peer, "speedup": speedup}
                for peer, speedup in speedups.items()
                if speedup is not None
            ]
    return pd.DataFrame(rows)


def precision_frame(runs: Sequence[Run], local_ids: frozenset[str], case_id: str) -> pd.DataFrame:
    """One row for each run and output of a case."""
    return pd.DataFrame(
        _about(run, local_ids)
        | msgspec.structs.asdict(precision)
        | {"output": f"{name} ({precision.dtype})"}
        for run in runs
        for case in run.cases
        if case.id == case_id
        for name, precision in case.outputs.items()
    )


def _about(run: Run, local_ids: frozenset[str]) -> dict[str, object]:
    return {
        "commit": run.commit.label if run.commit else f"{run.measured_at:%Y-%m-%d %H:%M}",
        "subject": run.commit.subject if run.commit else "no commit",
        "origin": origin_of(run, local_ids),
        "method": run.method,
    }
