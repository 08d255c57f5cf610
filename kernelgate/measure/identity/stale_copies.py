"""Refusing to measure an installed copy of the project's code under the project's commit."""

import filecmp
import functools
import sys
from pathlib import Path

from kernelgate._name_clash import HUGGING_FACES_EXPORT, is_hugging_faces
from kernelgate.errors import CannotJudge
from kernelgate.ownership import is_harness
from kernelgate.project import BUILT_IN_SUITE, project_root

_SOURCE_FOLDERS = ("", "src", "python", "lib")


def refuse_stale_copies(cases: Path) -> None:
    """A copy with the same contents is the same code, and so is allowed."""
    if cases.is_relative_to(BUILT_IN_SUITE):
        return
    top = project_root(cases)
    folders = [folder for folder in (cases, *cases.parents) if folder.is_relative_to(top)]
    roots = tuple(
        root
        for folder in dict.fromkeys([*folders, project_root()])
        for name in _SOURCE_FOLDERS
        if (root := folder / name).is_dir() and not (root / "__init__.py").exists()
    )
    in_project = {
        entry.stem for root in roots for entry in root.iterdir()
    } - sys.stdlib_module_names
    if _kernels_is_a_namesake(roots):
        in_project.discard("kernels")
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        file = getattr(module, "__dict__", {}).get("__file__")
        if package in in_project and not is_harness(name) and isinstance(file, str):
            _refuse_if_stale(name, file, roots, top)


@functools.cache  # every request asks again about every module
def _refuse_if_stale(name: str, file: str, roots: tuple[Path, ...], top: Path) -> None:
    loaded = Path(file).resolve()
    place = Path(*loaded.parts[-(name.count(".") + 1 + (loaded.stem == "__init__")) :])
    ours = [root / place for root in roots if (root / place).is_file()]
    if ours and not any(filecmp.cmp(one, loaded, shallow=False) for one in ours):
        raise CannotJudge(
            f"{name} was imported from {loaded}, which differs from the project's "
            f"{ours[0].relative_to(top) if ours[0].is_relative_to(top) else ours[0]}. Install "
            "the project with `pip install -e`, or uninstall that copy."
        )


def _kernels_is_a_namesake(roots: tuple[Path, ...]) -> bool:
    """transformers imports Hugging Face's `kernels`, and many projects have such a folder."""
    inits = [init for root in roots if (init := root / "kernels/__init__.py").is_file()]
    is_the_project = any(HUGGING_FACES_EXPORT.encode() in init.read_bytes() for init in inits)
    return is_hugging_faces() and not is_the_project
