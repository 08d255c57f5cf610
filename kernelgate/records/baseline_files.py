"""A baseline on disk: a main file, and beside it a folder with a file for each accepted case.

`accept` writes only the files of the cases that it moves, so branches that accept different cases
merge without a conflict. A case's file takes the place of its entry in the main file, which has
entries only if it was written in format 1.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from kernelgate.errors import CannotJudge
from kernelgate.records.files import (
    MAX_FILE_BYTES,
    draft_of,
    read_document,
    read_text,
    stored_form,
    to_json,
    write_together,
)
from kernelgate.records.methods import method_of
from kernelgate.records.schema import (
    FORMAT_VERSION,
    SPLIT_FORMAT_VERSION,
    Acceptance,
    Baseline,
    BuildAcceptance,
    BuildBaseline,
    CaseResult,
    CompiledKernel,
)

CASE_FILE_SUFFIX = ".case.json"

Kind = TypeVar("Kind", Baseline, BuildBaseline)


def case_files_of(path: Path) -> list[Path]:
    return sorted(path.with_suffix("").glob(f"*{CASE_FILE_SUFFIX}"))


def read_baseline_at(path: Path, kind: type[Kind]) -> Kind | None:
    if path.exists():
        return with_case_files(_read_as(path, kind), path)
    if case_files_of(path) and not draft_of(path).exists():
        raise CannotJudge(
            f"{path} is missing, though the folder of its cases is there. Restore it, or delete "
            f"{path.with_suffix('')} to start anew."
        )
    return None


def with_case_files(main: Kind, path: Path) -> Kind:
    """The whole baseline, given what its main file holds."""
    parts = [_read_as(file, type(main)) for file in case_files_of(path)]
    if main.format == SPLIT_FORMAT_VERSION and not parts and main.only_case is None:
        raise CannotJudge(
            f"{path} needs the folder {path.with_suffix('').name} beside it, which holds its cases"
        )
    replaced = {part.only_case for part in parts}
    entries = [entry for entry in _entries(main) if _case_of(entry) not in replaced]
    for part in parts:
        entries += _entries(part)
        if isinstance(part, Baseline) and isinstance(main, Baseline) and part.method != main.method:
            entries[len(entries) - len(part.cases) :] = [
                replace(case, method=method_of(case, part)) for case in part.cases
            ]
    later: list[Any] = _joined([one for part in parts for one in part.acceptances])
    whole = _holding(main, sorted(entries, key=_case_of), [*main.acceptances, *later])
    return replace(whole, format=FORMAT_VERSION, only_case=None)


def write_baseline_at(path: Path, baseline: Kind) -> None:
    """Nothing is written unless all of it can be, and can be read back."""
    stored = read_baseline_at(path, type(baseline))
    for left_by_a_kill in () if stored else case_files_of(path):
        left_by_a_kill.unlink()
    main = _read_as(path, type(baseline)) if stored else _holding(baseline, [], [])
    new, old = _by_case(baseline, main), _by_case(stored, main) if stored else {}
    texts: dict[Path, str] = {}
    for case_id in new.keys() | old.keys():
        entries, acceptances = new.get(case_id, ([], []))
        if (entries, acceptances) != old.get(case_id):
            part = _holding(baseline, entries, acceptances)
            part = replace(part, format=SPLIT_FORMAT_VERSION, only_case=case_id)
            texts[_case_path(path, case_id)] = stored_form(part, _case_path(path, case_id))
    in_files = {*texts, *case_files_of(path)}
    texts[path] = _main_text(path, main, baseline, in_files)
    write_together(texts)


def _main_text(path: Path, main: Kind, baseline: Kind, case_files: set[Path]) -> str:
    """Every branch makes the same change here, so it cannot conflict."""
    if any(_case_path(path, _case_of(entry)) not in case_files for entry in _entries(main)):
        # Only the number changes, which keeps a release that ignores case files from reading it.
        content = msgspec.json.decode(read_text(path, MAX_FILE_BYTES))
        return to_json(content | {"format": SPLIT_FORMAT_VERSION})
    emptied = _holding(baseline, [], main.acceptances)
    return stored_form(replace(emptied, format=SPLIT_FORMAT_VERSION), path)


def _by_case(baseline: Kind, main: Kind) -> dict[str, tuple[list[Any], list[Any]]]:
    """Each case's entries, and its share of the acceptances that the main file does not hold."""
    found: dict[str, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    for entry in _entries(baseline):
        found[_case_of(entry)][0].append(entry)
    for acceptance in baseline.acceptances:
        if acceptance not in main.acceptances:
            lists = {name: getattr(acceptance, name) for name in _case_lists(acceptance)}
            for name, case_ids in lists.items():
                for case_id in case_ids:
                    share = {one: [case_id] if one == name else [] for one in lists}
                    found[case_id][1].append(replace(acceptance, **share))
    return dict(found)


def _joined(shares: Sequence[Any]) -> list[Any]:
    """The acceptances of which each case's file holds a share, oldest first."""
    groups = defaultdict(list)
    for share in shares:
        groups[share.accepted_at, share.reason, getattr(share, "run_id", "")].append(share)
    return [
        replace(
            group[0],
            **{
                name: sorted(case_id for share in group for case_id in getattr(share, name))
                for name in _case_lists(group[0])
            },
        )
        for _, group in sorted(groups.items())
    ]


def _case_lists(acceptance: Acceptance | BuildAcceptance) -> list[str]:
    return ["cases", "untimed_cases"] if isinstance(acceptance, Acceptance) else ["cases"]


def _entries(baseline: Baseline | BuildBaseline) -> list[Any]:
    return baseline.cases if isinstance(baseline, Baseline) else baseline.kernels


def _case_of(entry: CaseResult | CompiledKernel) -> str:
    return entry.id if isinstance(entry, CaseResult) else entry.case


def _holding(baseline: Kind, entries: list[Any], acceptances: list[Any]) -> Kind:
    name = "cases" if isinstance(baseline, Baseline) else "kernels"
    return replace(baseline, acceptances=acceptances, **{name: entries})


def _case_path(path: Path, case_id: str) -> Path:
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", case_id).strip("-")[:80]
    digest = hashlib.sha256(case_id.encode(errors="replace")).hexdigest()[:12]
    return path.with_suffix("") / f"{readable or 'case'}-{digest}{CASE_FILE_SUFFIX}"


def _read_as(path: Path, kind: type[Kind]) -> Kind:
    document = read_document(path)
    if not isinstance(document, kind):
        raise CannotJudge(
            f"{path} is a {document.kind_name}. Only `kernelgate accept` should write that file."
        )
    return document
