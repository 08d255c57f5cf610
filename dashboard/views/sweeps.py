"""A sweep's time against its size, beside its peers'."""

import streamlit as st

from kernelgate.dashboard.charts.sweep import sweep_chart
from kernelgate.dashboard.content.columns import CASE, number, time
from kernelgate.dashboard.content.peers import in_peer_order, peer_name
from kernelgate.dashboard.data.sweeps import Line, lines_along, sweeps_of, varying_parameters
from kernelgate.dashboard.parts import about_card, show_chart, warn_if_uncommitted
from kernelgate.dashboard.tables import show_table
from kernelgate.dashboard.view import View


def show(view: View) -> None:
    st.header("Sweeps", anchor=False)
    with st.columns([2, 3])[0]:
        standing = view.choose_standing()
    warn_if_uncommitted(standing.latest)
    results, device = [case.result for case in standing.cases if case.result], view.card.device
    sweeps = sweeps_of(results, device) if device.is_gpu else {}
    if not sweeps:
        st.info("No sweep here has times from a GPU. `kernelgate.measure.sweep` declares one.")
        return
    left, middle, right = st.columns(3)
    with left:
        name = view.filters.one("sweep", "Sweep", sorted(sweeps), resets=("along", "with"))
    cases = sweeps[name]
    with middle:
        along = view.filters.one("along", "Along", varying_parameters(cases), resets=("with",))
    lines = lines_along(along, cases)
    with right:
        labels = list(lines)
        others = view.filters.one("with", "With", labels) if labels[1:] else labels[0]
    if untimed := sum(result.sweep == name for result in results) - len(cases):
        st.warning(f"Cases of this sweep that are left out, as they have no valid time: {untimed}.")
    _show_line(view, lines[others])


def _show_line(view: View, line: Line) -> None:
    peers = in_peer_order(peer for _, case in line.points for peer in case.peers)
    show_chart(sweep_chart(line, {peer: peer_name(peer) for peer in peers}))
    rows = [
        {"Case": case.id, "Size": size, "µs": case.time and case.time.median_us}
        | {f"{peer} µs": timing.median_us for peer, timing in case.peers.items()}
        for size, case in line.points
    ]
    columns = {"Case": CASE, "Size": number("%g")}
    columns |= dict.fromkeys(["µs", *(f"{peer} µs" for peer in peers)], time())
    show_table("sweep", rows, columns, about_card(view.card) | {"Size is": line.size_title})


if __name__ == "__main__":
    show(View.current())
