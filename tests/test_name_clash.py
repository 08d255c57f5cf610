"""`import kernels`, from the root of a checkout."""

import os

from tests.support import ROOT, bare_environment, python


def test_an_installed_package_of_that_name_wins(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/__init__.py").write_text("from .part import OWNER")
    (tmp_path / "kernels/part.py").write_text("OWNER = 'installed'")
    path = os.pathsep.join([str(tmp_path), bare_environment()["PYTHONPATH"]])
    done = python("-c", "from kernels import OWNER; print(OWNER)", cwd=ROOT, PYTHONPATH=path)
    assert done.stdout == "installed\n", done.stderr


def test_without_one_it_is_no_second_copy_of_ours():
    script = "import sys, kernelgate.kernels as ours; sys.path[:] = ['']; import kernels as found"
    done = python("-c", f"{script}; print(found is ours)", cwd=ROOT)
    assert done.stdout == "True\n", done.stderr
