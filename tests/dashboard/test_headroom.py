import pytest

from kernelgate.dashboard.data.archive import Archive
from kernelgate.records.schema import BuildBaseline, Rotation
from tests.dashboard.support import CRASH, charts, choose, marks, night, show, table, texts
from tests.support import INTERPRETER, launch, result, timing
from tests.support import compiled_kernel as kernel


def build(store, triton, *kernels):
    return store.write_baseline(BuildBaseline(triton=triton, acceptances=[], kernels=list(kernels)))


def test_bandwidth_is_beside_the_copy_curve_with_the_furthest_first(store):
    warm = Rotation(sets=64, calls=64, warm=True)
    night(
        store,
        1,
        result("large", launches=[launch(registers=40), launch(registers=72)]),
        result("small", us=4.0, copy_us=2.0, bytes_moved=1_000_000, rotation=warm),
        result("wrong", outcome="wrong"),
        result("impossible", us=1.0),
    )
    app = show("headroom")
    (chart,) = charts(app)
    assert marks(chart, "points", "mb", "value", "mark") == [
        (1, 250, "kernel, warm in L2"),
        (50, 2500, "kernel"),
    ]
    assert marks(chart, "copy", "value") == pytest.approx([500, 50_000 / 18])
    assert table(app, "Case", "% of copy", "Registers") == [["small", 50, None], ["large", 90, 72]]


def test_resources_are_by_architecture_for_the_runs_triton(store):
    night(store, 1, result())
    build(store, "3.6.0", kernel("sm_100", 50, 8), kernel("sm_90", 40), kernel("sm_90", 30))
    build(store, "3.7.0", kernel("sm_90", 99))
    app = show("headroom")
    summary = table(app, "Architecture", "Kernels", "That spill", "Most registers per thread")
    assert summary == [["sm_90", 2, 0, 40], ["sm_100", 1, 1, 50]]
    assert table(app, "sm_90", "sm_100") == [[40, 50], [30, None]]
    assert table(choose(app, "For each kernel", "spill_bytes"), "sm_100") == [8, None]
    assert table(show("headroom", triton="3.7.0"), "sm_90") == [99]


def test_the_interpreter_has_no_bandwidth_and_the_builds_still_show(store):
    night(store, 1, result(), device=INTERPRETER)
    build(store, "3.6.0", kernel("sm_90", 40))
    app = show("headroom")
    assert (charts(app), table(app, "sm_90")) == ([], [40])


def test_a_lacking_or_damaged_build_baseline_is_named(store):
    night(store, 1, result())
    assert "kernelgate build" in texts(show("headroom").info)
    build(store, "3.6.0").write_text("{")
    app = show("headroom")
    assert ("triton-3.6.0.json" in texts(app.warning), len(charts(app))) == (True, 1)


def test_what_is_left_out_is_counted(store):
    night(store, 1, *map(result, "abc"), reason="First")
    night(store, 2, result("a"), result("b", **CRASH))
    assert "no valid time or bytes: 1 crashed, 1 missing" in texts(show("headroom").warning)


def test_cases_with_flops_are_under_a_roofline_of_what_was_measured(store):
    faster_peer = {"copy": timing(20.0), "cublas": timing(80.0)}
    matmul = result("matmul", us=100.0, flops=40 * 10**9, peers=faster_peer)
    night(store, 1, matmul, result("norm", copy_us=25.0))
    app = show("headroom")
    roofline = charts(app)[1]
    assert marks(roofline, "points", "case", "intensity", "value") == [("matmul", 800, 400)]
    roofs = [(100, 250), (200, 500), (200, 500), (1600, 500)]
    assert marks(roofline, "roofs", "intensity", "value") == roofs
    assert table(app, "TFLOP/s") == [400, None]


def test_an_open_page_notices_a_new_build_baseline(store):
    night(store, 1, result())
    build(store, "3.6.0", kernel("sm_90", 40))
    archive = Archive(store.root)
    shown = archive.snapshot()
    assert archive.is_current(shown)
    build(store, "3.6.0", kernel("sm_90", 40, spill_bytes=8))
    assert not archive.is_current(shown)
