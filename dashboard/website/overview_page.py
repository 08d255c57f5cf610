"""The site's page: each card's verdict, and a table whose names open the cases."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelgate.dashboard.content import case_table, verdicts
from kernelgate.dashboard.content.columns import TABLE_STYLE, as_html, safe
from kernelgate.dashboard.data.archive import Snapshot
from kernelgate.dashboard.website.markup import banner, moment, paragraphs
from kernelgate.gate.judgement import Status, Verdict
from kernelgate.history.card_history import CardHistory
from kernelgate.history.moves import largest_moves
from kernelgate.history.standing import standing_of
from kernelgate.report.links import site_link
from kernelgate.report.wording import INTERPRETER_NOTE, conclusion_of

GENERATOR = '<meta name="generator" content="kernelgate export">'

# Browsers then refuse other hosts, and any script that is not one of the site's files.
_POLICY = "default-src 'self'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"
_LEFT_OUT = "Run", "Why"  # only committed runs are here, and a case's page says why

CaseFiles = Mapping[tuple[CardHistory, str], str]


def overview_page(
    snapshot: Snapshot, cards: Sequence[CardHistory], files: CaseFiles, script: str, vega: str
) -> str:
    style = Path(__file__).with_name("site.css").read_text(encoding="utf-8") + TABLE_STYLE
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
{GENERATOR}
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>kernelgate</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<script defer src="{script}" data-vega="{vega}"></script>
<header><a href="#">kernelgate</a></header>
<main id="case" hidden></main>
<main id="overview">
<h1>Overview</h1>
{_damage(snapshot)}
{"".join(map(_verdict, cards))}
<input type="search" placeholder="Search names and verdicts" aria-label="Search the cases">
{"".join(_cases(card, files) for card in cards)}
</main>
<footer>Committed runs, judged against the baselines of the time of export. Charts are drawn by
Vega and Vega-Lite, under their BSD licence.</footer>
</html>
"""


def _damage(snapshot: Snapshot) -> str:
    lines = [
        f"<b>Could not judge</b> {safe(folder)}. {verdicts.UNREAD_CARD}"
        for folder in snapshot.unread_cards
    ]
    if names := [path.name for path in snapshot.damaged]:
        others = f" and {len(names) - 1} more" * (len(names) > 1)
        lines.append(f"Left out, as it cannot be read: {safe(names[-1])}{others}")
    return "".join(banner(Status.UNJUDGED, line) for line in lines)


def _verdict(card: CardHistory) -> str:
    standing, label = standing_of(card), card.device.label
    run, oldest = standing.latest, verdicts.oldest_measurement(standing)
    parts = [
        f"<b>{safe(conclusion_of(standing.judgement))}</b> on {_link(label, card)}",
        f"measured {moment(run.head.measured_at)}"
        + f", some cases {moment(oldest)}" * (oldest < run.head.measured_at),
    ]
    badges = [f'<span class="badge">{badge}</span>' for badge in verdicts.badges_of(card)]
    if not card.device.is_interpreter:
        limit = (oldest + verdicts.STALE_AFTER).isoformat()
        badges.append(f'<span class="badge stale" data-after="{limit}" hidden>stale</span>')
    commit = safe(f"{run.commit_label} {run.subject}"[:200])
    headline = f"{' · '.join(parts)} {' '.join(badges)}<br>at {commit}"
    findings = [
        f'<div class="finding">{_case_line(card, worst, verdict)}{paragraphs(lines)}'
        + "".join(_case_line(card, case_id, verdict) for case_id in others)
        + "</div>"
        for verdict, (worst, *others), lines in verdicts.findings_of(standing)
    ]
    notes = paragraphs([verdicts.describe_night(standing), *verdicts.notes_of(standing)])
    return banner(standing.judgement.status, headline) + notes + "".join(findings)


def _cases(card: CardHistory, files: CaseFiles) -> str:
    standing = standing_of(card)
    rows, columns = case_table.case_table(card, standing)
    table = as_html(
        case_table.by_operation(rows),
        {title: column for title, column in columns.items() if title not in _LEFT_OUT},
        lambda case_id: _link(case_id, card, case_id, files[card, case_id]),
    )
    moves = "".join(
        _case_line(card, move.case_id, move.verdict, verdicts.describe_move(move))
        for move in largest_moves(card, standing)
    )
    notes = [INTERPRETER_NOTE * card.device.is_interpreter, case_table.note_on_borrowed_peers(rows)]
    return f"""<section data-card="{safe(site_link(card.device))}">
<h2>Cases on {safe(card.device.label)}</h2>
<div class="moves"><h3>{verdicts.MOVES_TITLE}</h3>{moves or paragraphs([verdicts.NO_MOVES])}</div>
<div class="scrolling">{table}</div>{paragraphs(notes)}
</section>"""


def _case_line(card: CardHistory, case_id: str, verdict: Verdict, details: str = "") -> str:
    return f"<p><b>{verdict.capitalize()}:</b> {_link(case_id, card, case_id)} {safe(details)}</p>"


def _link(text: str, card: CardHistory, case_id: str | None = None, file: str = "") -> str:
    data = f' data-file="{file}"' * bool(file)
    return f'<a href="{safe(site_link(card.device, case_id))}"{data}>{safe(text)}</a>'
