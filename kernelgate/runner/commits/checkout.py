"""Naming other commits, and copying their files out. The user's repository is only read."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.project import project_root
from kernelgate.records.git import describe_commit, git, repository_of
from kernelgate.records.schema import Commit
from kernelgate.records.store import Store, store_for_writing
from kernelgate.runner.commits.building import cached_build, run_build_command
from kernelgate.runner.environments.environment import TODAYS, Environment, Wanted, environment_with
from kernelgate.runner.worker.redirect import Redirect
from kernelgate.settings import read_settings

MAX_RANGE_COMMITS = 1000
# By default PyTorch has one folder for each extension's name, whatever its source.
EXTENSIONS_VARIABLE = "TORCH_EXTENSIONS_DIR"


@dataclass(frozen=True)
class Checkout:
    commit: Commit
    repository: Path
    copy: Path
    environment: Environment = field(default_factory=Environment)

    @property
    def label(self) -> str:
        return " with ".join(filter(None, [self.commit.label, self.environment.label]))

    @property
    def title(self) -> str:
        own = f" (with {self.environment.label})" if self.environment.versions else ""
        return f"{self.commit.label} {self.commit.subject}{own}"

    @property
    def project(self) -> Path:
        """The current project's folder in the copy, or the copy's top if it has none."""
        folder = self.inside(project_root())
        return folder if folder.is_dir() else self.copy

    @property
    def extensions(self) -> Path:
        """Where `torch.utils.cpp_extension` builds for this copy."""
        return self.copy.with_name(f"{self.copy.name}-extensions")

    @property
    def store(self) -> Store:
        """Give the store as it was committed, without acceptances that only the work tree has."""
        return Store(self.inside(store_for_writing(None).root))

    def inside(self, path: Path) -> Path:
        """Where a path of the work tree is in the copy."""
        is_ours = path.is_relative_to(self.repository)
        return self.copy / path.relative_to(self.repository) if is_ours else path

    def enter(self) -> Redirect:
        """Make this process import the copy's code."""
        os.chdir(self.project)
        os.environ[EXTENSIONS_VARIABLE] = str(self.extensions)
        return Redirect(self.repository, self.copy, self.environment.folder)

    def outside(self, path: Path) -> Path:
        is_ours = path.is_relative_to(self.copy)
        return self.repository / path.relative_to(self.copy) if is_ours else path


def require_repository(path: Path) -> Path:
    if repository := repository_of(path):
        return repository
    raise CannotJudge(f"the cases at {path} are in no git repository")


def find_commit(repository: Path, revision: str) -> Commit:
    try:
        found = git(
            repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        )
    except CannotJudge as error:
        if git(repository, "rev-parse", "--is-shallow-repository").strip() == "true":
            raise CannotJudge(
                f"this clone is shallow and lacks {revision} (try `git fetch --unshallow`)"
            ) from error
        raise CannotJudge(f"{revision!r} names no commit in {repository}") from error
    return describe_commit(repository, found.strip())


def is_ancestor(repository: Path, commit_id: str, tip: str) -> bool:
    return not git(repository, "rev-list", "-1", commit_id, f"^{tip}", "--")


def merge_base(repository: Path, first: Commit, second: Commit) -> Commit:
    try:
        return describe_commit(
            repository, git(repository, "merge-base", first.id, second.id).strip()
        )
    except CannotJudge as error:
        raise CannotJudge(
            f"{first.label} and {second.label} have no common ancestor here. If this clone is "
            "shallow, run `git fetch --unshallow`."
        ) from error


def commits_in(repository: Path, revisions: str) -> list[Commit]:
    """List the commits of a range such as `A..B`, oldest first, or one revision alone."""
    ids = git(
        repository, "rev-list", "--no-walk", "--reverse", "--end-of-options", revisions, "--"
    ).split()
    if not 0 < len(ids) <= MAX_RANGE_COMMITS:
        raise CannotJudge(
            f"a range must have 1 to {MAX_RANGE_COMMITS} commits, and {revisions!r} has {len(ids)}"
        )
    return [describe_commit(repository, commit_id) for commit_id in ids]


@contextmanager
def checked_out(repository: Path, commit: Commit, wanted: Wanted = TODAYS) -> Iterator[Checkout]:
    """Built by today's `build_command`, if there is one. Older commits may lack the setting."""
    command = read_settings(project_root()).build_command

    def checkout_in(folder: Path) -> Checkout:
        # Under the repository's name, which -k can match.
        return Checkout(commit, repository, (folder / "copy" / repository.name).resolve())

    def build(folder: Path) -> None:
        built = replace(checkout_in(folder), environment=environment)
        _copy_files(repository, commit.id, built.copy)
        _copy_submodules(repository, commit.id, built.copy)
        run_build_command(command, built.project, built.label, environment.folder)

    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="kernelgate-", ignore_cleanup_errors=True)
        checkout = checkout_in(Path(stack.enter_context(scratch)))
        if wanted.pins.requirements or not command:  # a pin may name a wheel that the commit holds
            _copy_files(repository, commit.id, checkout.copy)
        environment = stack.enter_context(environment_with(wanted, checkout.project))
        if command:
            inputs = commit.id, command, project_root(), *environment.digests
            checkout = checkout_in(stack.enter_context(cached_build(inputs, build)))
        yield replace(checkout, environment=environment)


def _copy_files(repository: Path, commit_id: str, copy: Path) -> None:
    """Copy through an index of its own, since `git worktree` leaves a trace after a kill."""
    copy.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        index = {"GIT_INDEX_FILE": f"{folder}/index"}
        git(repository, "read-tree", commit_id, **index)
        git(repository, "checkout-index", "--all", f"--prefix={copy}/", **index)


def _copy_submodules(repository: Path, commit_id: str, copy: Path) -> None:
    """Each as that commit names it, from the work tree's clone. Nothing is fetched."""
    for entry in git(repository, "ls-tree", "-r", "-d", "-z", commit_id).split("\0")[:-1]:
        about, _, name = entry.partition("\t")
        _, kind, pinned = about.split()
        clone = repository / name
        # One that the work tree does without may not be needed. If it is, the build will say so.
        if kind == "commit" and (clone / ".git").exists():
            if not git(clone, "rev-list", "-1", "--ignore-missing", pinned):
                raise CannotJudge(
                    f"the submodule {name} lacks {pinned[:7]}. Run `git fetch` in it."
                )
            _copy_files(clone, pinned, copy / name)
            _copy_submodules(clone, pinned, copy / name)
