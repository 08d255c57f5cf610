"""The tutorial's commands work in order, and print what it shows."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from tests.dashboard.support import table
from tests.support import ROOT, command

STEPS = re.findall(
    r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL
)
IDENTITY = {
    f"GIT_{role}_{part}": text
    for role in ("AUTHOR", "COMMITTER")
    for part, text in {"NAME": "Test", "EMAIL": "test@example.com"}.items()
}


def steady_lines(text):
    """Without the hashes, the interpreter's times and the padding, which differ between runs."""
    text = re.sub(r"\b[0-9a-f]{40}\b|(?<=  )\d+(?=  )|─+", "", text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def open_the_dashboard(project, monkeypatch):
    testing = pytest.importorskip("streamlit.testing.v1", reason="the dashboard needs Streamlit")
    monkeypatch.chdir(project)
    monkeypatch.setattr("sys.argv", ["app.py"])
    return testing.AppTest.from_file(str(ROOT / "dashboard/app.py"), default_timeout=60).run()


def test_each_step_prints_what_the_tutorial_shows(tmp_path, monkeypatch):
    clone, project = tmp_path / "clone", tmp_path / "swiglu"
    shutil.copytree(ROOT / "examples", clone / "examples")
    environment = os.environ | IDENTITY | {"GIT_CONFIG_GLOBAL": os.devnull}
    *steps, (last, _) = STEPS
    codes = []
    for commands, shown in steps:
        printed = ""
        for line in commands.splitlines():
            folder = project if project.exists() else clone
            if line.startswith("kernelgate "):
                done = command(*shlex.split(line)[1:], cwd=folder)
                printed += done.stdout
                codes.append(done.returncode)
            else:
                subprocess.run(line, shell=True, cwd=folder, env=environment, check=True)
        lines = steady_lines(printed)
        assert [line for line in steady_lines(shown) if line not in lines] == [], printed
    assert codes == [0, 0, 0, 1, 1, 0, 0]

    assert last == "kernelgate dashboard\n"
    app = open_the_dashboard(project, monkeypatch)
    assert (list(app.exception), table(app, "Case")) == ([], ["tests/test_swiglu.py::test_swiglu"])
