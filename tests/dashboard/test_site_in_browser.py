"""The exported site, in Chromium, from a folder below a plain file server's root."""

from datetime import UTC, datetime, timedelta

import pytest

from kernelgate.cli import main
from kernelgate.records.store import Store
from kernelgate.report.links import site_link
from tests.dashboard.chromium import POINTS, hover_for_tooltip, serving_files, wait_for_points
from tests.dashboard.generated import SLOWER, case_id, commit_id, write_history
from tests.dashboard.support import night
from tests.support import AWKWARD_TEXT, H200, INTERPRETER, commit, result

pytestmark = pytest.mark.browser

NIGHTS = 40


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    store, root = Store(tmp_path_factory.mktemp("history")), tmp_path_factory.mktemp("server")
    write_history(store, NIGHTS, cases=6)
    awkward = {"device": INTERPRETER, "commit": commit(1, subject=AWKWARD_TEXT)}
    night(store, 1, result(AWKWARD_TEXT), reason=AWKWARD_TEXT, **awkward)
    assert main(["export", str(root / "project"), f"--store={store.root}"]) == 0
    with serving_files(root) as served:
        yield f"{served}/project/"


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 390)])
def test_from_a_failure_to_its_commit_and_back(tab, address, theme, width):
    tab.emulate_media(color_scheme=theme)
    tab.set_viewport_size({"width": width, "height": 900})
    tab.goto(address)
    assert "4 pass, 1 slower" in tab.locator(".statuses .failed").first.text_content()
    tab.get_by_role("link", name=case_id(SLOWER)).first.click()
    wait_for_points(tab, 5 * NIGHTS)  # time, speedup, memory, host cost and one output
    assert tab.url == address + site_link(H200, case_id(SLOWER))
    assert "Change 35" in hover_for_tooltip(tab, tab.locator(POINTS).nth(35), commit_id(35)[:7])
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    tab.go_back()
    tab.get_by_role("searchbox").fill("SLOWER, operation 3")
    assert tab.locator("th[scope=row]:visible").all_text_contents() == [case_id(SLOWER)]
    tab.get_by_role("searchbox").fill("nothing")
    assert (tab.locator("thead:visible").count(), tab.locator(".no-match").is_visible()) == (
        0,
        True,
    )


def test_a_link_opens_its_case_and_text_stays_text(tab, address):
    tab.goto(address + site_link(INTERPRETER, AWKWARD_TEXT))
    wait_for_points(tab, 1)
    assert tab.locator("h1").text_content() == AWKWARD_TEXT
    assert hover_for_tooltip(tab, tab.locator(POINTS), AWKWARD_TEXT)
    tab.goto(address + site_link(H200, AWKWARD_TEXT))
    tab.get_by_text(f"{AWKWARD_TEXT} is not on this site").wait_for()
    assert tab.locator("img").count() == 0


def test_a_site_that_is_no_longer_renewed_says_that_it_is_stale(tab, address):
    for days, age, stale in ((0, "6 h ago", 0), (3, "3 days ago", 2)):
        tab.clock.set_fixed_time(datetime.now(UTC) + timedelta(days=days))
        tab.goto(address)
        assert tab.locator("time").first.text_content() == age
        assert tab.locator(".stale:visible").count() == stale
