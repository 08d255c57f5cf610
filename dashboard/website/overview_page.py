"""The site's page: each card's verdict, and a table whose names open the cases."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from kernelgate.dashboard.content import case_table, verdicts
from kernelgate.dashboard.content.columns import TABLE_STYLE, as_html
from kernelgate.dashboard.content.html import TEMPLATES, render
from kernelgate.dashboard.data.archive import Snapshot
from kernelgate.history.card_history import CardHistory
from kernelgate.history.moves import largest_moves
from kernelgate.history.standing import standing_of
from kernelgate.report.wording import INTERPRETER_NOTE, conclusion_of

GENERATOR = '<meta name="generator" content="kernelgate export">'

_LEFT_OUT = "Run", "Why"  # only committed runs are here, and a case's page says why

CaseFiles = Mapping[tuple[CardHistory, str], str]


def overview_page(
    snapshot: Snapshot, cards: Sequence[CardHistory], files: CaseFiles, script: str, vega: str
) -> str:
    style = Path(__file__).with_name("site.css").read_text(encoding="utf-8") + TABLE_STYLE
    return render(
        "overview.html",
        generator=Markup(GENERATOR),
        style=Markup(style),
        script=script,
        vega=vega,
        snapshot=snapshot,
        cards=cards,
        cases_of=lambda card: _cases(card, files),
        verdicts=verdicts,
        standing_of=standing_of,
        conclusion_of=conclusion_of,
        largest_moves=largest_moves,
    )


def _cases(card: CardHistory, files: CaseFiles) -> tuple[Markup, list[str]]:
    """Give the card's table, and the notes under it."""
    parts: Any = TEMPLATES.get_template("parts.html").module
    rows, columns = case_table.case_table(card, standing_of(card))
    table = as_html(
        case_table.by_operation(rows),
        {title: column for title, column in columns.items() if title not in _LEFT_OUT},
        lambda case_id: parts.link(case_id, card.device, case_id, files[card, case_id]),
    )
    interpreted = INTERPRETER_NOTE if card.device.is_interpreter else ""
    return table, [interpreted, case_table.note_on_borrowed_peers(rows)]
