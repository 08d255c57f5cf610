"""What surrounds every page: reading the store, the menu, and noticing new runs."""

import time
from pathlib import Path
from urllib.parse import urlencode

import streamlit as st
from streamlit.navigation.page import StreamlitPage

from kernelgate.console import printable
from kernelgate.dashboard.content.html import SHARED_STYLE
from kernelgate.dashboard.content.status_lines import status_html, unread_line
from kernelgate.dashboard.data.archive import Archive, Snapshot
from kernelgate.dashboard.filters import Filters
from kernelgate.dashboard.view import Visit
from kernelgate.errors import CannotJudge
from kernelgate.history.standing import worst_first
from kernelgate.project import project_root
from kernelgate.records.store import Store, local_stores
from kernelgate.report.markdown import markdown_text

_PAGES = {
    "overview": "Overview",
    "changes": "Changes",
    "speed": "Speed",
    "precision": "Precision",
    "sweeps": "Sweeps",
    "compare": "Compare",
    "headroom": "Headroom",
}
_LOOK_EVERY_S = 5
_AGES_HOLD_FOR_S = 600
_MAX_WARNINGS = 3
_STYLE = Path(__file__).with_name("app.css").read_text(encoding="utf-8") + SHARED_STYLE


def show_app(chosen_store: Path | None) -> None:
    pages = [
        st.Page(Path(__file__).parent / "views" / f"{name}.py", title=title)
        for name, title in _PAGES.items()
    ]
    # Streamlit's own menu would drop the filters from the URL.
    page = st.navigation(pages, position="hidden")
    st.set_page_config(f"{page.title} · kernelgate", layout="wide")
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
    # Not in a sidebar, which on a phone either hides the card's name or covers the page.
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="menu"):
        st.markdown("**kernelgate**", width="content")
        for one in pages:
            st.page_link(one, query_params=filters.shared())
    with st.container(key="problems"):  # always, so that a warning does not reset the tables
        _follow(archive, snapshot, time.monotonic())
        _show_problems(snapshot)
    if not snapshot.cards:
        if snapshot.unread_cards:
            st.html(status_html(map(unread_line, snapshot.unread_cards), None))
        elif not snapshot.problems:
            _say_how_to_start(snapshot.store, is_chosen)
        return
    Visit(snapshot, worst_first(snapshot.cards), filters).make_current()
    page.run()
    address = f"{st.context.url or ''}?{urlencode(filters.chosen, doseq=True)}"
    st.expander("Link to this view").code(address, None, wrap_lines=True)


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
