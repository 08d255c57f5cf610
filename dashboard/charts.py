"""Charts over commits. Frames come in commit order, and the axes keep it."""

from typing import Any

import altair as alt
import pandas as pd

# Okabe and Ito's colours, which colour-blind readers can tell apart; grey stands in for black.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#8C8C8C", "#C9BC1F"]
_SHAPES = {"committed": "circle", "local": "diamond", "dirty tree": "cross"}


def speed_chart(frame: pd.DataFrame, title: str) -> Any:
    base = _over_commits(frame).encode(
        y=alt.Y("speedup:Q", title=title, scale=alt.Scale(zero=False)),
        color=alt.Color(
            "case:N",
            title="Case",
            scale=alt.Scale(range=PALETTE),
            legend=alt.Legend(labelLimit=400),
        ),
    )
    details = [
        alt.Tooltip("case:N"),
        alt.Tooltip("speedup:Q", format=".3f"),
        alt.Tooltip("time_us:Q", title="time (µs)", format=".2f"),
        alt.Tooltip("method:N", title="timing method"),
    ]
    # One line for each method, or a step caused by the timer would read as the kernel's.
    line = _line(base).encode(y=alt.Y("median(speedup):Q", title=title), detail="method:N")
    return (line + _points(base, details)).properties(height=440)


def precision_chart(frame: pd.DataFrame, figure: str, title: str) -> Any:
    """One output's error, with eager PyTorch's beside it where that is recorded."""
    sources = {figure: "kernel"} | ({"eager_rel_l2": "eager PyTorch"} if figure == "rel_l2" else {})
    long = pd.concat(
        frame[["commit", "subject", "origin", "digest"]].assign(error=frame[column], source=source)
        for column, source in sources.items()
    )
    names = list(sources.values())
    axis = alt.Axis(format=".9~f" if figure == "cosine" else ".2~e")
    base = _over_commits(long).encode(
        y=alt.Y("error:Q", title=title, axis=axis, scale=alt.Scale(zero=figure != "cosine")),
        color=alt.Color(
            "source:N",
            title=None,
            scale=alt.Scale(domain=names, range=PALETTE),
            legend=alt.Legend(orient="bottom", symbolType="stroke", symbolStrokeWidth=3),
        ),
    )
    line = _line(base).encode(
        y=alt.Y("median(error):Q", title=title, axis=axis),
        # Dashed, because a kernel that is exactly as precise would hide under it.
        strokeDash=alt.StrokeDash("source:N", scale=alt.Scale(domain=names), legend=None),
    )
    details = [alt.Tooltip("error:Q", format=".9~g"), alt.Tooltip("digest:N", title="bits")]
    points = _points(base.transform_filter(alt.datum.source == "kernel"), details, legend=False)
    return (line + points).properties(height=300)


def _over_commits(frame: pd.DataFrame) -> Any:
    order = list(frame["commit"].unique())
    axis = alt.Axis(labelAngle=-40, labelOverlap=True)
    return alt.Chart(frame).encode(
        x=alt.X("commit:O", title="Commit", axis=axis, scale=alt.Scale(domain=order))
    )


def _line(base: Any) -> Any:
    """Through the median of each commit's committed runs."""
    return base.transform_filter(alt.datum.origin == "committed").mark_line()


def _points(base: Any, details: list[alt.Tooltip], legend: bool = True) -> Any:
    return base.mark_point(filled=True, size=70, opacity=1).encode(
        shape=alt.Shape(
            "origin:N",
            title="Run",
            scale=alt.Scale(domain=list(_SHAPES), range=list(_SHAPES.values())),
            legend=alt.Legend(symbolFillColor="gray") if legend else None,
        ),
        tooltip=["commit:N", "subject:N", "origin:N", *details],
    )
