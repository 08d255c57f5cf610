"""What surrounds every page: reading the store, the sidebar, and noticing new runs."""

import time
from pathlib import Path
from urllib.parse import urlencode

import streamlit as st
from streamlit.navigation.page import StreamlitPage

from kernelgate.console import printable
from kernelgate.dashboard.content.columns import TABLE_STYLE
from kernelgate.dashboard.content.verdicts import UNREAD_CARD
from kernelgate.dashboard.data.archive import Archive, Snapshot
from kernelgate.dashboard.filters import Filters
from kernelgate.dashboard.view import View
from kernelgate.errors import CannotJudge
from kernelgate.history.standing import worst_first
from kernelgate.project import project_root
from kernelgate.records.store import Store, local_stores
from kernelgate.report.markdown import markdown_text

_PAGES = {
    "overview": ("Overview", ":material/fact_check:"),
    "speed": ("Speed over commits", ":material/speed:"),
    "precision": ("Precision drift", ":material/target:"),
    "sweeps": ("Sweeps", ":material/stacked_line_chart:"),
    "compare": ("Compare", ":material/compare_arrows:"),
    "headroom": ("Headroom", ":material/memory:"),
}
_OF_ONE_CARD = "run", "a", "b", "cases", "operation", "sweep", "along", "with"  # filters
_LOOK_EVERY_S = 5
_AGES_HOLD_FOR_S = 600
_MAX_WARNINGS = 3
_STYLE = Path(__file__).with_name("app.css").read_text(encoding="utf-8") + TABLE_STYLE


def show_app(chosen_store: Path | None) -> None:
    # A page's own icon would be the tab's too, which Streamlit fetches from a font service.
    pages = [
        st.Page(Path(__file__).parent / "views" / f"{name}.py", title=title)
        for name, (title, _) in _PAGES.items()
    ]
    # Streamlit's own menu would drop the filters from the URL.
    page = st.navigation(pages, position="hidden")
    st.set_page_config(f"{page.title} · kernelgate", layout="wide", initial_sidebar_state=320)
    st.html(f"<style>{_STYLE}</style>")
    archive = _archive(project_root(chosen_store), chosen_store)
    snapshot = None
    try:
        with st.spinner("Reading the runs"):
            snapshot = archive.snapshot()
        _show_page(page, pages, archive, snapshot, is_chosen=chosen_store is not None)
    except CannotJudge as error:
        if snapshot and not archive.is_current(snapshot):  # a file changed under the page
            st.rerun()
        st.error(markdown_text(str(error)))


def _show_page(
    page: StreamlitPage,
    pages: list[StreamlitPage],
    archive: Archive,
    snapshot: Snapshot,
    is_chosen: bool,
) -> None:
    filters = Filters(page.title)
    with st.sidebar:
        st.title("kernelgate")
        for one, (_, icon) in zip(pages, _PAGES.values(), strict=True):
            st.page_link(one, icon=icon, query_params=filters.shared())
        _follow(archive, snapshot, time.monotonic())
    with st.container():  # always, so that a warning does not move the page and reset its tables
        _show_problems(snapshot)
    if not snapshot.cards:
        if not snapshot.problems:
            _say_how_to_start(snapshot.store, is_chosen)
        return

    cards = {card.device.label: card for card in worst_first(snapshot.cards)}
    with st.sidebar:
        label = filters.one("card", "Card", list(cards), resets=_OF_ONE_CARD)
    View(snapshot, list(cards.values()), cards[label], filters).make_current()
    page.run()
    with st.sidebar.expander("Link to this view"):
        st.code(
            f"{st.context.url or ''}?{urlencode(filters.chosen, doseq=True)}", None, wrap_lines=True
        )


@st.cache_resource(show_spinner=False)
def _archive(project: Path, chosen_store: Path | None) -> Archive:
    """`project` is only for the cache, which must tell projects apart."""
    # This project's everyday runs do not belong in another project's history.
    return Archive(chosen_store, *(() if chosen_store else local_stores()))


@st.fragment(run_every=_LOOK_EVERY_S)
def _follow(archive: Archive, shown: Snapshot, shown_at: float) -> None:
    """A page left open overnight must not go on showing yesterday's pass as fresh."""
    waited = time.monotonic() - shown_at
    if waited > _AGES_HOLD_FOR_S or (waited > 1 and not archive.is_current(shown)):
        st.rerun()


def _show_problems(snapshot: Snapshot) -> None:
    for folder in snapshot.unread_cards:
        verdict = f"**Could not judge** {markdown_text(folder)}. {UNREAD_CARD}"
        st.warning(verdict, icon=":material/help:")
    problems = snapshot.problems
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
