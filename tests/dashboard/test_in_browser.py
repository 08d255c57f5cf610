"""The main path, in Chromium."""

import csv
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from kernelgate.records.store import Store
from tests.dashboard.chromium import POINTS, hover_for_tooltip, offer, serving, wait_for_points
from tests.dashboard.generated import DRIFTED, SLOWER, case_id, commit_id, write_history
from tests.dashboard.support import night
from tests.support import (
    AWKWARD_TEXT,
    H100,
    H200,
    ROOT,
    command,
    commit,
    commit_everything,
    result,
)
from tests.test_example import EXACT, TRUNCATED

pytestmark = pytest.mark.browser

NIGHTS, FIRST_BAD_NIGHT = 40, 35
DRAWN = {
    "speed": ".band_marks path",
    "speed?show=several": POINTS,
    "speed?show=costs": POINTS,
    "precision": POINTS,
    "precision?show=map": ".cells_marks path",
    "sweeps": POINTS,
    "compare": ".bars_marks path",
    "headroom": ".roofs_marks path",
}
NO_LABEL_IS_CUT = """[...document.querySelectorAll(".role-legend-label text")].every(label =>
    label.getBoundingClientRect().right <= label.ownerSVGElement.getBoundingClientRect().right)"""
# Of the plot that has these marks, as a share of the page's main column.
SHARE_OF_WIDTH = """marks => {
    const chart = document.querySelector(marks).ownerSVGElement;
    const plot = chart.querySelector(".role-frame .background");
    return plot.getBoundingClientRect().width / document.querySelector(".stMain").clientWidth;
}"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("history"))
    write_history(store, NIGHTS, cases=8)
    shutil.copytree(ROOT / "baselines/builds", store.root / "builds")
    with serving(store) as (served, _):
        yield served


def query_of(tab):
    return {name: values[0] for name, values in parse_qs(urlsplit(tab.url).query).items()}


def test_from_a_failure_to_its_commit_and_on_to_a_shared_link(tab, address):
    tab.goto(address)
    tab.locator(".statuses li").first.get_by_text("NVIDIA H200").wait_for()
    tab.get_by_text(f"Since {commit_id(FIRST_BAD_NIGHT)[:7]}").first.wait_for()
    tab.locator(".finding").get_by_role("link", name=case_id(SLOWER)).click()
    wait_for_points(tab, 2 * NIGHTS)
    assert query_of(tab)["case"] == case_id(SLOWER)
    first_bad = tab.locator(POINTS).nth(FIRST_BAD_NIGHT)
    assert "Change 35" in hover_for_tooltip(tab, first_bad, commit_id(FIRST_BAD_NIGHT)[:7])
    flag = tab.locator(".stVegaLiteChart .events_marks path").first
    assert "baseline accepted" in hover_for_tooltip(tab, flag, "Tuning up to night 0")

    offer(tab, "Commits", "Last 30").click()
    wait_for_points(tab, 2 * 30)
    tab.get_by_role("link", name="Precision").first.click()
    tab.get_by_text("Error figure").wait_for()
    wait_for_points(tab, 30)  # the same case, which has one output, and the same commits
    offer(tab, "Case", case_id(DRIFTED)).click()
    wait_for_points(tab, 2 * 30)

    tab.get_by_text("Link to this view").click()
    link = tab.get_by_test_id("stCode").filter(has_text="/precision?").text_content()
    assert query_of(tab).keys() - parse_qs(urlsplit(link).query).keys() <= {
        "toolchain"
    }  # its only one
    tab.goto("about:blank")
    tab.goto(link)
    tab.get_by_text("k (bfloat16)").first.wait_for()
    wait_for_points(tab, 2 * 30)
    assert query_of(tab)["case"] == case_id(DRIFTED)


def test_a_table_downloads_as_csv(tab, address):
    tab.goto(address)
    with tab.expect_download() as download:
        tab.get_by_test_id("stDownloadButton").first.get_by_role("button").click()
    with Path(download.value.path()).open(encoding="utf-8-sig", newline="") as file:
        rows = {row["Case"]: row for row in csv.DictReader(file)}
    slower = rows[case_id(SLOWER)]
    assert (len(rows), slower["Verdict"], slower["Run"]) == (8, "slower", "committed run")
    assert (slower["Kind of card"], download.value.suggested_filename) == (
        H200.label,
        "cases-NVIDIA-H200-sm_90.csv",
    )
    assert float(slower["Change %"]) == pytest.approx(6, abs=1)
    tab.locator(".stDataFrame").first.hover()
    tab.get_by_role("button", name="Search").first.wait_for()
    assert not tab.get_by_role("button", name="Download as CSV").is_visible()
    tab.goto(f"{address}/precision")
    with tab.expect_download() as download:
        tab.get_by_test_id("stDownloadButton").first.get_by_role("button").click()
    assert case_id(DRIFTED) in download.value.suggested_filename
    assert case_id(DRIFTED) in Path(download.value.path()).read_text()


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_page_draws_in_both_themes(tab, address, theme):
    tab.emulate_media(color_scheme=theme)
    tab.set_viewport_size({"width": 1280, "height": 1000})
    for path, marks in ({"": ".stDataFrame canvas"} | DRAWN).items():
        tab.goto(f"{address}/{path}")
        tab.locator(marks).first.wait_for(state="attached")
        tab.wait_for_function(NO_LABEL_IS_CUT)
    brightness = (
        "getComputedStyle(document.querySelector('.stApp')).backgroundColor.match(/\\d+/)[0]"
    )
    assert (int(tab.evaluate(brightness)) > 128) == (theme == "light")


@pytest.mark.parametrize("width", [390, 820])
def test_on_a_narrow_screen_charts_have_marks_and_tables_show_figures(tab, address, width):
    tab.set_viewport_size({"width": width, "height": 900})
    for path in ("", "speed", "precision?show=map", "compare", "headroom"):
        tab.goto(f"{address}/{path}")
        if marks := DRAWN.get(path):
            tab.locator(marks).first.wait_for(state="attached")
            tab.wait_for_function(f"({SHARE_OF_WIDTH})({marks!r}) > 0.6 && {NO_LABEL_IS_CUT}")
        if path == "headroom":
            tab.locator("[class*=narrow-kernels] td[data-title=sm_90]").first.wait_for()
        if "map" not in path:
            tab.locator(".figures td.number").first.wait_for()
            cells = tab.locator(".figures tr:first-child td.number")
            boxes = [cell.bounding_box() for cell in cells.all()]
            assert all(box["width"] > 20 and box["x"] + box["width"] <= width for box in boxes)
            assert not tab.locator(".stDataFrame").first.is_visible()


def test_from_a_kernel_that_really_drifted_to_the_heat_map_and_its_case(tab, tmp_path):
    project = shutil.copytree(ROOT / "examples/own_kernel", tmp_path / "mine")
    commit_everything(project)
    for words in (["bench"], ["accept", "--reason=First baseline"]):
        assert command(*words, cwd=project).returncode == 0
    source = project / "swiglu.py"
    source.write_text(source.read_text().replace(EXACT, TRUNCATED))
    commit_everything(project, "Truncate")
    assert command("bench", "--record", cwd=project).returncode == 1

    with serving(Store(project / "baselines")) as (address, _):
        tab.goto(address)
        tab.locator(".finding").get_by_role("link", name="swiglu-8192-fp16").click()
        tab.get_by_text("Heat map of all cases").click()
        diamond = tab.locator(".bits_marks path")
        details = hover_for_tooltip(tab, diamond, "Truncate")
        assert "out: relative L2 error grew from 0.000206 to 0.000" in details
        tab.locator(".cells_marks path").first.click()
        wait_for_points(tab, 2)
        assert query_of(tab)["case"] == "swiglu-8192-fp16"


def test_an_open_page_follows_new_runs_and_shows_their_text_as_text(tab, tmp_path):
    store = Store(tmp_path)
    with serving(store) as (address, _):
        tab.goto(address)
        tab.get_by_text("kernelgate bench --record").wait_for()
        night(store, 1, result(AWKWARD_TEXT), reason=AWKWARD_TEXT)
        night(store, 2, result(AWKWARD_TEXT, us=30.0), commit=commit(2, subject=AWKWARD_TEXT))
        link = tab.locator(".finding a")
        assert AWKWARD_TEXT in link.text_content()
        assert AWKWARD_TEXT in tab.locator(".statuses").text_content()
        link.click()
        wait_for_points(tab, 4)
        assert query_of(tab) == {
            "card": H100.label,
            "toolchain": "Triton 3.6",
            "case": AWKWARD_TEXT,
        }
        assert hover_for_tooltip(tab, tab.locator(POINTS).nth(1), AWKWARD_TEXT)
        assert tab.locator("img[src=x]").count() == 0
