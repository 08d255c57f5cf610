"""A digest of every file that may bear on a kernel. If it is the same, so is the kernel's code."""

import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

from kernelgate.ownership import is_framework, is_harness
from kernelgate.project import is_in_site_packages


def source_digest(function: Callable[..., Any] | ModuleType) -> str:
    """Hash the function's module and what that imports, short of other installed packages."""
    while isinstance(function, functools.partial):
        function = function.func
    # The `apply` of an autograd function is PyTorch's, and its class is the user's.
    start = _module_of(class_of(function) or function)
    if start is None or not is_source(start):
        return ""
    package = start.__name__.partition(".")[0]
    found, pending = {start}, [start]
    while pending:
        for module in map(_module_of, list(vars(pending.pop()).values())):
            if module is None or module in found or not is_source(module):
                continue
            is_own = module.__name__.partition(".")[0] == package
            if is_own or not is_in_site_packages(Path(str(module.__file__))):
                found.add(module)
                pending.append(module)
    # By content alone, so that another checkout of the same commit has the same digest.
    digests = sorted(_file_digest(str(module.__file__)) for module in found)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def class_of(function: object) -> type | None:
    """Give the class that a class method is bound to, be it written in Python or in C."""
    is_bound = isinstance(function, MethodType | BuiltinMethodType)
    owner = getattr(function, "__self__", None) if is_bound else None
    return owner if isinstance(owner, type) else None


def _module_of(value: object) -> ModuleType | None:
    if isinstance(value, ModuleType):
        return value
    name = getattr(value, "__module__", None)
    if isinstance(name, str) and name.startswith("triton.") and hasattr(value, "fn"):
        return _module_of(value.fn)  # a kernel, perhaps inside an autotuner
    return sys.modules.get(name) if isinstance(name, str) else None


def is_source(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return isinstance(file, str) and _is_source(module.__name__, file)


@functools.cache
def _is_source(name: str, file: str) -> bool:
    return (
        name.partition(".")[0] not in sys.stdlib_module_names
        and not (is_framework(name) or is_harness(name))
        and Path(file).is_file()
    )


@functools.cache
def _file_digest(file: str) -> bytes:
    with Path(file).open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()
