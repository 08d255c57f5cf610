"""What holds on all pages, and the shell around them."""

import csv
import io
import itertools
import json
import shutil
import sys

import pytest

from kernelgate.cli import main
from kernelgate.dashboard.charts.names import MAX_CHARACTERS, short_names
from kernelgate.dashboard.content.columns import as_csv
from kernelgate.records.store import Store
from tests.dashboard.generated import write_history
from tests.dashboard.support import (
    APP,
    VIEWS,
    again,
    box,
    charts,
    choose,
    html_of,
    marks,
    night,
    show,
    statuses,
    table,
    texts,
    titles,
    url_of,
    y_axis,
)
from tests.support import (
    AWKWARD_TEXT,
    H100,
    H200,
    ROOT,
    commit,
    precision,
    python,
    quantisation_error,
    result,
    timing,
)

every_view = pytest.mark.parametrize(
    ("page", "query"), VIEWS, ids=["-".join([page, *query.values()]) for page, query in VIEWS]
)


@every_view
def test_charts_are_valid_vega_lite_with_a_unit_on_every_axis(store, page, query):
    altair = pytest.importorskip("altair", reason="Altair has Vega-Lite's schema")
    write_history(store, nights=36, cases=6)
    found = charts(show(page, **query))
    assert bool(found) == (page not in ("overview", "changes"))
    for chart in found:
        altair.LayerChart.validate(chart)
        encodings = [layer["encoding"] for layer in chart["layer"]]
        axes = [one[side] for one in encodings for side in "xy" if side in one]
        assert all("(" in str(axis["title"]) for axis in axes if axis["type"] == "quantitative")


@every_view
def test_an_empty_store_says_what_to_run(store, page, query):
    assert "kernelgate bench --record" in show(page, **query).info[0].value


@every_view
@pytest.mark.parametrize("has_cases", [True, False])
def test_runs_with_nothing_to_chart_show(store, page, query, has_cases):
    crashed = result(outcome="crashed", time=None, outputs={}, peers={}, input_digest="")
    night(store, 1, *[crashed] * has_cases, commit=None)
    app = show(page, **query)
    assert app.info or app.warning or app.dataframe or charts(app)


@every_view
def test_damaged_files_are_named_and_the_rest_shows(store, page, query):
    folder = store.run_path(night(store, 1, result())).parent
    night(store, 2, result(us=30.0))
    whole = next(folder.iterdir()).read_text()
    contents = ["", whole[:99], whole.replace('"format": 1', '"format": 2'), "[]"]
    contents.append(whole.replace('"median_us": 18.0', '"median_us": "fast"'))
    for number, content in enumerate(contents):
        (folder / f"1999-{number}.json").write_text(content)
    (folder / "1999-5.json").symlink_to("nowhere")
    app = show(page, **query)
    said = texts(app.warning) + texts(app.text)
    assert all(f"1999-{number}.json" in said for number in range(6))
    assert app.dataframe or charts(app) or "No sweep" in texts(app.info) or page == "changes"


@every_view
def test_users_text_is_never_taken_for_markdown(store, page, query):
    for number, us in ((1, 20.0), (2, 30.0)):
        case = result(
            AWKWARD_TEXT,
            us=us,
            outputs={AWKWARD_TEXT: precision()},
            peers={"copy": timing(18.0), AWKWARD_TEXT: timing(40.0)},
        )
        made = commit(number, subject=AWKWARD_TEXT)
        night(store, number, case, commit=made, reason=AWKWARD_TEXT * (number == 1))
    app = show(page, **query, card=AWKWARD_TEXT)
    kinds = (app.markdown, app.caption, app.error, app.warning, app.info, app.subheader)
    links = [link.proto.label for link in app.get("page_link")]
    markdown = "\n".join([*map(texts, kinds), *links])
    assert (AWKWARD_TEXT in markdown, html_of(app).find("img")) == (True, [])
    assert all("``" in before.rpartition("\n")[2] for before in markdown.split(AWKWARD_TEXT)[:-1])
    for chart in charts(app):  # an expression is code
        assert not any(
            AWKWARD_TEXT in json.dumps(one["encoding"].get("x")) for one in chart["layer"]
        )


def test_a_csv_has_every_digit_and_no_formula(store):
    cells = ["=1+1", "+x", "-x", "@x", " =x", "\t=x", 'a,"b"\nc', "µ", -1.23456789e-7, None]
    content = as_csv(["=title"], [{"=title": cell} for cell in cells]).decode("utf-8-sig")
    read = [row[0] for row in csv.reader(io.StringIO(content, newline=""))]
    quoted = ["'=title", "'=1+1", "'+x", "'-x", "'@x", "' =x", "'\t=x"]
    assert read == [*quoted, 'a,"b"\nc', "µ", "-1.23456789e-07", ""]


def test_filters_go_into_the_url_and_come_back_from_it(store):
    for device in (H100, H200):
        night(store, 1, result("a"), result("b", us=25.0), device=device)
    app = show("speed")
    assert url_of(app) == {}
    choose(choose(choose(app, "Card", H200.label), "Case", "a"), "Speedup against", "eager")
    expected = {
        "card": H200.label,
        "case": "a",
        "against": "eager",
        "commits": "100",
        "show": "one",
    }
    assert url_of(app) == expected
    shared = show("speed", **expected)
    assert (box(shared, "Card").value, charts(shared)) == (H200.label, charts(app))


def test_a_link_to_something_that_is_not_there_says_so(store):
    night(store, 1, result())
    app = show("speed", case="renamed")
    assert "`renamed` is not among the choices" in texts(app.warning)
    assert box(app, "Case").value == "norm"


def test_changing_the_card_drops_the_other_cards_run(store):
    made = night(store, 1, result(), reason="First")
    night(store, 1, result(), device=H200, reason="First")
    app = choose(show(run=made.id), "Card", H200.label)
    assert (url_of(app)["card"], "run" in url_of(app), len(app.warning)) == (H200.label, False, 0)


def test_choices_that_the_next_card_lacks_go_without_a_warning(store):
    night(store, 1, result("a", quantisation_errors={"out": quantisation_error()}))
    night(store, 1, result("b"), device=H200)
    app = show("precision", card=H100.label, case="a", figure="quantisation_rel_l2")
    assert len(choose(app, "Card", H200.label).warning) == len(again(app).warning) == 0


def test_new_changed_and_removed_files_show_without_a_restart(store, tmp_path):
    app = show()
    night(store, 1, result(), reason="First")
    assert table(again(app), "Verdict") == ["pass"]
    slower = night(store, 2, result(us=21.0))
    assert table(again(app), "Verdict") == ["slower"]
    (tmp_path / "pyproject.toml").write_text("[tool.kernelgate]\ntime_threshold = 0.1")
    assert table(again(app), "Verdict", "µs") == [["pass", 21]]
    store.run_path(slower).unlink()
    assert table(again(app), "µs") == [20]


def test_a_new_project_shows_none_of_the_packages_runs_and_then_its_own(store, tmp_path):
    store.root.rmdir()
    app = show()
    assert ("No runs in" in texts(app.info), statuses(app)) == (True, [])
    elsewhere = Store(tmp_path / "elsewhere")
    assert main(["import", str(elsewhere.run_path(night(elsewhere, 1, result())))]) == 0
    assert table(again(app), "Case", "Verdict") == [["norm", "new"]]


def test_long_ids_keep_the_part_in_which_they_differ(store):
    stem = "tests/benchmarks/test_attention.py::test_decode[batch16-{}-heads32-dim128-page16-{}]"
    ids = [stem.format(*parts) for parts in itertools.product(("k4096", "k512"), ("bf16", "fp8"))]
    ids += [stem.format("causal", "bf16"), "short"]
    names = short_names(ids)
    assert (len(set(names.values())), max(map(len, names.values()))) == (6, MAX_CHARACTERS)
    assert all(part in names[one] for one in ids for part in ("k512", "causal") if part in one)
    night(store, 1, *map(result, ids))
    assert sorted(table(show(), "Whole id", "Case")) == sorted(map(list, names.items()))


def test_a_history_over_the_limit_is_refused_unread(store):
    with store.run_path(night(store, 1, result())).open("r+b") as file:
        file.truncate(5 * 2**30)  # sparse
    assert "5.0 GiB, and the limit is 4 GiB" in show().error[0].value


def test_another_projects_store_has_its_own_settings_and_none_of_our_runs(
    local, tmp_path_factory, monkeypatch
):
    project = tmp_path_factory.mktemp("other")
    (project / "pyproject.toml").write_text("[tool.kernelgate]\ntime_threshold = 0.1")
    night(Store(project / "history"), 1, result("theirs"), reason="First")
    night(Store(project / "history"), 2, result("theirs", us=21.0))
    night(local, 3, result("ours"))
    monkeypatch.setattr(sys, "argv", ["app.py", f"--store={project / 'history'}"])
    app = show()
    assert (table(app, "Case", "Verdict"), len(box(app, "Run").options)) == (
        [["theirs", "pass"]],
        3,
    )
    monkeypatch.setattr(sys, "argv", ["app.py", f"--store={project / 'mistyped'}"])
    assert "is not a folder" in show().error[0].value


def test_imported_history_shows_its_times_and_claims_nothing_else(store, tmp_path):
    for day, seconds in ((1, 1e-3), (2, 2e-3)):
        stats = {"median": seconds, "iqr": 1e-5, "min": seconds, "rounds": 5}
        content = {
            "datetime": f"2026-01-0{day}T00:00:00",
            "benchmarks": [{"fullname": "test_it.py::test_it", "stats": stats}],
        }
        (tmp_path / "plain.json").write_text(json.dumps(content))
        assert main(["import", "plain.json"]) == 0
    app = show()
    assert (table(app, "Host µs"), "µs" in titles(app)) == ([2000], False)
    assert "imported times" in statuses(app)[0][1]
    (chart,) = charts(show("speed"))
    assert marks(chart, "line", "value") == [1000, 2000]
    assert y_axis(chart)["title"].startswith("Host time")
    assert table(show("compare"), "Verdict", "B host µs", "Time %") == [["slower", 2000, 100]]
    assert "no precision figures" in texts(show("precision").info)
    assert charts(show("headroom")) == []


def test_the_projects_own_history_shows_on_every_page_without_torch(store):
    shutil.copytree(ROOT / "baselines", store.root, dirs_exist_ok=True)
    script = f"""
import sys
from streamlit.testing.v1 import AppTest
app = AppTest.from_file({APP!r}, default_timeout=60).run()
for card in app.selectbox(key="filter-card").options:
    for page, query in {VIEWS!r}:
        app.query_params = query | dict(card=card)
        assert not app.switch_page(f"views/{{page}}.py").run().exception, (card, page)
print(len(app.selectbox(key="filter-card").options) > 1, "torch" in sys.modules)
"""
    done = python("-c", script, cwd=store.root.parent)
    assert done.stdout == "True False\n", done.stderr
