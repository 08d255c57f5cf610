"""One run from those of several jobs, each of which measured a share of the cases."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kernelgate.records.schema import Run
from kernelgate.records.store import new_run_id

_SHARED_FIELDS = "device", "commit", "versions", "method"


def join_shards(
    case_ids: Sequence[str], count: int, runs: Mapping[int, Run], losses: Mapping[int, str]
) -> Run:
    """Shard `n` has every `count`-th case from the n-th. `runs` are by shard, and not empty.

    A run has one commit and one toolchain, so a shard that had others counts as lost.
    """
    first, losses = runs[min(runs)], dict(losses)
    joined = {}
    for number, run in runs.items():
        if other := [x for x in _SHARED_FIELDS if getattr(run, x) != getattr(first, x)]:
            losses[number] = f"its job differed from the first in: {', '.join(other)}"
        else:
            joined[number] = run
    results = {
        case.id: case if run.card_id == first.card_id else replace(case, card_id=run.card_id)
        for run in joined.values()
        for case in run.cases
    }
    skipped = {x: why for run in joined.values() for x, why in run.skipped.items()}
    measured_at = min(run.measured_at for run in joined.values())
    return replace(
        first,
        id=new_run_id(measured_at, first.commit),
        measured_at=measured_at,
        cases=[results[case_id] for case_id in case_ids if case_id in results],
        retrials={x: retrial for run in joined.values() for x, retrial in run.retrials.items()},
        skipped=skipped,
        unmeasured={
            case_id: f"not measured: {losses.get(place % count, 'its job did not have it')}"
            for place, case_id in enumerate(case_ids)
            if case_id not in results and case_id not in skipped
        },
    )
