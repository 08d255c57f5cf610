"""The commits between two runs, any of which may have made a step."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelgate.errors import CannotJudge
from kernelgate.gate.code import changed_definitions
from kernelgate.gate.pairs import Pair
from kernelgate.records.git import git, repository_of
from kernelgate.records.schema import Commit

MAX_LISTED_COMMITS = 1000
_TEXT = re.compile(r"\.(md|rst|png|jpg|svg)$|(^|/)baselines/")


class Span(NamedTuple):
    """The commits after `before`, up to and with `after`. A run may have none."""

    before: Commit | None
    after: Commit | None

    @classmethod
    def of(cls, pair: Pair) -> "Span":
        return cls(pair.origin.commit, pair.run.commit)

    @property
    def is_empty(self) -> bool:
        return bool(self.before and self.after and self.before.id == self.after.id)

    @property
    def is_one_commit(self) -> bool:
        """Whether the records prove it. An imported run does not know its commit's depth."""
        before, after = self
        return bool(before and after and before.depth > 0 and after.depth == before.depth + 1)

    @property
    def label(self) -> str:
        before, after = (one.label if one else "no commit" for one in self)
        return after if self.is_empty or self.is_one_commit else f"{before}..{after}"

    @property
    def subject(self) -> str:
        """Give it only if that very commit made the step."""
        return self.after.subject if self.after and self.is_one_commit else ""


class Suspect(NamedTuple):
    id: str
    subject: str
    touches_the_code: bool
    is_only_text: bool  # it changes nothing but documents, pictures and stored results


class CommitLog:
    """What git knows of a project's spans. Without the repository, or those commits, nothing."""

    def __init__(self, project: Path) -> None:
        self._project, self._has_git = project, repository_of(project) is not None
        self._spans: dict[Span, list[tuple[str, str, set[str]]]] = {}

    def suspects(self, span: Span, pairs: Collection[Pair]) -> list[Suspect]:
        """List those that touched the cases' code first, and those that change no code last."""
        if span not in self._spans:
            self._spans[span] = self._read(span)
        files = self._files_of(span, pairs) if self._spans[span] else set()
        # The oldest records name only the file that declares the case, such as nvfp4.py.
        stems = {Path(pair.now.file).stem for pair in pairs if not pair.now.source_files}

        def rank(commit: tuple[str, str, set[str]]) -> tuple[bool, bool, bool]:
            has_namesake = any(stem in Path(file).stem for file in commit[2] for stem in stems)
            return files.isdisjoint(commit[2]), _is_only_text(commit[2]), not has_namesake

        return [
            Suspect(commit_id, subject, not files.isdisjoint(own), _is_only_text(own))
            for commit_id, subject, own in sorted(self._spans[span], key=rank)
        ]

    def _read(self, span: Span) -> list[tuple[str, str, set[str]]]:
        if not (span.before and span.after):
            return []
        options = "--format=%x01%H %s", "--name-only", "-z", "--no-renames", "--no-show-signature"
        limits = f"-{MAX_LISTED_COMMITS}", span.after.id, f"^{span.before.id}"
        entries = [
            one.split("\0") for one in self._git("log", *options, *limits, "--").split("\x01")
        ]
        top = self._git("rev-parse", "--show-prefix").strip() if entries[1:] else ""
        return [
            (
                *title.partition(" ")[::2],
                {one.strip("\n").removeprefix(top) for one in files if one},
            )
            for title, *files in entries[1:]
        ]

    def _files_of(self, span: Span, pairs: Iterable[Pair]) -> set[str]:
        """Name the files of the definitions that changed, or else all of the cases' own."""
        assert span.after
        files, kernels = set(), set()
        for pair in pairs:
            results = pair.now, pair.before
            changed = changed_definitions(*results)
            files |= set(changed) or {x for one in results for x in (one.file, *one.source_files)}
            if not pair.now.source_files:  # an older record names only its kernels
                kernels |= {re.escape(launch.kernel) for one in results for launch in one.launches}
        if kernels:
            search = (
                "grep",
                "-l",
                "-z",
                "-E",
                rf"def ({'|'.join(sorted(kernels))})\(",
                span.after.id,
            )
            files |= {one.partition(":")[2] for one in self._git(*search, "--", "*.py").split("\0")}
        return files - {""}

    def _git(self, *arguments: str) -> str:
        with suppress(CannotJudge):
            return git(self._project, *arguments) if self._has_git else ""
        return ""


def _is_only_text(files: Collection[str]) -> bool:
    return bool(files) and all(map(_TEXT.search, files))  # git lists no files for a merge
