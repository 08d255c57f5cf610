from urllib.parse import parse_qsl, urlsplit

import pytest

from kernelgate.records.schema import Precision, Selection
from tests.dashboard.support import (
    again,
    box,
    charts,
    marks,
    night,
    show,
    table,
    texts,
    y_axis,
)
from tests.support import H100, precision, quantisation_error, result


def with_outputs(name="norm", **outputs):
    return result(name, outputs=outputs)


def test_each_output_is_beside_its_tolerance_and_eagers_error(store):
    for number, error in ((1, 1e-3), (2, 2e-3)):
        lse = precision(1e-7, dtype="float32", rtol=1e-6, eager_rel_l2=2e-7)
        night(store, number, with_outputs(out=precision(error), lse=lse))
    app = show("precision")
    out, lse = charts(app)
    assert [one.value for one in app.main.markdown][1:] == ["`out (bfloat16)`", "`lse (float32)`"]
    assert marks(out, "points", "value") == [1e-3, 2e-3]
    assert marks(out, "levels", "mark", "value") == [("tolerance", 1e-2), ("eager PyTorch", 1e-3)]
    assert marks(lse, "levels", "value") == [1e-6, 2e-7]
    assert (marks(out, "events", "mark"), marks(lse, "events", "mark")) == (
        ["bits changed", "change point"],
        [],
    )


def test_every_recorded_figure_can_be_charted(store):
    values = {"max_abs": 1.0, "mean_abs": 2.0, "std_abs": 3.0, "p99_abs": 4.0, "max_rel": 5.0}
    values |= {"mean_rel": 6.0, "rel_l2": 7.0, "cosine": 0.5, "outside_tolerance": 9, "lost": 11}
    values |= {"flushed": 12}
    others = {
        "dtype",
        "elements",
        "eager_rel_l2",
        "rtol",
        "atol",
        "other_limits",
        "flushes",
        "masked",
        "spread",
        "worst",
        "found_atol",
        "rounded_to",
        "digest",
    }
    assert values.keys() == set(Precision.__struct_fields__) - others
    night(store, 1, with_outputs(out=precision(**values)))
    for figure, value in values.items():
        (chart,) = charts(show("precision", figure=figure))
        assert marks(chart, "points", "value") == [value]
        tolerances = [5e-3] if "abs" in figure else [1e-2] if "rel" in figure else []
        assert marks(chart, "levels", "value") == tolerances + [1e-3] * (figure == "rel_l2")


def test_quantisation_error_is_apart_from_the_kernels_error(store):
    night(store, 1, result())
    assert "Quantisation: max" not in box(show("precision"), "Error figure").options
    night(store, 2, result(quantisation_errors={"out": quantisation_error()}))
    app = show("precision", figure="quantisation_rel_l2")
    (chart,) = charts(app)
    assert (marks(chart, "points", "value"), marks(chart, "levels", "value")) == ([0.095], [])
    assert "not gated" in texts(app.caption)


def test_a_distant_tolerance_does_not_flatten_the_error(store):
    night(store, 1, with_outputs(out=precision(1e-7, eager_rel_l2=1e-7)))
    app = show("precision")
    assert y_axis(charts(app)[0])["scale"] == {"type": "log"}
    app.toggle[0].set_value(False)
    assert y_axis(charts(again(app))[0])["scale"]["domain"] == pytest.approx([0, 1.1e-7])


def test_a_change_of_dtype_is_another_chart(store):
    night(store, 1, with_outputs(out=precision()))
    night(store, 2, with_outputs(out=precision(dtype="float16")))
    assert [marks(chart, "points", "place") for chart in charts(show("precision"))] == [[0], [1]]


def test_other_bits_are_flagged_even_with_the_same_error(store):
    for number, digest in enumerate(["a", "a", "b", "b"], start=1):
        night(store, number, with_outputs(out=precision(digest=digest)))
    assert table(show("precision"), "Event", "Commit") == [["bits changed", "0000003"]]


def test_an_error_that_is_not_finite_is_flagged(store):
    night(store, 1, with_outputs(out=precision(rel_l2=None)))
    assert marks(charts(show("precision"))[0], "events", "text") == ["the error is not finite"]


def test_outputs_beyond_the_first_few_can_be_chosen(store):
    night(store, 1, with_outputs(**{f"o{n}": precision(n * 1e-3) for n in range(1, 7)}))
    assert "4 of 6 outputs" in texts(show("precision").info)
    (chart,) = charts(show("precision", output="o6 (bfloat16)"))
    assert marks(chart, "points", "value") == [6e-3]


def test_the_heat_map_shades_by_the_gates_rule_with_the_worst_first(store, local):
    errors = {"same": 1e-3, "other": 1.01e-3, "less": 5e-4, "more": 1.1e-3, "doubled": 3e-3}
    night(store, 1, *map(result, [*errors, "wrong"]), reason="First")
    for number in (2, 3):
        cases = [result(name, error=error) for name, error in errors.items()]
        night(store, number, *cases, result("wrong", outcome="wrong", error=1.0))
    night(local, 4, result("same", error=1.0))
    (chart,) = charts(show("precision", show="map"))
    assert [
        cell for cell in marks(chart, "cells", "case", "place", "end", "mark") if cell[2] > 1
    ] == [
        ("wrong", 0.5, 2.5, "wrong or crashed"),
        ("doubled", 0.5, 2.5, "twice the error or more"),
        ("more", 0.5, 2.5, "more error"),
        ("less", 0.5, 2.5, "less error"),
        ("other", 0.5, 2.5, "other bits, no drift"),
        ("same", -0.5, 2.5, "same bits"),
    ]
    assert marks(chart, "bits", "middle") == [1] * 5
    (chart,) = charts(show("precision", show="map", containing="LES"))
    assert set(marks(chart, "cells", "case")) == {"less"}


def test_the_heat_map_is_blank_where_a_case_was_not_measured(store):
    night(store, 1, result("a"), result("b"))
    night(store, 2, result("b"), selection=Selection(path="cases", keyword="b"))
    night(store, 3, result("a"), result("b"))
    cells = marks(charts(show("precision", show="map"))[0], "cells", "case", "place", "end")
    assert cells == [("a", -0.5, 0.5), ("a", 1.5, 2.5), ("b", -0.5, 2.5)]


def test_the_heat_map_keeps_one_bad_night_among_hundreds(store):
    night(store, 1, result(), reason="First")
    for number in range(2, 301):
        night(store, number, result(error=5e-3 if number == 200 else 1e-3))
    (chart,) = charts(show("precision", show="map", commits="all"))
    assert marks(chart, "cells", "mark") == ["same bits", "twice the error or more", "same bits"]
    # The last 100 begin with the night on which the bits came back.
    (chart,) = charts(show("precision", show="map"))
    assert marks(chart, "cells", "mark", "place") == [("same bits", 199.5)]
    assert marks(chart, "bits", "middle") == [200]


def test_a_cell_names_the_output_that_grew_most_and_opens_its_case(store):
    night(store, 1, with_outputs("a b", k=precision(), q=precision()), reason="First")
    night(store, 2, with_outputs("a b", k=precision(1.8e-3), q=precision(1.05e-3)))
    (chart,) = charts(show("precision", show="map"))
    details = "k: relative L2 error grew from 0.001 to 0.0018"
    assert (marks(chart, "cells", "text")[-1], marks(chart, "bits", "text")) == (details, [details])
    (link,) = {*marks(chart, "cells", "link"), *marks(chart, "bits", "link")}
    assert dict(parse_qsl(urlsplit(link).query)) == {
        "card": H100.label,
        "toolchain": "Triton 3.6",
        "case": "a b",
    }


def test_a_step_names_the_figure_that_grew_even_with_a_new_timing_method(store):
    night(store, 1, result())
    night(store, 2, with_outputs(out=precision(max_abs=0.028)), method="graph/2")
    assert table(show("precision"), "Details")[0].startswith(
        "max error of out: 0.008 → 0.028 (+250.0%)"
    )


def test_the_output_that_drifted_comes_first(store):
    outputs = {f"o{n}": precision() for n in range(1, 7)}
    night(store, 1, with_outputs(**outputs), reason="First")
    night(store, 2, with_outputs(**outputs | {"o6": precision(2e-3)}))
    assert marks(charts(show("precision"))[0], "points", "value") == [1e-3, 2e-3]


def test_within_a_colour_the_heat_map_has_the_larger_growth_first(store):
    night(store, 1, *map(result, "abc"), reason="First")
    night(store, 2, result("a", error=1.2e-3), result("b", error=1.6e-3), result("c", error=1.4e-3))
    assert marks(charts(show("precision", show="map"))[0], "bits", "case") == ["b", "c", "a"]


def test_a_tolerance_of_zero_is_not_drawn_under_a_passing_kernel(store):
    night(store, 1, with_outputs(out=precision(rtol=0.0)))
    assert marks(charts(show("precision"))[0], "levels", "mark") == ["eager PyTorch"]
