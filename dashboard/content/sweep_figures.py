"""One line of a sweep, as a chart and as a table."""

from kernelgate.dashboard.charts.styles import Spec
from kernelgate.dashboard.charts.sweep import sweep_chart
from kernelgate.dashboard.content.columns import CASE, Column, Row, number, time
from kernelgate.dashboard.content.peers import in_peer_order, peer_name
from kernelgate.dashboard.data.sweeps import Line


def sweep_figure(line: Line) -> tuple[Spec, list[Row], dict[str, Column]]:
    peers = in_peer_order(peer for _, case in line.points for peer in case.peers)
    rows: list[Row] = [
        {"Case": case.id, "Size": size, "µs": case.time and case.time.median_us}
        | {f"{peer} µs": timing.median_us for peer, timing in case.peers.items()}
        for size, case in line.points
    ]
    columns = {"Case": CASE, "Size": number("%.12g")}
    columns |= dict.fromkeys(["µs", *(f"{peer} µs" for peer in peers)], time())
    return sweep_chart(line, {peer: peer_name(peer) for peer in peers}), rows, columns
