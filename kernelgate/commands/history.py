"""`changes` and `dashboard`: the commands that show history."""

import importlib.util
import os
import sys
from argparse import Namespace
from pathlib import Path

import kernelgate
from kernelgate.commands.context import project_settings
from kernelgate.commands.right_place import refuse_wrong_store
from kernelgate.errors import CannotJudge
from kernelgate.gate.changes import find_changes
from kernelgate.gate.judgement import Status
from kernelgate.patterns import named_by
from kernelgate.records.files import write_report
from kernelgate.records.history import read_history
from kernelgate.records.store import local_stores, store_for_reading
from kernelgate.report.changes import changes_json, print_changes


def changes(options: Namespace) -> Status:
    refuse_wrong_store(options.store)
    store = store_for_reading(options.store)
    # This project's everyday runs do not belong in another project's history.
    history = read_history(store, *(() if options.store else local_stores()))
    if not history.runs and not history.problems:
        raise CannotJudge(f"no runs in {store.root}. Run `kernelgate bench --record`.")
    ids = {case.id for run in history.runs for case in run.cases}
    chosen = named_by(options.cases, ids, "in the history")
    found = find_changes(history.runs, chosen, project_settings())
    print_changes(found, len(history.runs))
    if options.json:
        write_report(options.json, changes_json(found))
    if history.problems:
        raise CannotJudge("\n".join(f"left out: {problem}" for problem in history.problems))
    return Status.PASSED


def dashboard(options: Namespace) -> Status:
    if importlib.util.find_spec("streamlit") is None:
        raise CannotJudge("the dashboard needs Streamlit: pip install streamlit")
    if options.store and not options.store.is_dir():
        raise CannotJudge(f"{options.store} is not a folder")
    app = Path(kernelgate.__path__[-1]) / "dashboard" / "app.py"
    port = [f"--server.port={options.port}"] if options.port else []
    store = ["--", f"--store={options.store}"] if options.store else []
    os.execv(sys.executable, [sys.executable, "-m", "streamlit", "run", str(app), *port, *store])
