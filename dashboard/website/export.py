"""Writing the site: one small page, and the files that it fetches when a view is opened."""

import gc
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import vl_convert
from markupsafe import Markup

from kernelgate.dashboard.content.change_list import ENTRIES_ON_A_PAGE, NO_CHANGES
from kernelgate.dashboard.content.findings import findings_html
from kernelgate.dashboard.content.html import SHARED_STYLE, render
from kernelgate.dashboard.content.status_lines import status_html, unread_line
from kernelgate.dashboard.data.archive import Archive, Snapshot
from kernelgate.dashboard.website.card_pages import CardPages, write_card
from kernelgate.dashboard.website.packing import SiteFiles
from kernelgate.errors import CannotJudge
from kernelgate.records.files import naming_damage, write_atomically
from kernelgate.records.history import Map
from kernelgate.signals import fresh_processes

_PAGE = "index.html"
_GENERATOR = '<meta name="generator" content="kernelgate export">'
_VEGA_LITE = "6.1"  # in 6.4, the tooltip of the nearest point is empty
# The true reason names a path, which is not for the public.
_OBSTACLE = "the baseline or the settings could not be read"
_LEAST_BYTES_FOR_PROCESSES = 20e6  # of runs; starting a process takes about as long as that does
_MOST_PROCESSES = 16
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # pages make many objects and few cycles


def export_site(archive: Archive, folder: Path) -> tuple[Snapshot, int]:
    """Give what was exported, and its size in bytes. A kill leaves the earlier site whole."""
    _refuse_other_page(folder / _PAGE)
    with _sharing_work(archive.size() >= _LEAST_BYTES_FOR_PROCESSES) as each:
        snapshot = archive.snapshot(each)
        cards = [
            replace(card, runs=card.committed, obstacle=card.obstacle and _OBSTACLE)
            for card in snapshot.cards
            if card.committed
        ]
        if not (cards or snapshot.damaged):
            raise CannotJudge(
                f"no run from a clean tree in {snapshot.store.root}. "
                "Run `kernelgate bench --record`."
            )
        written = each(partial(write_card, project=snapshot.project, site=folder), cards)
        files = SiteFiles(folder)
        bundle = vl_convert.javascript_bundle(vl_version=_VEGA_LITE)  # type: ignore[call-arg]
        pages: list[CardPages] = sorted(written, key=lambda card: min(x.rank for x in card.lines))
    page = _first_page(snapshot, pages, files, files.add(bundle.encode(), "js")).encode()
    write_atomically(folder / _PAGE, page)
    for card in pages:
        files.sizes |= card.sizes
    files.remove_earlier()
    return snapshot, len(page) + sum(files.sizes.values())


@contextmanager
def _sharing_work(is_much: bool) -> Iterator[Map]:
    cores = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    if not is_much or cores == 1:
        yield map
        return
    with fresh_processes(cores, partial(gc.set_threshold, _OBJECTS_BETWEEN_COLLECTIONS)) as pool:
        yield pool.map


def _first_page(snapshot: Snapshot, cards: Sequence[CardPages], files: SiteFiles, vega: str) -> str:
    lines = [*map(unread_line, snapshot.unread_cards), *(x for card in cards for x in card.lines)]
    found = [finding for card in cards for finding in card.findings]
    contents = {
        "cards": [(card.label, card.contents) for card in cards],
        "changes": _add_changes(files, cards),
    }
    style = Path(__file__).with_name("site.css").read_text(encoding="utf-8") + SHARED_STYLE
    return render(
        "site.html",
        generator=Markup(_GENERATOR),
        style=Markup(style),
        script=files.add(Path(__file__).with_name("site.js").read_bytes(), "js"),
        vega=vega,
        contents=json.dumps(contents),
        damaged=[path.name for path in snapshot.damaged],
        statuses=status_html(lines, None),
        findings=findings_html(found, [note for card in cards for note in card.notes]),
    )


def _add_changes(files: SiteFiles, cards: Sequence[CardPages]) -> list[str]:
    entries = sorted((x for card in cards for x in card.entries), key=lambda x: x[0], reverse=True)
    starts = range(0, max(len(entries), 1), ENTRIES_ON_A_PAGE)
    pages = ([html for _, html in entries[start : start + ENTRIES_ON_A_PAGE]] for start in starts)
    return [
        files.add_page(
            render(
                "changes.html", entries=page, number=number, count=len(starts), otherwise=NO_CHANGES
            )
        )
        for number, page in enumerate(pages, start=1)
    ]


def _refuse_other_page(page: Path) -> None:
    with naming_damage(page):
        if page.exists() and _GENERATOR.encode() not in page.read_bytes():
            raise CannotJudge(f"{page} is no export, and would be lost. Choose another folder.")
