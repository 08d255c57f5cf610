"""The first screen, the changes and two toolchains: in the app and on the site, wide and narrow."""

from datetime import timedelta

import pytest

from kernelgate.cli import main
from kernelgate.records.schema import Device
from kernelgate.records.store import Store
from tests.dashboard.chromium import POINTS, serving, serving_files
from tests.dashboard.support import VIEWS, night
from tests.support import H100, commit, result

pytestmark = pytest.mark.browser

LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 844}
CARDS = [H100, *(Device(arch="sm_90", name=f"NVIDIA Card {number}") for number in range(9))]
NAMES = [f"decode_attention-{number}x4096-q32kv8d128-page16-bf16" for number in range(1, 21)]
both_sizes = pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Every case of the H100 is slower from commit 3 on, and more so with the newer Triton."""
    store = Store(tmp_path_factory.mktemp("history"))
    for card in CARDS:
        for number in (1, 2, 3):
            for triton, us in (("3.6.0", 20.0), ("3.9.0", 22.0))[: 2 if card == H100 else 1]:
                is_slow = card == H100 and number == 3
                cases = [
                    result(name, us=us + 5 * is_slow, source_digest=str(is_slow)) for name in NAMES
                ]
                where = {"device": card, "versions": {"triton": triton}}
                where["measured_at"] = commit(number).date + timedelta(minutes=us)
                night(store, number, *cases, reason="First" * (number == 1), **where)
    return store


@pytest.fixture(scope="module")
def app(store):
    with serving(store) as (address, _):
        yield address


@pytest.fixture(scope="module")
def site(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    assert main(["export", str(folder), f"--store={store.root}"]) == 0
    with serving_files(folder) as address:
        yield address


@pytest.fixture(params=["app", "site"])
def address(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def page(browser, size):
    with browser.new_page(viewport=size, has_touch=size is PHONE) as opened:
        errors = []
        opened.on("pageerror", errors.append)
        yield opened
        assert opened.evaluate("document.documentElement.scrollWidth") <= size["width"]
    assert errors == []


def is_in_sight(element, size):
    box = element.bounding_box()
    return (
        0 <= box["x"] <= size["width"] - box["width"] and box["y"] + box["height"] <= size["height"]
    )


@both_sizes
def test_every_verdict_is_on_the_first_screen_above_the_findings(page, address, size):
    page.goto(address)
    page.locator(".finding").first.wait_for()
    lines = page.locator(".statuses li").all()
    assert (len(lines), all(is_in_sight(line, size) for line in lines)) == (11, True)


@both_sizes
def test_from_the_changes_to_a_labelled_line_whose_point_gives_its_commit(page, address, size):
    page.goto(address)
    page.get_by_role("link", name="Changes").click()
    entry = page.locator(".entry").filter(has_text="Triton 3.6")
    assert entry.locator("h3").text_content().startswith("20 slower")
    entry.locator("summary").click()
    entry.get_by_role("link", name=NAMES[-1]).click()
    page.locator(".role-legend-label").get_by_text("Triton 3.9").first.wait_for()
    readout = page.locator(".role-title-text").first
    for _ in range(50):  # a chart is drawn anew when the page's layout settles
        (point := page.locator(POINTS).nth(4)).scroll_into_view_if_needed()
        box = point.bounding_box()
        (page.touchscreen.tap if size is PHONE else page.mouse.click)(box["x"] + 3, box["y"] + 3)
        if "µs" in readout.text_content():
            break
        page.wait_for_timeout(200)
    assert readout.text_content() == "25 µs · 0000003 Change 3"


@both_sizes
def test_one_link_shows_what_a_newer_triton_costs(page, address, size):
    page.goto(address)
    page.get_by_role("link", name="against Triton 3.6").click()
    page.get_by_text("Triton 3.9 against Triton 3.6: 20 slower; time +8.0%").wait_for()


@pytest.mark.parametrize("size", [PHONE], ids=["phone"])
def test_on_a_phone_every_page_of_the_app_names_its_card(page, app, size):
    page.goto(app)
    for name in dict.fromkeys(name.capitalize() for name, _ in VIEWS[1:]):
        page.locator(".st-key-menu").get_by_role("link", name=name).click()
        page.locator(".st-key-heading h2").get_by_text(name).wait_for()
        card = page.locator(".st-key-filter-card")
        assert is_in_sight(card, size)
        assert H100.label in card.text_content() + card.locator("input").input_value()
