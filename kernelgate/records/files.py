"""Reading and writing single files."""

import gzip
import os
import secrets
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kernelgate.errors import CannotJudge, refuse_conflict_markers
from kernelgate.records.migrations import migrated
from kernelgate.records.schema import (
    FORMAT_VERSION,
    SPLIT_FORMAT_VERSION,
    Baseline,
    Build,
    BuildBaseline,
    Run,
)
from kernelgate.signals import undisturbed

MAX_FILE_BYTES = 64 * 2**20  # some 20,000 cases

AnyDocument = Run | Baseline | Build | BuildBaseline


class _Header(msgspec.Struct):
    kind: str
    format: int


def read_document(path: Path) -> AnyDocument:
    return parse_document(read_text(path, MAX_FILE_BYTES), path)


def read_run(path: Path) -> Run:
    return parse_run(read_text(path, MAX_FILE_BYTES), path)


def read_text(path: Path, most_bytes: int) -> str:
    return as_text(read_bytes(path, most_bytes), path)


def read_bytes(path: Path, most_bytes: int) -> bytes:
    with naming_damage(path), (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        content: bytes = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise CannotJudge(f"{path} is larger than the limit of {most_bytes >> 20} MiB")
    return content


def as_text(content: bytes, path: Path) -> str:
    with naming_damage(path):
        return content.decode("utf-8-sig")


def parse_run(text: str, path: Path) -> Run:
    document = parse_document(text, path)
    if not isinstance(document, Run):
        raise CannotJudge(f"{path} is a {document.kind_name}, where a run was expected")
    return document


def parse_document(text: str, path: Path) -> AnyDocument:
    with naming_damage(path, text):
        header = msgspec.json.decode(text, type=_Header)
        newest = SPLIT_FORMAT_VERSION if header.kind.endswith("baseline") else FORMAT_VERSION
        if not FORMAT_VERSION <= header.format <= newest:
            raise CannotJudge(
                f"{path} has format {header.format}, and this release reads up to format {newest}. "
                "Upgrade kernelgate."
            )
        document: AnyDocument = msgspec.json.decode(text, type=AnyDocument)
    if isinstance(document, Run | Baseline):
        return replace(document, cases=list(map(migrated, document.cases)))
    return document


def stored_form(document: AnyDocument, path: Path) -> str:
    """Its text, which is known to read back."""
    try:
        # As it reads back, which is with its texts made publishable.
        text = to_json(msgspec.json.decode(msgspec.json.encode(document), type=AnyDocument))
        if len(text.encode()) > MAX_FILE_BYTES:
            raise CannotJudge(f"it would be larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    except (CannotJudge, msgspec.MsgspecError, TypeError, ValueError) as error:
        raise CannotJudge(
            f"{path} was not written, as it could not be read back: {error}"
        ) from error
    return text


@contextmanager
def naming_damage(path: Path, text: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotJudge(f"cannot read {path}: {error.strerror or error}") from error
    except (msgspec.DecodeError, ValueError, EOFError, RecursionError, zlib.error) as error:
        refuse_conflict_markers(path, text)
        raise CannotJudge(f"{path} is damaged, or is no run or baseline: {error}") from error


def to_json(value: object) -> str:
    """One field a line, so that a diff of a baseline can be reviewed."""
    return msgspec.json.format(msgspec.json.encode(value), indent=1).decode() + "\n"


def write_report(path: Path, text: str) -> None:
    """Write in place, so that the path may be a pipe or `/dev/stdout`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(BrokenPipeError):  # its reader has seen enough
            path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise CannotJudge(f"cannot write {path}: {error.strerror}") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    """Leave either the old file or the whole new one, whatever happens."""
    draft = path.parent / f".{secrets.token_hex(8)}.tmp"
    _replace({path: (draft, content)})


def write_together(contents: Mapping[Path, str]) -> None:
    """Write all or none, unless a kill comes during the renaming. Hold a lock for this."""
    _replace({path: (draft_of(path), text) for path, text in contents.items()})


def draft_of(path: Path) -> Path:
    """`write_together`'s. One that is still there belongs to a write that did not finish."""
    return path.with_name(f".{path.name}.tmp")


def _replace(files: Mapping[Path, tuple[Path, str | bytes]]) -> None:
    try:
        for path, (draft, content) in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        with undisturbed():
            for path, (draft, _) in files.items():
                draft.replace(path)
    except BaseException as error:
        for draft, _ in files.values():
            with suppress(OSError):
                draft.unlink()
        if isinstance(error, OSError):
            raise CannotJudge(f"cannot write {path}: {error.strerror}") from error
        raise
