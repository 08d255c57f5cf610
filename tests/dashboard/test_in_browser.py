"""The main path, in Chromium."""

import csv
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from kernelgate.records.store import Store
from tests.dashboard.chromium import chromium, offer, open_tab, serving
from tests.dashboard.generated import DRIFTED, SLOWER, case_id, commit_id, write_history
from tests.dashboard.support import night
from tests.support import AWKWARD_TEXT, H100, commit, result

pytestmark = pytest.mark.browser

NIGHTS, FIRST_BAD_NIGHT = 40, 35
POINTS = ".stVegaLiteChart .points_marks path"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("history"))
    write_history(store, NIGHTS, cases=8)
    with serving(store) as (served, _):
        yield served


@pytest.fixture
def tab(browser):
    """One in which nothing may go wrong, and from which nothing may leave this machine."""
    with open_tab(browser) as opened:
        errors, hosts = [], set()
        opened.on("pageerror", errors.append)
        opened.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        yield opened
        assert opened.get_by_test_id("stException").count() == 0
    assert (errors, hosts - {None}) == ([], {"localhost"})


def query_of(tab):
    return {name: values[0] for name, values in parse_qs(urlsplit(tab.url).query).items()}


def wait_for_points(tab, count):
    tab.wait_for_function(f"document.querySelectorAll({POINTS!r}).length == {count}")


def hover_for_tooltip(tab, mark, expected):
    """Again and again, since a chart is drawn anew when the page's layout settles."""
    tooltip = tab.locator("#vg-tooltip-element.visible")
    for _ in range(50):
        tab.mouse.move(0, 0)
        mark.hover(force=True)
        tab.wait_for_timeout(200)
        if tooltip.count() and expected in tooltip.text_content():
            return tooltip.text_content()
    pytest.fail(f"no tooltip with {expected!r}")


def test_from_a_failure_to_its_commit_and_on_to_a_shared_link(tab, address):
    tab.goto(address)
    tab.get_by_test_id("stAlert").first.get_by_text("NVIDIA H200").wait_for()
    tab.get_by_text(f"Since {commit_id(FIRST_BAD_NIGHT)[:7]}").first.wait_for()
    tab.get_by_role("link", name=f"Slower: {case_id(SLOWER)}").click()
    wait_for_points(tab, 2 * NIGHTS)
    assert query_of(tab)["case"] == case_id(SLOWER)
    first_bad = tab.locator(POINTS).nth(FIRST_BAD_NIGHT)
    assert "Change 35" in hover_for_tooltip(tab, first_bad, commit_id(FIRST_BAD_NIGHT)[:7])
    flag = tab.locator(".stVegaLiteChart .events_marks path").first
    assert "baseline accepted" in hover_for_tooltip(tab, flag, "Tuning up to night 0")

    offer(tab, "Commits", "Last 30").click()
    wait_for_points(tab, 2 * 30)
    tab.get_by_role("link", name="Precision drift").click()
    tab.get_by_text("Error figure").wait_for()
    wait_for_points(tab, 30)  # the same case, which has one output, and the same commits
    offer(tab, "Case", case_id(DRIFTED)).click()
    wait_for_points(tab, 2 * 30)

    tab.get_by_text("Link to this view").click()
    link = tab.get_by_test_id("stCode").filter(has_text="/precision?").text_content()
    assert parse_qs(urlsplit(link).query).items() >= parse_qs(urlsplit(tab.url).query).items()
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
    assert float(slower["Change %"]) == pytest.approx(6, abs=1)
    tab.locator(".stDataFrame").hover()
    tab.get_by_role("button", name="Search").wait_for()
    assert not tab.get_by_role("button", name="Download as CSV").is_visible()


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_page_draws_in_both_themes(tab, address, theme):
    tab.emulate_media(color_scheme=theme)
    drawn = {
        "": ".stDataFrame canvas",
        "speed": ".band_marks path",
        "speed?show=several": ".points_marks path",
        "precision": ".points_marks path",
        "precision?show=map": ".cells_marks path",
        "compare": ".bars_marks path",
        "headroom": ".copy_marks path",
    }
    for path, marks in drawn.items():
        tab.goto(f"{address}/{path}")
        tab.locator(marks).first.wait_for(state="attached")
    brightness = (
        "getComputedStyle(document.querySelector('.stApp')).backgroundColor.match(/\\d+/)[0]"
    )
    assert (int(tab.evaluate(brightness)) > 128) == (theme == "light")


def test_an_open_page_follows_new_runs_and_shows_their_text_as_text(tab, tmp_path):
    store = Store(tmp_path)
    with serving(store) as (address, _):
        tab.goto(address)
        tab.get_by_text("kernelgate bench --record").wait_for()
        night(store, 1, result(AWKWARD_TEXT), reason=AWKWARD_TEXT)
        night(store, 2, result(AWKWARD_TEXT, us=30.0), commit=commit(2, subject=AWKWARD_TEXT))
        link = tab.get_by_role("link", name="Slower")
        assert AWKWARD_TEXT in link.text_content()
        assert AWKWARD_TEXT in tab.get_by_test_id("stAlert").text_content()
        link.click()
        wait_for_points(tab, 4)
        assert query_of(tab) == {"card": H100.label, "case": AWKWARD_TEXT}
        assert hover_for_tooltip(tab, tab.locator(POINTS).nth(1), AWKWARD_TEXT)
        assert tab.locator("img[src=x]").count() == 0
