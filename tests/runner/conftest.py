import shutil

import pytest

from tests.runner.project import Project


@pytest.fixture(scope="session")
def accepted(tmp_path_factory):
    """One commit with its baseline, and a second that holds that baseline."""
    made = Project.create(tmp_path_factory.mktemp("accepted") / "my project")
    for arguments in (["bench"], ["accept", "--reason=First"]):
        code, output = made.kernelgate(*arguments)
        assert code == 0, output
    made.commit("Accept")
    return made


@pytest.fixture
def project(accepted, tmp_path):
    return Project(shutil.copytree(accepted.root, tmp_path / "my project"))
