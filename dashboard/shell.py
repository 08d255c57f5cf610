"""What surrounds every page: reading the store, the sidebar, and noticing new runs."""

import time
from pathlib import Path
from urllib.parse import urlencode

import streamlit as st

from kernelgate.console import printable
from kernelgate.dashboard.data.archive import Archive, Snapshot
from kernelgate.dashboard.data.standing import worst_first
from kernelgate.dashboard.filters import Filters
from kernelgate.dashboard.view import View
from kernelgate.errors import CannotJudge
from kernelgate.project import project_root
from kernelgate.records.store import Store, local_stores, store_for_reading
from kernelgate.report.markdown import markdown_text

_PAGES = {
    "overview": ("Overview", ":material/fact_check:"),
    "speed": ("Speed over commits", ":material/speed:"),
    "precision": ("Precision drift", ":material/target:"),
    "compare": ("Compare", ":material/compare_arrows:"),
    "headroom": ("Headroom", ":material/memory:"),
}
_LOOK_EVERY_S = 5
_AGES_HOLD_FOR_S = 600
_MAX_WARNINGS = 3
_STYLE = """<style>
/* Streamlit leaves a sixth of a laptop's screen empty above the page. */
.stMainBlockContainer {padding: 3.75rem 2.5rem}
/* Users' text is set as code, which would be small and as green as a pass. */
.stMain code {color: inherit !important; font-size: 0.88em !important; white-space: pre-wrap}
.stMain h3 code {font: inherit !important; background: none !important; padding: 0}
/* Streamlit's own export lets a spreadsheet take users' text for a formula. */
.stElementToolbar [aria-label="Download as CSV"] {display: none}
</style>"""


def show_app(chosen_store: Path | None) -> None:
    # A page's own icon would be the tab's too, which Streamlit fetches from a font service.
    pages = [
        st.Page(Path(__file__).parent / "views" / f"{name}.py", title=title)
        for name, (title, _) in _PAGES.items()
    ]
    # Streamlit's own menu would drop the filters from the URL.
    page = st.navigation(pages, position="hidden")
    st.set_page_config(f"{page.title} · kernelgate", layout="wide", initial_sidebar_state=320)
    st.html(_STYLE)
    # This project's everyday runs do not belong in another project's history.
    stores = store_for_reading(chosen_store), *(() if chosen_store else local_stores())
    archive = _archive(project_root(chosen_store), *(store.root for store in stores))
    try:
        with st.spinner("Reading the runs"):
            snapshot = archive.snapshot()
    except CannotJudge as error:
        st.error(markdown_text(str(error)))
        return
    filters = Filters()
    with st.sidebar:
        st.title("kernelgate")
        for one, (_, icon) in zip(pages, _PAGES.values(), strict=True):
            st.page_link(one, icon=icon, query_params=filters.shared())
        _follow(archive, snapshot, time.monotonic())
    with st.container():  # always, so that a warning does not move the page and reset its tables
        _show_problems(snapshot.problems)
    if not snapshot.cards:
        _say_how_to_start(snapshot.store, is_chosen=chosen_store is not None)
        return

    cards = {card.device.label: card for card in worst_first(snapshot.cards)}
    with st.sidebar:
        label = filters.one("card", "Card", list(cards), resets=("run", "a", "b", "cases"))
    View(snapshot, list(cards.values()), cards[label], filters).make_current()
    page.run()
    with st.sidebar.expander("Link to this view"):
        st.code(
            f"{st.context.url or ''}?{urlencode(filters.chosen, doseq=True)}", None, wrap_lines=True
        )


@st.cache_resource(show_spinner=False)
def _archive(project: Path, *roots: Path) -> Archive:
    return Archive(project, *map(Store, roots))


@st.fragment(run_every=_LOOK_EVERY_S)
def _follow(archive: Archive, shown: Snapshot, shown_at: float) -> None:
    """A page left open overnight must not go on showing yesterday's pass as fresh."""
    waited = time.monotonic() - shown_at
    if waited > _AGES_HOLD_FOR_S or (waited > 1 and not archive.is_current(shown)):
        st.rerun()


def _show_problems(problems: list[str]) -> None:
    for problem in problems[:_MAX_WARNINGS]:
        st.warning(f"Left out: {markdown_text(problem)}")
    if others := problems[_MAX_WARNINGS:]:
        st.expander(f"{len(others)} more left out").text("\n".join(map(printable, others)))


def _say_how_to_start(store: Store, is_chosen: bool) -> None:
    where = markdown_text(str(store.root))
    if is_chosen and not store.root.is_dir():
        st.error(f"{where} is not a folder.")
        return
    st.info(
        f"No runs in {where}. Run `kernelgate bench --record`, or `kernelgate import FILE` for "
        "pytest-benchmark's files. Runs appear here by themselves."
        + (" Give both the same `--store`." if is_chosen else "")
    )
