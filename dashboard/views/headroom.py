"""What is left to gain: bandwidth against a copy's, and each kernel's use of the chip."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import streamlit as st

from kernelgate.dashboard.charts.bandwidth import bandwidth_chart
from kernelgate.dashboard.charts.roofline import roofline_chart
from kernelgate.dashboard.content.columns import CASE, number, text, time
from kernelgate.dashboard.data.headroom import headroom_of
from kernelgate.dashboard.parts import about_card, show_chart, warn_if_uncommitted
from kernelgate.dashboard.tables import show_table
from kernelgate.dashboard.view import View, Visit
from kernelgate.errors import CannotJudge
from kernelgate.history.standing import Standing
from kernelgate.records.schema import BuildBaseline, CaseResult
from kernelgate.report.markdown import markdown_text

_RESOURCES = {
    "registers": "Registers per thread",
    "spill_bytes": "Spilled bytes per thread",
    "shared_bytes": "Shared bytes per program",
}
_AS_LAUNCHED = {"registers": "Registers", "spill_bytes": "Spill B", "shared_bytes": "Shared B"}


def show(visit: Visit) -> None:
    view = visit.open("Headroom")
    with st.columns([2, 3])[0]:
        standing = view.choose_standing()
    warn_if_uncommitted(standing.latest)
    results = [case.result for case in standing.cases if case.result]
    _show_bandwidth(view, results, standing)
    st.subheader("Registers, spills and shared memory", anchor=False)
    _show_builds(view, standing.latest.head.versions.get("triton"))


def _show_bandwidth(view: View, results: Sequence[CaseResult], standing: Standing) -> None:
    cases = headroom_of(results, view.card.device)
    charted = {case.case_id for case in cases}
    others = Counter(case.verdict for case in standing.cases if case.id not in charted)
    if others and view.card.device.is_gpu:
        tally = ", ".join(f"{count} {verdict}" for verdict, count in others.items())
        st.warning(f"Cases that are left out, as they have no valid time or bytes: {tally}.")
    if not cases:
        st.info("Bandwidth needs times taken on a GPU, and there are none here.")
        return
    show_chart(bandwidth_chart(cases))
    if any(case.flops for case in cases):
        show_chart(roofline_chart(cases))
        st.caption(
            "The cases that declare their FLOPs. The flat roof is the best that any of them, "
            "their peers or the run's bf16 matmul reached. The card's own limit may be higher."
        )
    launches = {result.id: result.launches for result in results}
    rows = [
        {
            "Case": case.case_id,
            "MB": case.megabytes,
            "µs": case.time_us,
            "Copy µs": case.copy_us,
            "% of copy": 100 * case.copy_us / case.time_us,
            "GB/s": case.gb_per_s,
            "Copy GB/s": case.copy_gb_per_s,
            "TFLOP/s": case.tflop_per_s or None,
            "L2": "warm" if case.is_warm else "",
            **{
                title: max((getattr(one, field) for one in launches[case.case_id]), default=None)
                for field, title in _AS_LAUNCHED.items()
            },
            "Commit": standing.sources[case.case_id].commit_label,
            "Run": standing.sources[case.case_id].origin.value,
        }
        for case in cases
    ]
    columns = {
        "Case": CASE,
        "MB": number("%.3f", "Each input and output once"),
        **dict.fromkeys(["µs", "Copy µs"], time()),
        **dict.fromkeys(["% of copy", "GB/s", "Copy GB/s"], number("%.0f")),
        "TFLOP/s": number("%.1f"),
        "L2": text(help="A warm case is too small to be pushed out of the cache"),
        **dict.fromkeys(
            _AS_LAUNCHED.values(), number("%d", "The most of its launches in this run")
        ),
        **dict.fromkeys(["Commit", "Run"], text()),
    }
    show_table("headroom", rows, columns, about_card(view.card), view.link_to)


def _show_builds(view: View, triton_of_run: str | None) -> None:
    store = view.visit.snapshot.store
    versions = store.built_triton_versions()
    if not versions:
        st.info(
            "No build baseline yet. Run `kernelgate build`, then "
            "`kernelgate accept .kernelgate/build.json --reason TEXT`."
        )
        return
    left, right, _ = st.columns([1, 2, 2])
    with left:
        default = triton_of_run if triton_of_run in versions else versions[-1]
        triton = view.filters.one("triton", "Triton", versions, default)
    with right:
        resource = view.filters.one("resource", "For each kernel", _RESOURCES)
    try:
        build = store.build_baseline_for(triton)
    except CannotJudge as error:
        st.warning(f"Left out: {markdown_text(str(error))}")
        return
    if build:
        commit = build.acceptances[-1].commit if build.acceptances else None
        st.caption(f"From the build baseline{f', accepted at {commit.label}' if commit else ''}.")
        _show_architectures(build)
        _show_kernels(view, build, resource)


def _show_architectures(build: BuildBaseline) -> None:
    by_arch = defaultdict(list)
    for kernel in build.kernels:
        by_arch[kernel.arch].append(kernel)
    rows = [
        {
            "Architecture": arch,
            "Kernels": len(built),
            "That spill": sum(kernel.spill_bytes > 0 for kernel in built),
        }
        | {
            f"Most {label.lower()}": max(getattr(kernel, field) for kernel in built)
            for field, label in _RESOURCES.items()
        }
        for arch, built in sorted(by_arch.items(), key=lambda item: _by_age(item[0]))
    ]
    counts = ["Kernels", "That spill", *(f"Most {label.lower()}" for label in _RESOURCES.values())]
    columns = {"Architecture": text()} | dict.fromkeys(counts, number("%d"))
    show_table("architectures", rows, columns, {"Triton": build.triton})


def _show_kernels(view: View, build: BuildBaseline, resource: str) -> None:
    """A case may launch one kernel twice, compiled differently. Each launch has its row."""
    launched: Counter[tuple[str, str, str]] = Counter()
    figures: dict[tuple[str, str, int], dict[str, int]] = defaultdict(dict)
    for kernel in build.kernels:
        launched[key := (kernel.case, kernel.kernel, kernel.arch)] += 1
        figures[kernel.case, kernel.kernel, launched[key]][kernel.arch] = getattr(kernel, resource)
    largest_first = sorted(figures.items(), key=lambda item: -max(item[1].values()))
    rows = [{"Case": case, "Kernel": name, **by_arch} for (case, name, _), by_arch in largest_first]
    archs = sorted({kernel.arch for kernel in build.kernels}, key=_by_age)
    columns = {"Case": CASE, "Kernel": text()}
    columns |= dict.fromkeys(archs, number("%d", _RESOURCES[resource]))
    show_table(f"kernels-{resource}", rows, columns, {"Triton": build.triton}, view.link_to)


def _by_age(arch: str) -> tuple[bool, int, str]:
    return not arch.startswith("sm_"), len(arch), arch


if __name__ == "__main__":
    show(Visit.current())
