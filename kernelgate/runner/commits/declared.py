"""Whether a case that a commit did not run is still in its source."""

import ast
from collections.abc import Sequence
from contextlib import suppress

from kernelgate.errors import CannotJudge
from kernelgate.project import path_named
from kernelgate.records.messages import Entry
from kernelgate.records.schema import is_test
from kernelgate.records.scripts import script_of
from kernelgate.runner.worker.process import Worker


def still_declared(worker: Worker, earlier: Sequence[Entry], chosen: Sequence[Entry]) -> set[str]:
    """Find the earlier commit's cases that the worker's commit still has, and left out."""
    ids = {entry.id for entry in chosen}
    # A test that runs with other parameters has lost these.
    functions = {case_id.partition("[")[0] for case_id in ids if is_test(case_id)}
    left_out = [x for x in earlier if x.id not in ids and x.id.partition("[")[0] not in functions]
    # A script that still runs has lost the calls that it no longer times.
    scripts = set(map(script_of, ids)) - {""}
    return {x.id for x in left_out if script_of(x.id) not in scripts and _declares(worker, x)}


def _declares(worker: Worker, entry: Entry) -> bool:
    assert worker.checkout
    file = path_named(entry.file)
    with suppress(CannotJudge, OSError, SyntaxError):  # the file is gone, or holds no cases now
        if script_of(entry.id):
            return worker.checkout.inside(file).exists()
        if not is_test(entry.id):
            return any(other.id == entry.id for other in worker.list_cases(file))
        # From its text, since pytest collects nothing from a file that skips itself.
        name = entry.id.partition("[")[0].rpartition("::")[2]
        nodes = ast.walk(ast.parse(worker.checkout.inside(file).read_bytes()))
        return any(
            isinstance(node, ast.FunctionDef)
            and node.name == name
            and (entry.is_plain_test or any(one.arg == "benchmark" for one in node.args.args))
            for node in nodes
        )
    return False
