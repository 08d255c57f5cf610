"""The package as pip installs it, used from outside the checkout."""

import importlib.util
import json
import shutil
import socket
import subprocess
import sys

import pytest

from kernelgate.records.files import read_run
from kernelgate.records.store import Store
from tests.dashboard.support import night
from tests.support import ROOT, bare_environment, commit_everything, python, result, wait_for

SOURCES = ["kernelgate", "kernels", "refs", "dashboard", "baselines"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]


def pip(*arguments):
    done = python("-m", "pip", *arguments, *OFFLINE, PYTHONPATH="")
    assert done.returncode == 0, done.stderr


def install(folder, *, from_git):
    if importlib.util.find_spec("pip") is None:
        pytest.skip("needs pip")
    source = folder / "source"
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if from_git:
        commit_everything(source)
        package = f"git+{source.as_uri()}"
    else:
        pip("wheel", source, "--wheel-dir", folder)
        (package,) = folder.glob("*.whl")
    pip("install", package, "--target", folder / "site")
    shutil.rmtree(source)
    return folder / "site"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"), from_git=False)


@pytest.fixture
def installed(site):
    """Variables under which `kernelgate` is the installed one. Nothing in it may change."""

    def contents():
        return {path: path.stat().st_mtime_ns for path in site.rglob("*")}

    before = contents()
    # The rest of the path holds the dependencies, and comes later.
    yield {"PYTHONPATH": f"{site}:{bare_environment()['PYTHONPATH']}", "CUDA_VISIBLE_DEVICES": ""}
    assert contents() == before


def test_there_is_one_top_level_name(site):
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {
        "bin",
        "kernelgate",
    }


def test_a_git_url_gives_the_wheels_files(site, tmp_path):
    def files(folder):
        paths = [*folder.glob("bin/*"), *folder.glob("kernelgate/**/*")]
        own = [path for path in paths if path.is_file() and path.suffix != ".pyc"]
        return {path.relative_to(folder): path.read_bytes() for path in own}

    assert files(install(tmp_path, from_git=True)) == files(site)


def test_bench_gate_and_accept_work_and_write_only_to_the_current_folder(site, installed, tmp_path):
    def kernelgate(*arguments):
        done = python(site / "bin/kernelgate", *arguments, cwd=tmp_path, **installed)
        assert done.returncode == 0, done.stdout + done.stderr

    kernelgate("bench", "-k", "forward and fp16")
    kernelgate("gate", "--json=report.json")  # against the baseline that came with the package
    assert json.loads((tmp_path / "report.json").read_text())["status"] == "passed"
    kernelgate("accept", "--reason=Ours")
    (path,) = Store(tmp_path / "baselines").run_paths()
    assert read_run(path).commit is None
    commit_everything(tmp_path)
    kernelgate("init")
    assert len(list(tmp_path.glob(".github/workflows/*"))) == 3


def test_the_dashboard_serves_on_localhost_and_shows_and_exports_a_history(
    site, installed, tmp_path
):
    pytest.importorskip("streamlit", reason="the dashboard needs Streamlit")
    pytest.importorskip("vl_convert", reason="export needs vl-convert-python")
    night(Store(tmp_path / "baselines"), 1, result())
    assert (
        python(site / "bin/kernelgate", "export", "site", cwd=tmp_path, **installed).returncode == 0
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [sys.executable, site / "bin/kernelgate", "dashboard", f"--port={port}"],
        cwd=tmp_path,
        env=bare_environment(**installed, STREAMLIT_SERVER_HEADLESS="true"),
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        assert wait_for(f"http://localhost:{port}/_stcore/health") == b"ok"
    finally:
        server.terminate()
        announced = server.communicate(timeout=30)[0]
    assert f"http://localhost:{port}" in announced
    assert "Network URL" not in announced
    assert "usage statistics" not in announced

    script = f"""
from streamlit.testing.v1 import AppTest
app = AppTest.from_file({str(site / "kernelgate/dashboard/app.py")!r}, default_timeout=60).run()
print(len(app.exception), app.dataframe[0].value["Verdict"].size > 0)
"""
    assert python("-c", script, cwd=tmp_path, **installed).stdout == "0 True\n"
