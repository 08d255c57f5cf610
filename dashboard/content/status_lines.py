"""The first screen: one line for each card and toolchain, with its verdict and its age."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from markupsafe import Markup

from kernelgate.dashboard.content.html import render
from kernelgate.dashboard.content.links import Links
from kernelgate.gate.judgement import Status
from kernelgate.history.card_history import CardHistory
from kernelgate.history.standing import Standing, standings_of
from kernelgate.records.toolchains import Toolchain
from kernelgate.report.wording import conclusion_of

STALE_AFTER = timedelta(hours=36)  # a night was missed


@dataclass(frozen=True)
class StatusLine:
    rank: tuple[object, ...]
    status: Status | None  # None is no verdict
    verdict: str
    name: str
    details: str
    link: str = ""
    badge: str = ""
    commit: str = ""
    measured_at: datetime | None = None
    oldest: datetime | None = None  # the measurement of any of its cases
    can_go_stale: bool = False
    comparison: tuple[str, str] | None = None  # the other toolchain, and the link


def lines_of_card(card: CardHistory, links: Links) -> Iterator[StatusLine]:
    for standing in standings_of(card):
        toolchain, usual, comparison = standing.toolchain, usual_toolchain(card), None
        if toolchain != usual:
            comparison = usual.label, links.comparison(card.device, toolchain, usual)
        yield line_of(standing, links.cases(card.device, toolchain), comparison)


def usual_toolchain(card: CardHistory) -> Toolchain:
    """Give the gated one with the most runs, which the others are compared with."""
    return max(sorted(one.toolchain for one in standings_of(card)), key=card.runs_with.__getitem__)


def line_of(standing: Standing, link: str, comparison: tuple[str, str] | None = None) -> StatusLine:
    """Only a committed run gives a card's verdict."""
    run, judgement = standing.latest, standing.judgement
    device, (verdict, _, details) = run.head.device, conclusion_of(judgement).partition(": ")
    kind = "precision only" if device.is_interpreter else "imported times" if device.is_host else ""
    has_verdict = run.is_committed and not judgement.lacks_only_a_baseline
    return StatusLine(
        rank=(not run.is_committed, standing.rank, device.label, standing.toolchain),
        status=judgement.status if has_verdict else None,
        verdict=verdict,
        name=name_of(standing),
        details=details,
        link=link,
        badge=kind if run.is_committed else run.origin.value,
        commit=f"{run.commit_label} {run.subject[:200]}",
        measured_at=run.head.measured_at,
        oldest=min(one.head.measured_at for one in (run, *standing.sources.values())),
        can_go_stale=run.is_committed and not device.is_interpreter,
        comparison=comparison,
    )


def unread_line(folder: str) -> StatusLine:
    details = "none of its committed runs can be read"
    return StatusLine((), Status.UNJUDGED, "Could not judge", folder, details)


def name_of(standing: Standing) -> str:
    toolchain, card = standing.toolchain, standing.latest.head.device.label
    return f"{card} · {toolchain.label}" if toolchain.release else card


def status_html(lines: Iterable[StatusLine], now: datetime | None) -> Markup:
    """Without `now`, the page's script tells the ages."""
    ordered = sorted(lines, key=lambda line: line.rank)
    return render("status.html", lines=ordered, now=now, stale_after=STALE_AFTER)
