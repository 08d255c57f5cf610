"""The dashboard's own benchmark. docs/results.md gives its figures."""

import json
import shutil
import statistics
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import pytest

from kernelgate.cli import main
from kernelgate.records.history import read_history
from kernelgate.records.schema import Device
from kernelgate.records.store import Store
from kernelgate.report.links import site_link
from tests.dashboard.chromium import POINTS, offer, open_tab, serving, serving_files
from tests.dashboard.generated import case_id, commit_id, write_history
from tests.dashboard.timed_visit import peak_megabytes
from tests.support import H100, H200, python

pytestmark = pytest.mark.scale

NIGHTS, CASES, STARTS = 365, 100, 3
FIRST_PAGE_S, FILTER_S, MEGABYTES = 2, 0.5, 500
TEN_YEARS_FIRST_PAGE_S = 4
SITE_S, SITE_MEGABYTES = 2, 20
LARGE_EXPORT_S, FIRST_PAGE_BYTES = 30, 1e6
MAX_MARKS = 5000


class Change(NamedTuple):
    label: str
    option: str
    query: dict


class Figures(NamedTuple):
    first_s: float
    filter_s: float
    megabytes: float
    drawn_first_s: float
    drawn_filter_s: float
    marks: int


def case(number):
    return Change("Case", case_id(number), {"case": case_id(number)})


CARD = Change("Card", "H100", {"card": H100.label})
ALL = Change("Commits", "All", {"commits": "all"})
OLD = Change("A", commit_id(9)[:7], {"a": commit_id(9)[:12]})
# A page, its first query, and changes that each need something not yet shown.
VIEWS = {
    "Overview": ("overview", {}, [CARD]),
    "Changes": ("changes", {}, [Change("Commits", "Last 30", {"commits": "30"})]),
    "Speed": ("speed", {}, [case(19), ALL, CARD]),
    "Speed, several": ("speed", {"show": "several"}, [ALL, CARD]),
    "Speed, costs": ("speed", {"show": "costs"}, [case(19), ALL, CARD]),
    "Precision": ("precision", {}, [case(59), ALL, CARD]),
    "Heat map": ("precision", {"show": "map"}, [ALL, CARD]),
    "Sweeps": ("sweeps", {}, [CARD]),
    "Compare": ("compare", {}, [OLD, CARD]),
    "Headroom": ("headroom", {}, [CARD]),
}

# Runs in the page. From a click, or from the request, until the script has ended and every chart
# and table is drawn, to the last frame in which anything on the page changed.
_WATCH = """
window.watch = {start: 0, changed: 0, script: "asked"};
addEventListener(
    "pointerdown", () => Object.assign(watch, {start: performance.now(), script: "asked"}), true
);
// What is inside a canvas is never drawn. It is for screen readers, and is filled in later.
const shows = ({target}) => target.closest?.(".stMain") && !target.closest("canvas");
new MutationObserver(changes => {
    const state = document.querySelector(".stApp")?.dataset.testScriptState;
    if (state === "running" && watch.script === "asked") watch.script = "running";
    // Only the first run counts. Later ones are the page looking for new files.
    const ends = state === "notRunning" && watch.script === "running";
    if (ends) watch.script = "ended";
    if (ends || changes.some(shows))
        requestAnimationFrame(() => setTimeout(() => watch.changed = performance.now()));
}).observe(document, {subtree: true, childList: true, attributeFilter: ["data-test-script-state"]});
const all = (outer, inner) =>
    [...document.querySelectorAll(outer)].every(one => one.querySelector(inner));
window.settled = () => watch.script === "ended"
    && document.querySelector(".stDataFrame, .stVegaLiteChart, .entry")
    && all(".stVegaLiteChart", ".marks") && all(".stDataFrame", "canvas")
    && !document.querySelector(".stSkeleton") && performance.now() - watch.changed > 700;
"""


def seconds_until_drawn(tab):
    tab.wait_for_function("settled()", polling=200, timeout=300_000)
    assert tab.get_by_test_id("stException").count() == 0
    return tab.evaluate("watch.changed - watch.start") / 1e3


def visit(browser, store, page, query, changes):
    """Twice, each time with a new server and the index built: alone, and then with a browser."""
    queries = json.dumps([query, *(change.query for change in changes)])
    done = python(Path(__file__).with_name("timed_visit.py"), store.root, page, queries)
    assert done.returncode == 0, done.stderr
    first, slowest, megabytes = json.loads(done.stdout)
    with serving(store) as (address, server), open_tab(browser) as tab:
        tab.add_init_script(_WATCH)
        tab.goto(f"{address}/{page.removeprefix('overview')}?{urlencode(query)}")
        drawn = [seconds_until_drawn(tab)]
        for change in changes:
            offer(tab, change.label, change.option).click()
            drawn.append(seconds_until_drawn(tab))
        marks = tab.locator(".stVegaLiteChart .role-mark > *").count()
        megabytes = max(megabytes, peak_megabytes(server.pid))
    return Figures(first, slowest, megabytes, drawn[0], max(drawn[1:]), marks)


def measure(browser, store, nights):
    started = time.perf_counter()
    read_history(store)
    print(f"\n{nights} runs × {CASES} cases × 2 cards; the median of {STARTS}")
    print(f"Building the index took {time.perf_counter() - started:.1f} s")
    print(f"{'':15}", *(f"{name:>14}" for name in Figures._fields))
    figures = {}
    for name, view in VIEWS.items():
        visits = [visit(browser, store, *view) for _ in range(STARTS)]
        figures[name] = Figures(*map(statistics.median, zip(*visits, strict=True)))
        print(f"{name:15}", *(f"{figure:14.2f}" for figure in figures[name]))
    return figures


def generated(folder, nights):
    write_history(Store(folder), nights, CASES)
    yield Store(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def one_year(tmp_path_factory):
    yield from generated(tmp_path_factory.mktemp("one-year"), NIGHTS)


@pytest.fixture(scope="module")
def ten_years(tmp_path_factory):
    yield from generated(tmp_path_factory.mktemp("ten-years"), 10 * NIGHTS)


def test_a_year_of_nights_is_quick_and_small(browser, one_year):
    for name, figures in measure(browser, one_year, NIGHTS).items():
        assert figures.first_s <= FIRST_PAGE_S, name
        assert figures.filter_s <= FILTER_S, name
        assert figures.megabytes <= MEGABYTES, name


def test_a_years_site_is_quick_and_small(browser, one_year, tmp_path):
    assert main(["export", str(tmp_path), f"--store={one_year.root}"]) == 0
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) <= SITE_MEGABYTES * 1e6
    # This case has the most charts, and other bits every night.
    pages = {"": ".figures td", site_link(H100, case_id(59)): f".chart:last-of-type {POINTS}"}
    with serving_files(tmp_path) as address:
        for link, last in pages.items():
            seconds = []
            for _ in range(STARTS):
                with open_tab(browser) as tab:
                    tab.goto(f"{address}/{link}")
                    tab.locator(last).first.wait_for(state="attached")
                    seconds.append(tab.evaluate("performance.now()") / 1e3)
            print(f"{link or 'The overview'} was drawn in {statistics.median(seconds):.2f} s")
            assert statistics.median(seconds) <= SITE_S


def test_a_month_of_a_thousand_cases_on_ten_cards_is_exported_quickly(browser, tmp_path):
    cards = [H200, *(Device(arch="sm_90", name=f"Card {number}") for number in range(9))]
    write_history(store := Store(tmp_path / "baselines"), nights=30, cases=1000, devices=cards)
    started = time.perf_counter()
    assert main(["export", str(tmp_path / "site"), f"--store={store.root}"]) == 0
    seconds = time.perf_counter() - started
    with serving_files(tmp_path / "site") as address, open_tab(browser) as tab:
        sizes = []
        tab.on("response", lambda response: sizes.append(int(response.headers["content-length"])))
        tab.goto(address)
        tab.locator(".figures td").first.wait_for()
    shutil.rmtree(tmp_path)
    print(f"\nExport took {seconds:.1f} s, and its first page loads {sum(sizes) / 1e3:.0f} kB")
    assert seconds <= LARGE_EXPORT_S
    assert sum(sizes) <= FIRST_PAGE_BYTES


def test_ten_years_are_still_quick_and_small(browser, ten_years):
    for name, figures in measure(browser, ten_years, 10 * NIGHTS).items():
        assert figures.first_s <= TEN_YEARS_FIRST_PAGE_S, name
        assert figures.filter_s <= 10 * FILTER_S, name
        assert figures.megabytes <= MEGABYTES, name
        assert figures.marks <= MAX_MARKS, name


def test_changes_holds_one_case_in_memory_at_a_time(ten_years):
    script = f"""
from kernelgate.cli import main
from tests.dashboard.timed_visit import peak_megabytes
assert main(["changes", "--store={ten_years.root}"]) == 0
print(peak_megabytes())
"""
    megabytes = float(python("-c", script).stdout.split()[-1])
    print(f"\nchanges took {megabytes:.0f} MB")
    assert megabytes <= MEGABYTES
