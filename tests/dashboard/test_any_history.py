"""No valid history may break a page, whatever mixture of runs it holds."""

import json
import shutil
from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernelgate.dashboard.data.archive import Archive
from kernelgate.dashboard.website.card_pages import write_card
from kernelgate.errors import CannotJudge
from kernelgate.records.schema import HOST_ARCH, Device, Selection
from tests.dashboard.support import VIEWS, charts, night, show
from tests.support import (
    H100,
    INTERPRETER,
    commit,
    precision,
    quantisation_error,
    result,
    timing,
)

one_of = st.sampled_from
times = one_of([timing(20.0), timing(20.0, 0.0), timing(30.0, 90.0), timing(0.0, 0.0), timing(1e9)])
outputs = st.builds(
    precision,
    one_of([0.0, 1e-3, 2e-3]),
    dtype=one_of(["bfloat16", "float32"]),
    rtol=one_of([0.0, 1.0]),
    eager_rel_l2=one_of([None, 0.0, 1e-3]),
) | st.just(precision(rel_l2=None, mean_abs=None, max_abs=None, cosine=None))
cases = st.builds(
    result,
    one_of("ab"),
    outcome=one_of(["ok", "ok", "ok", "wrong", "crashed"]),
    time=times | st.none(),
    peers=st.fixed_dictionaries({"copy": times}, optional={"eager": times}) | st.just({}),
    outputs=st.dictionaries(one_of("qk"), outputs),
    quantisation_errors=st.dictionaries(one_of("qx"), st.just(quantisation_error())),
    input_digest=one_of(["inputs", "inputs", "other"]),
    bytes_moved=one_of([0, 10**6]),
    flops=one_of([0, 10**9]),
    peak_bytes=one_of([None, 0, 10**6]),
    sweep=st.just("sweep"),
    parameters=st.dictionaries(one_of("nm"), one_of([0, 1, 2.5, "wide"])),
) | st.builds(result, one_of("ab"), one_of([20.0, 30.0]))
runs = st.fixed_dictionaries(
    {
        "cases": st.lists(cases, unique_by=lambda case: case.id, max_size=2),
        "commit": st.builds(commit, st.integers(1, 4), dirty=one_of([False, False, True]))
        | st.none(),
        "method": one_of(["graph/1", "graph/1", "graph/2"]),
        "selection": one_of([Selection(path="cases"), Selection(path="cases", keyword="a")]),
        "unmeasured": one_of([{}, {}, {"lost": "its job died"}]),
        "reason": one_of(["", "Accepted"]),
        "is_local": one_of([False, False, True]),
    }
)


@settings(
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    one_of([H100, H100, H100, INTERPRETER, Device(arch=HOST_ARCH, name="A CPU")]),
    st.lists(runs, min_size=1, max_size=6),
)
def test_every_page_shows_and_charts_only_finite_numbers(store, local, tmp_path, device, history):
    for one in (store, local):
        shutil.rmtree(one.root, ignore_errors=True)
    for number, fields in enumerate(map(dict, history)):
        target, made = local if fields.pop("is_local") else store, fields.pop("cases")
        try:
            night(target, number, *made, device=device, **fields)
        except CannotJudge:
            continue  # it is stored, and only could not be accepted
    for page, query in [*VIEWS, ("precision", {"figure": "quantisation_rel_l2"})]:
        app = show(page, **query)
        assert app.header
        json.dumps(charts(app), allow_nan=False)
    snapshot = Archive(None).snapshot()
    for card in filter(lambda card: card.committed, snapshot.cards):
        assert write_card(replace(card, runs=card.committed), snapshot.project, tmp_path).lines
