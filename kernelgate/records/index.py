"""The outlines of a history's runs, kept between starts. Deleting the file costs only time."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kernelgate.errors import CannotJudge
from kernelgate.records import files, schema, stored_run
from kernelgate.records.store import Store, local_folder, prepare_local_folder
from kernelgate.records.stored_run import Outline


class _Content(msgspec.Struct):
    release: str
    case_lists: list[bytes]  # each once
    outlines: dict[str, tuple[int, Outline]]  # by file, with the number of its list of cases


class IndexFile:
    """One for each combination of stores, in the project's local folder."""

    def __init__(self, project: Path, stores: Sequence[Store]) -> None:
        roots = [bytes(store.root) for store in stores]
        self._project, self._path = project, local_folder(project) / f"index-{_digest(roots)}"
        # Another release may read other fields, or refuse other files.
        sources = (__file__, files.__file__, schema.__file__, stored_run.__file__)
        self._release = _digest([Path(source).read_bytes() for source in sources])

    def read(self) -> dict[str, Outline]:
        """Read the outlines, or none if the file is absent, damaged or another release's."""
        with suppress(OSError, zlib.error, msgspec.DecodeError):
            packed = zlib.decompress(self._path.read_bytes())
            content = msgspec.msgpack.decode(packed, type=_Content)
            if content.release == self._release:
                return {
                    file: replace(outline, case_ids=content.case_lists[number])
                    for file, (number, outline) in content.outlines.items()
                }
        return {}

    def write(self, outlines: Mapping[str, Outline]) -> None:
        """A project that cannot be written to still opens, only more slowly."""
        numbers: dict[bytes, int] = {}
        shortened = {
            file: (numbers.setdefault(one.case_ids, len(numbers)), replace(one, case_ids=b""))
            for file, one in outlines.items()
        }
        with suppress(CannotJudge, UnicodeEncodeError):
            packed = msgspec.msgpack.encode(_Content(self._release, list(numbers), shortened))
            prepare_local_folder(self._project)
            files.write_atomically(self._path, zlib.compress(packed, 1))


def _digest(parts: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
