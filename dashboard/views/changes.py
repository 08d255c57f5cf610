"""Every step in a card's history, newest first, with the cases that moved together as one entry."""

import math
from dataclasses import replace

import streamlit as st

from kernelgate.dashboard.content.change_list import ENTRIES_ON_A_PAGE, NO_CHANGES, ChangeList
from kernelgate.dashboard.content.search import is_found
from kernelgate.dashboard.data.card_changes import entries_in
from kernelgate.dashboard.view import Visit


def show(visit: Visit) -> None:
    view = visit.open("Changes", with_toolchain=False, with_commits=True)
    with st.spinner("Finding the steps"):
        entries = entries_in(view.card, view.commits)
    if not entries:
        st.info(NO_CHANGES)
        return
    with st.container(horizontal=True):
        typed = view.filters.text("search", "Search the cases' names")
        entries = [
            replace(entry, changes=found)
            for entry in entries
            if (found := [one for one in entry.changes if is_found(typed, one.pair.now.id)])
        ]
        pages = [str(number + 1) for number in range(math.ceil(len(entries) / ENTRIES_ON_A_PAGE))]
        page = view.filters.one("page", "Page", pages, width=90) if pages[1:] else "1"
    if not entries:
        st.info("No case that moved matches that.")
        return
    start = (int(page) - 1) * ENTRIES_ON_A_PAGE
    listing = ChangeList(visit.snapshot.project, visit.links)
    st.html("".join(map(listing.entry_html, entries[start : start + ENTRIES_ON_A_PAGE])))


if __name__ == "__main__":
    show(Visit.current())
