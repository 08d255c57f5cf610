"""Reading and writing single files."""

import os
import secrets
from pathlib import Path

import msgspec

from kernelgate.errors import CannotJudge
from kernelgate.records.schema import FORMAT_VERSION, Baseline, Run

MAX_FILE_BYTES = 64 * 2**20  # some 20,000 cases


class _Header(msgspec.Struct):
    kind: str
    format: int


def read_document(path: Path) -> Run | Baseline:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise CannotJudge(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        text = content.decode("utf-8-sig")
        version = msgspec.json.decode(text, type=_Header).format
        if version != FORMAT_VERSION:
            raise CannotJudge(
                f"{path} has format {version}, and this release reads format {FORMAT_VERSION}. "
                "Upgrade kernelgate."
            )
        document: Run | Baseline = msgspec.json.decode(text, type=Run | Baseline)
    except OSError as error:
        raise CannotJudge(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CannotJudge(f"{path} is damaged, or is no run or baseline: {error}") from error
    return document


def read_run(path: Path) -> Run:
    document = read_document(path)
    if not isinstance(document, Run):
        raise CannotJudge(f"{path} is a baseline, where a run was expected")
    return document


def to_json(value: object) -> str:
    """One field a line, so that a diff of a baseline can be reviewed."""
    return msgspec.json.format(msgspec.json.encode(value), indent=1).decode() + "\n"


def write_report(path: Path, text: str) -> None:
    """In place, so that it may be a pipe or `/dev/stdout`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise CannotJudge(f"cannot write {path}: {error.strerror}") from error


def write_atomically(path: Path, text: str) -> None:
    """Leave either the old file or the whole new one, whatever happens."""
    draft = path.parent / f".{secrets.token_hex(8)}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("x", encoding="utf-8") as file:
            try:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise CannotJudge(f"cannot write {path}: {error.strerror}") from error
