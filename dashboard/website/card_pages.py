"""All that the site has of one card. Cards share nothing, so each can have a process."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from markupsafe import Markup

from kernelgate.dashboard.charts.changes import changes_chart
from kernelgate.dashboard.content import case_table, comparison_table, findings
from kernelgate.dashboard.content.change_list import ChangeList
from kernelgate.dashboard.content.columns import Row, as_html
from kernelgate.dashboard.content.html import render
from kernelgate.dashboard.content.status_lines import (
    StatusLine,
    lines_of_card,
    name_of,
    usual_toolchain,
)
from kernelgate.dashboard.content.sweep_figures import sweep_figure
from kernelgate.dashboard.data.comparison import differences, keys_side_by_side, sides_of
from kernelgate.dashboard.data.series import Series
from kernelgate.dashboard.data.sweeps import axes_of, lines_along, sweeps_of
from kernelgate.dashboard.website.case_page import COMMITS, case_page
from kernelgate.dashboard.website.packing import SiteFiles
from kernelgate.dashboard.website.site_links import LINKS, comparison_name
from kernelgate.history.card_history import CardHistory
from kernelgate.history.entries import entries_of
from kernelgate.history.standing import Standing, standings_of
from kernelgate.records.history import CommitOrder, commit_order
from kernelgate.records.schema import CaseResult, Device
from kernelgate.records.toolchains import Toolchain
from kernelgate.report.links import site_link
from kernelgate.report.wording import INTERPRETER_NOTE

_LEFT_OUT = "Run", "Why"  # only committed runs are here, and a case's page says why
_MOST_SWEEP_LINES = 20


@dataclass(frozen=True)
class CardPages:
    label: str
    contents: str  # the file that names the files of its views
    lines: list[StatusLine]
    findings: list[findings.Finding]
    notes: list[str]
    entries: list[tuple[CommitOrder, Markup]]  # of the page of changes
    sizes: dict[str, int]


def write_card(card: CardHistory, project: Path, site: Path) -> CardPages:
    files, standings, usual = SiteFiles(site), standings_of(card), usual_toolchain(card)
    results = [case.result for case in standings[0].cases if case.result]
    sweeps = {} if card.device.is_interpreter else sweeps_of(results, card.device)
    sweep_of = {case.id: name for name, cases in sweeps.items() for case in cases}
    verdicts = [(one, {case.id: case for case in one.cases}) for one in standings]
    cases, changes = {}, []
    for case_id in sorted({*card.case_ids, *(case.id for one in standings for case in one.cases)}):
        series = Series.of(card, standings[0].toolchain, case_id, card.committed, COMMITS)
        own = [(standing, by_id[case_id]) for standing, by_id in verdicts if case_id in by_id]
        if own or series.samples:
            cases[case_id] = files.add_page(*case_page(series, own, sweep_of.get(case_id)))
            changes += [one for one in series.history.changes if series.shows(one)]
    contents = {
        "toolchain": {
            one.toolchain.label: files.add_page(_cases(card, one, list(sweeps)))
            for one in standings
        },
        "compare": {
            comparison_name(one.toolchain, usual): _add_comparison(
                files, card, one.toolchain, usual
            )
            for one in standings
            if one.toolchain != usual
        },
        "sweep": {x: _add_sweep(files, standings[0], x, own) for x, own in sweeps.items()},
        "case": cases,
    }
    listing = ChangeList(project, LINKS)
    return CardPages(
        card.device.label,
        files.add_json(contents),
        list(lines_of_card(card, LINKS)),
        [found for one in standings for found in findings.findings_of(card, one, LINKS)],
        [note for one in standings for note in findings.notes_of(one)],
        [(commit_order(one.run), listing.entry_html(one)) for one in entries_of(card, changes)],
        files.sizes,
    )


def _cases(card: CardHistory, standing: Standing, sweeps: list[str]) -> Markup:
    rows, columns = case_table.case_table(card, standing, with_trends=False)
    shown = {title: column for title, column in columns.items() if title not in _LEFT_OUT}
    interpreted = INTERPRETER_NOTE if card.device.is_interpreter else ""
    return render(
        "cases.html",
        name=name_of(standing),
        moves=findings.moves_html(card, LINKS),
        sweeps={name: LINKS.sweep(card.device, name) for name in sorted(sweeps)},
        table=as_html(case_table.by_group(rows), shown, partial(_link_to, card.device)),
        notes=[interpreted, case_table.note_on_borrowed_peers(rows)],
    )


def _add_comparison(
    files: SiteFiles, card: CardHistory, judged: Toolchain, other: Toolchain
) -> str:
    of_a, of_b = (sides_of(card, one, strictly=True) for one in (other, judged))
    a_key, b_key = keys_side_by_side(of_a, of_b)
    a, b = of_a[a_key], of_b[b_key]
    found = differences(a, b)
    rows, columns = comparison_table.comparison_table(found, a, b)
    charts = [changes_chart(found)] if any(one.time_change for one in found) else []
    lines = [
        comparison_table.summary_of(found, a, b),
        f"A is {other.label} at {a.last.commit_label}.",
        f"B is {judged.label} at {b.last.commit_label}.",
        comparison_table.caveat_of(a, b),
        comparison_table.VERDICT_NOTE,
    ]
    table = as_html({"": rows}, columns, partial(_link_to, card.device))
    title = f"{comparison_name(judged, other)} on {card.device.label}"
    html = render("figures.html", title=title, lines=lines, figures=[("", bool(charts), table)])
    return files.add_page(html, charts)


def _add_sweep(files: SiteFiles, standing: Standing, name: str, cases: list[CaseResult]) -> str:
    lines, charts, figures = lines_along(axes_of(cases)[0], cases), [], []
    for label, line in list(lines.items())[:_MOST_SWEEP_LINES]:
        chart, rows, columns = sweep_figure(line)
        charts.append(chart)
        table = as_html({"": rows}, columns, partial(_link_to, standing.latest.head.device))
        figures.append((label, True, table))
    cut = f"These are {len(charts)} of its {len(lines)} lines." if len(lines) > len(charts) else ""
    title = f"The sweep {name} on {name_of(standing)}"
    return files.add_page(render("figures.html", title=title, lines=[cut], figures=figures), charts)


def _link_to(device: Device, row: Row) -> str:
    return site_link(device, row["Case"])
