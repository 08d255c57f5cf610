"""What is worth knowing about a whole run, and is no case's verdict."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from kernelgate.gate.costs import ungated_costs
from kernelgate.gate.judgement import CaseVerdict
from kernelgate.gate.pairs import Pair
from kernelgate.gate.reasons import Reason, Why
from kernelgate.patterns import matches
from kernelgate.records.schema import ALL_PEERS, Baseline, Run
from kernelgate.records.toolchains import Toolchain, toolchain_of
from kernelgate.settings import Settings

_Key = TypeVar("_Key", bound=Hashable)


def notes_on(
    run: Run,
    baseline: Baseline | None,
    settings: Settings,
    cases: Sequence[CaseVerdict],
    pairs: Mapping[str, Pair],
    borrowed_from: Toolchain | None,
) -> Iterator[Reason]:
    if borrowed_from:
        yield Why.BORROWED_BASELINE(own=toolchain_of(run), other=borrowed_from)
    # A record without digests says nothing of its code.
    timed = [pairs[case.id] for case in cases if case.speed and pairs[case.id].now.source_digest]
    if count := sum(pair.is_unsettled and pair.now.id not in run.retrials for pair in timed):
        yield Why.UNSETTLED_CASES(count=count)
    untimed = ((x.id, x.why_untimed) for x in run.cases if x.why_untimed and run.device.is_gpu)
    for text, ids in ids_by(untimed).items():
        yield Why.UNTIMED_TESTS(cases=ids, text=text)
    ungated = (x for pair in pairs.values() for x in ungated_costs(pair.now, pair.before, settings))
    for metric, count in Counter(ungated).items():
        yield Why.UNGATED_COST(metric=metric, count=count)
    failures = ((case.id, failure) for case in run.cases for failure in case.peer_notes.items())
    for (peer, text), ids in ids_by(failures).items():
        why = Why.PEERS_FAILED if peer == ALL_PEERS else Why.PEER_FAILED
        yield why(peer=peer, cases=ids, text=text)
    for text, ids in ids_by(run.skipped.items()).items():
        yield Why.TESTS_SKIPPED(cases=ids, text=text)
    # A mistyped pattern would leave its case at the default without a word.
    if not (run.selection.is_filtered or run.device.is_interpreter):
        known = [case.id for case in (*run.cases, *(baseline.cases if baseline else ()))]
        for pattern in settings.overrides:
            if not any(matches(pattern, case_id) for case_id in known):
                yield Why.IDLE_OVERRIDE(pattern=pattern)


def ids_by(found: Iterable[tuple[str, _Key]]) -> dict[_Key, list[str]]:
    """Group the ids of cases by what was found for them."""
    groups: dict[_Key, dict[str, None]] = defaultdict(dict)
    for case_id, key in found:
        groups[key][case_id] = None
    return {key: list(ids) for key, ids in groups.items()}
