from tests.dashboard.support import CRASH, box, charts, choose, marks, night, show, table, texts
from tests.support import INTERPRETER, result


def swept(us, **parameters):
    name = "-".join(map(str, parameters.values()))
    return result(name, us=us, sweep="norm", parameters=parameters, bytes_moved=int(us * 1e6))


def line(app, of="the kernel"):
    points = marks(charts(app)[0], "points", "mark", "size", "value")
    return [(size, value) for mark, size, value in points if mark == of]


def test_time_is_against_size_beside_the_peers_for_one_value_of_the_other_parameters(store):
    cases = [
        swept(rows / 10 * width, dtype=dtype, rows=rows)
        for dtype, width in (("bf16", 1), ("fp32", 2))
        for rows in (400, 100, 200)
    ]
    night(store, 1, *cases, result("alone"))
    app = show("sweeps")
    assert (box(app, "Along").value, line(app)) == ("rows", [(100, 10), (200, 20), (400, 40)])
    assert line(app, "torch.compile") == [(100, 40), (200, 40), (400, 40)]
    assert table(choose(app, "With", "dtype=fp32"), "µs") == [20, 40, 80]


def test_shapes_that_are_no_numbers_are_ordered_by_the_bytes_that_they_move(store):
    night(store, 1, swept(40.0, shape="16x64"), swept(20.0, shape="8x64"))
    assert line(show("sweeps")) == [(20, 20), (40, 40)]


def test_a_scripts_shapes_have_no_bytes_and_are_numbered(store):
    cases = [
        result(f"a.py :: plot[ours-{x}]", us=us, sweep="plot", parameters={"x": x}, bytes_moved=0)
        for x, us in (("16x64", 40.0), ("8x64", 20.0))
    ]
    night(store, 1, *cases)
    assert line(show("sweeps")) == [(1, 40), (2, 20)]


def test_a_crash_is_counted_and_not_drawn(store):
    crashed = result("3", sweep="norm", parameters={"rows": 3}, **CRASH)
    night(store, 1, swept(10.0, rows=0), swept(20.0, rows=2), crashed)
    app = show("sweeps")
    assert (line(app), "no valid time: 1" in texts(app.warning)) == ([(0, 10), (2, 20)], True)


def test_the_interpreters_times_make_no_sweep(store):
    night(store, 1, swept(10.0, rows=1), swept(20.0, rows=2), device=INTERPRETER)
    assert charts(show("sweeps")) == []


def test_a_sweep_with_one_size_is_shown_beside_its_peers(store):
    night(store, 1, swept(10.0, rows=4096))
    assert line(show("sweeps"), "eager") == [(4096, 200)]


def test_cases_that_differ_only_in_a_number_are_a_sweep(store):
    night(store, 1, result("matmul-2048"), result("matmul-1024", us=10.0), result("norm-1"))
    app = show("sweeps")
    assert (box(app, "Sweep").options, line(app)) == (["matmul"], [(1024, 10), (2048, 20)])
