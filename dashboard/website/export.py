"""Writing the site: one page, and the files that it fetches when a case is opened."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import vl_convert

from kernelgate.dashboard.data.archive import Snapshot
from kernelgate.dashboard.website.case_page import packed_case
from kernelgate.dashboard.website.overview_page import GENERATOR, overview_page
from kernelgate.errors import CannotJudge
from kernelgate.history.standing import standing_of, worst_first
from kernelgate.records.files import naming_damage, write_atomically

_PAGE, _FILES = "index.html", "files"
_VEGA_LITE = "6.1"  # in 6.4, the tooltip of the nearest point is empty
_OUR_FILE = re.compile(r"[0-9a-f]{16}\.(js|bin)")
# The true reason names a path, which is not for the public.
_OBSTACLE = "the baseline or the settings could not be read"


def write_site(snapshot: Snapshot, folder: Path) -> int:
    """Its size in bytes. The page is replaced last, so a kill leaves the earlier site whole."""
    _refuse_other_page(folder / _PAGE)
    cards = worst_first(
        [replace(x, obstacle=x.obstacle and _OBSTACLE) for x in snapshot.cards if x.committed]
    )
    sizes: dict[str, int] = {}

    def add(content: bytes, suffix: str) -> str:
        # Named by content, so that no cache can serve an earlier night's under today's page.
        name = f"{_FILES}/{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"
        write_atomically(folder / name, content)
        sizes[name] = len(content)
        return name

    script = add(Path(__file__).with_name("site.js").read_bytes(), "js")
    bundle = vl_convert.javascript_bundle(vl_version=_VEGA_LITE)  # type: ignore[call-arg]
    vega = add(bundle.encode(), "js")
    case_files = {
        (card, case.id): add(packed_case(card, case), "bin")
        for card in cards
        for case in standing_of(card).cases
    }
    page = overview_page(snapshot, cards, case_files, script, vega).encode()
    write_atomically(folder / _PAGE, page)
    for path in (folder / _FILES).iterdir():
        if _OUR_FILE.fullmatch(path.name) and f"{_FILES}/{path.name}" not in sizes:
            path.unlink()
    return len(page) + sum(sizes.values())


def _refuse_other_page(page: Path) -> None:
    with naming_damage(page):
        if page.exists() and GENERATOR.encode() not in page.read_bytes():
            raise CannotJudge(f"{page} is no export, and would be lost. Choose another folder.")
