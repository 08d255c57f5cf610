import pytest

from kernelgate.records.git import commit_of
from tests.support import AWKWARD_TEXT, commit_everything, git


@pytest.fixture
def repository(tmp_path):
    for name in ("cases/norm.py", "setup.cfg", "baselines/sm_90/card/baseline.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("first")
    commit_everything(tmp_path, AWKWARD_TEXT)
    return tmp_path


def test_the_commit_is_read(repository):
    found = commit_of(repository / "cases")
    expected = git(repository, "rev-parse", "HEAD"), AWKWARD_TEXT, 1, False
    assert (found.id, found.subject, found.depth, found.dirty) == expected


@pytest.mark.parametrize(
    ("written", "dirty"),
    [
        ("cases/norm.py", True),
        ("setup.cfg", True),
        ("new_kernel.py", True),
        ("report.json", False),
        ("baselines/sm_90/card/baseline.json", False),
    ],
)
def test_code_makes_a_tree_dirty_and_results_do_not(written, dirty, repository):
    (repository / written).write_text("second")
    found = commit_of(repository / "cases")
    assert (found.dirty, found.dirty_files) == (dirty, (written,) * dirty)


def test_there_is_no_commit_outside_a_repository_or_before_the_first(tmp_path):
    assert commit_of(tmp_path) is None
    git(tmp_path, "init", "--quiet")
    assert commit_of(tmp_path) is None
