"""A sweep's time against its size, beside its peers'."""

import streamlit as st

from kernelgate.dashboard.content.sweep_figures import sweep_figure
from kernelgate.dashboard.data.sweeps import axes_of, lines_along, sweeps_of
from kernelgate.dashboard.parts import about_card, show_chart, warn_if_uncommitted
from kernelgate.dashboard.tables import show_table
from kernelgate.dashboard.view import Visit


def show(visit: Visit) -> None:
    view = visit.open("Sweeps")
    with st.columns([2, 3])[0]:
        standing = view.choose_standing()
    warn_if_uncommitted(standing.latest)
    results, device = [case.result for case in standing.cases if case.result], view.card.device
    sweeps = {} if device.is_interpreter else sweeps_of(results, device)
    if not sweeps:
        st.info("No sweep here has times from a GPU. `kernelgate.measure.sweep` declares one.")
        return
    left, middle, right = st.columns(3)
    with left:
        longest = max(sorted(sweeps), key=lambda one: len(sweeps[one]))
        name = view.filters.one("sweep", "Sweep", sorted(sweeps), longest)
    cases = sweeps[name]
    with middle:
        along = view.filters.one("along", "Along", axes_of(cases))
    lines = lines_along(along, cases)
    with right:
        labels = list(lines)
        line = lines[view.filters.one("with", "With", labels) if labels[1:] else labels[0]]
    if (untimed := sum(result.sweep == name for result in results) - len(cases)) > 0:
        st.warning(f"Cases of this sweep that are left out, as they have no valid time: {untimed}.")
    chart, rows, columns = sweep_figure(line)
    show_chart(chart)
    if not line.points[1:]:
        st.caption("This card has a time for only one size of this sweep.")
    about = about_card(view.card) | {"Sweep": name, "Size is": line.size_title}
    show_table("sweep", rows, columns, about, view.link_to)


if __name__ == "__main__":
    show(Visit.current())
