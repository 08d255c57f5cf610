"""The files that the site's page fetches: HTML with its charts, as deflated JSON."""

import hashlib
import re
import zlib
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path

import msgspec

from kernelgate.dashboard.charts.styles import Spec
from kernelgate.errors import CannotJudge

_FOLDER = "files"
_OUR_FILE = re.compile(r"[0-9a-f]{16}\.(js|bin)")
_POSITIONS = "value", "low", "high"  # a tooltip has the same figures as text
_DEFLATING = 4  # the default level takes twice as long, for files that are a tenth smaller


class SiteFiles:
    """Names each file by its content, so that no cache serves an earlier night's for today's."""

    def __init__(self, site: Path) -> None:
        self._site = site
        self.sizes: dict[str, int] = {}

    def add(self, content: bytes, suffix: str) -> str:
        name = f"{_FOLDER}/{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"
        path = self._site / name
        try:
            # One that is there may be in use, unless a kill cut it short.
            if not (path.exists() and path.stat().st_size == len(content)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        except OSError as error:
            raise CannotJudge(f"cannot write {path}: {error.strerror}") from error
        self.sizes[name] = len(content)
        return name

    def add_json(self, value: object) -> str:
        """Deflate it here, since not every file server compresses."""
        return self.add(zlib.compress(msgspec.json.encode(value, enc_hook=str), _DEFLATING), "bin")

    def add_page(self, html: str, charts: Sequence[Spec] = ()) -> str:
        return self.add_json({"html": str(html), "charts": list(map(_by_columns, charts))})

    def remove_earlier(self) -> None:
        for path in (self._site / _FOLDER).iterdir():
            if _OUR_FILE.fullmatch(path.name) and f"{_FOLDER}/{path.name}" not in self.sizes:
                path.unlink()


def _by_columns(chart: Spec) -> Spec:
    """Rows take several times the space that columns do, even deflated. site.js undoes this."""
    layers = []
    for layer in chart["layer"]:
        rows = layer["data"]["values"]
        columns = {name: list(map(itemgetter(name), rows)) for name in rows[0]}
        for name in columns.keys() & _POSITIONS:
            columns[name] = list(map(float, map("{:.6g}".format, columns[name])))
        layers.append(layer | {"data": columns})
    return chart | {"layer": layers}
