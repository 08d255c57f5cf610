"""Running generated source so that tracebacks, debuggers and profilers can show its lines."""

import hashlib
import linecache
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import triton


def maker_in(source: str) -> Callable[..., Callable[..., Any]]:
    """The function named `make` that the source defines."""
    name = hashlib.sha256(source.encode()).hexdigest()[:16]
    path = Path(triton.knobs.cache.dir, "kernelgate", f"{name}.py")
    linecache.cache[str(path)] = len(source), None, source.splitlines(keepends=True), str(path)
    # Before Python 3.13, an uncaught exception shows only lines that are in a real file.
    with suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source, encoding="utf-8")
    scope: dict[str, Any] = {}
    exec(compile(source, path, "exec"), scope)
    return scope["make"]  # type: ignore[no-any-return]
