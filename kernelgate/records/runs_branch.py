"""The branch to which the nightly workflow commits its runs, as a store that can be read."""

import os
from pathlib import Path

from kernelgate.records.git import git, repository_of
from kernelgate.records.store import Store, local_folder, prepare_local_folder

_DEFAULT_NAME = "kernelgate-runs"  # the workflow's too
_NAME_VARIABLE = "KERNELGATE_RUNS_BRANCH"
# The copy holds plain files only, and the user's own settings must not make git write elsewhere.
_PLAIN = "core.symlinks", "core.sparseCheckout", "core.splitIndex", "core.fsmonitor"


class RunsBranch:
    """Its part of one of the project's stores. Nothing is fetched, and `.git` is only read."""

    def __init__(self, project: Path, store: Store) -> None:
        self.name = os.environ.get(_NAME_VARIABLE) or _DEFAULT_NAME
        self._project, self._root = project, store.root.resolve()
        self._repository = repository_of(project)
        self._copied_tree = ""
        self._copies = Store(local_folder(project) / "runs-branch")

    def run_files(self) -> list[str]:
        """Copies, since a history reads each case straight from its file."""
        if not (tree := self._newest_tree()):
            return []
        if tree != self._copied_tree:
            self._copy(tree)
        return self._copies.run_files()

    def copy_of(self, run: Path) -> Path | None:
        """Find the branch's copy of a run that is named by its path in the store."""
        tail = run.parts[-4:]
        return next((Path(x) for x in self.run_files() if Path(x).parts[-4:] == tail), None)

    def _newest_tree(self) -> str:
        """Find the newest tree among the local branch and every remote's."""
        if not (self._repository and self._root.is_relative_to(self._repository)):
            return ""
        refs = f"refs/heads/{self.name}", f"refs/remotes/*/{self.name}"
        newest = "--sort=-committerdate", "--count=1", "--format=%(objectname)"
        if not (tip := git(self._repository, "for-each-ref", *newest, *refs).strip()):
            return ""
        folder = self._root.relative_to(self._repository)
        entry = git(self._repository, "ls-tree", "-d", tip, "--", str(folder)).split()
        return entry[2] if entry else ""

    def _copy(self, tree: str) -> None:
        """git writes only the files that differ, by an index of the copy's own."""
        assert self._repository
        index = prepare_local_folder(self._project) / "runs-branch.index"
        with self._copies.locked():
            index.with_name(f"{index.name}.lock").unlink(missing_ok=True)  # what a kill left
            git(
                self._repository,
                *(word for name in _PLAIN for word in ("-c", f"{name}=false")),
                *("read-tree", "--reset", "-u", "--no-recurse-submodules", tree),
                GIT_INDEX_FILE=str(index),
                GIT_WORK_TREE=str(self._copies.root),
            )
        self._copied_tree = tree
