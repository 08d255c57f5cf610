"""The page: a run's verdict, then speed and precision over commits, for one card."""

from pathlib import Path

import pandas as pd
import streamlit as st

from kernelgate.dashboard.charts import PALETTE, precision_chart, speed_chart
from kernelgate.dashboard.frames import origin_of, precision_frame, speed_frame
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status
from kernelgate.gate.report import (
    INTERPRETER_NOTE,
    QUANTISATION_TITLE,
    describe_run,
    explain,
    summarise,
    tabulate,
    tabulate_quantisation,
)
from kernelgate.gate.text import markdown_text
from kernelgate.gate.verdicts import judge
from kernelgate.project import project_root
from kernelgate.records.history import read_history
from kernelgate.records.schema import COPY, Run
from kernelgate.records.store import Store, local_stores, store_for_reading
from kernelgate.settings import read_settings

_ERROR_FIGURES = {
    "rel_l2": "Relative L2 error",
    "max_abs": "Max absolute error",
    "p99_abs": "p99 absolute error",
    "mean_abs": "Mean absolute error",
    "std_abs": "Standard deviation of absolute error",
    "max_rel": "Max relative error",
    "mean_rel": "Mean relative error",
    "cosine": "Cosine similarity",
}


def show_page(chosen_store: Path | None) -> None:
    st.set_page_config(page_title="kernelgate", layout="wide")
    st.title("kernelgate")
    store = store_for_reading(chosen_store)
    # This project's everyday runs do not belong in another project's history.
    history = read_history(store, *(() if chosen_store else local_stores()))
    for problem in history.problems:
        st.warning(f"Left out: {markdown_text(problem)}")
    if not history.runs:
        st.info(f"No runs in {markdown_text(str(store.root))}. Run `kernelgate bench --record`.")
        return

    devices = sorted({run.device for run in history.runs}, key=lambda d: (not d.is_gpu, d.label))
    card = st.sidebar.selectbox("Card", [device.label for device in devices])
    runs = [run for run in history.runs if run.device.label == card]
    run = _choose_run(runs, history.local_ids)
    _show_verdict(run, store, project_root(chosen_store))
    _show_speed(runs, history.local_ids)
    _show_precision(runs, history.local_ids)
    _show_quantisation(run)


def _choose_run(runs: list[Run], local_ids: frozenset[str]) -> Run:
    newest_first = {run.id: run for run in reversed(runs)}
    origins = {run.id: origin_of(run, local_ids) for run in newest_first.values()}

    def label(run_id: str) -> str:
        run = newest_first[run_id]
        commit = run.commit.id[:7] if run.commit else "no commit"
        return f"{commit} · {origins[run_id]} · {run.measured_at:%Y-%m-%d %H:%M:%S}"

    committed = [place for place, origin in enumerate(origins.values()) if origin == "committed"]
    chosen = st.sidebar.selectbox(
        "Run",
        list(origins),
        min(committed, default=0),
        label,
        help="Judged against the current baseline",
    )
    st.text(f"{describe_run(newest_first[chosen])} · {origins[chosen]} run")
    return newest_first[chosen]


def _show_verdict(run: Run, store: Store, project: Path) -> None:
    try:
        judgement = judge(run, store.read_baseline(run.device), read_settings(project))
    except CannotJudge as error:
        st.error(f"Could not judge: {markdown_text(str(error))}")
        return
    banner = {Status.PASSED: st.success, Status.FAILED: st.error, Status.UNJUDGED: st.warning}
    banner[judgement.status](f"**{summarise(judgement)}**")
    header, rows = tabulate(judgement)
    table = pd.DataFrame(rows, columns=header)
    if any(case.reason for case in judgement.cases):
        table["Reason"] = [explain(case) for case in judgement.cases]
    st.dataframe(table, hide_index=True, height="content")


def _show_speed(runs: list[Run], local_ids: frozenset[str]) -> None:
    st.header("Speedup over commits")
    frame = speed_frame(runs, local_ids)
    if frame.empty:
        st.info(INTERPRETER_NOTE if runs[0].device.is_interpreter else "No case has a timed peer.")
        return
    left, right = st.columns([1, 4])
    peers = sorted(frame["peer"].unique(), key=lambda peer: (peer != "compile", peer))
    peer = left.selectbox("Against", peers)
    longest_first = list(frame.groupby("case")["time_us"].last().sort_values().index[::-1])
    cases = right.multiselect("Cases", sorted(longest_first), longest_first[: len(PALETTE)])
    shown = frame[(frame["peer"] == peer) & frame["case"].isin(cases)]
    title = "Share of copy speed (×)" if peer == COPY else f"Speedup against {peer} (×)"
    st.altair_chart(speed_chart(shown, title))


def _show_precision(runs: list[Run], local_ids: frozenset[str]) -> None:
    st.header("Precision over commits")
    checked = dict.fromkeys(case.id for run in runs[::-1] for case in run.cases if case.outputs)
    if not checked:
        st.info("No output was checked.")
        return
    left, right = st.columns(2)
    case_id = left.selectbox("Case", list(checked))
    figure = right.selectbox("Against float64", list(_ERROR_FIGURES), 0, _ERROR_FIGURES.__getitem__)
    outputs = list(precision_frame(runs, local_ids, case_id).groupby("output", sort=False))
    for column, (output, frame) in zip(st.columns(len(outputs)), outputs, strict=True):
        column.markdown(markdown_text(str(output)))
        column.altair_chart(precision_chart(frame, figure, _ERROR_FIGURES[figure]))


def _show_quantisation(run: Run) -> None:
    header, rows = tabulate_quantisation(run)
    if rows:
        st.header("Quantisation error")
        st.caption(f"{QUANTISATION_TITLE}. From the chosen run.")
        st.dataframe(pd.DataFrame(rows, columns=header), hide_index=True, height="content")
