"""In a checkout, `import kernels` finds the top-level folder before Hugging Face's package."""

import importlib
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

HUGGING_FACES_EXPORT = "LayerRepository"


def give_way(our_init: str) -> None:
    """Finish that import with the installed package, which transformers needs, or else with ours.

    Ours must not load under a second name, as that would register its operators again.
    """
    checkout = Path(our_init).resolve().parent.parent
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() != checkout]
    installed = PathFinder.find_spec("kernels", elsewhere)
    if installed and installed.loader:
        sys.modules["kernels"] = module = module_from_spec(installed)
        installed.loader.exec_module(module)
    else:
        sys.modules["kernels"] = importlib.import_module("kernelgate.kernels")


def is_hugging_faces() -> bool:
    """Whether the `kernels` that is imported is that package, and not a project's own."""
    return hasattr(sys.modules.get("kernels"), HUGGING_FACES_EXPORT)
