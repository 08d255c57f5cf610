"""`changes`, `export` and `dashboard`: the commands that show history."""

import importlib.util
import os
import sys
from pathlib import Path

import kernelgate
from kernelgate.commands.context import project_settings
from kernelgate.commands.options import Options
from kernelgate.commands.wrong_project import refuse_wrong_store
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status
from kernelgate.history.changes import find_changes
from kernelgate.patterns import named_by
from kernelgate.project import project_root
from kernelgate.records.files import write_report
from kernelgate.records.history import read_history
from kernelgate.records.runs_branch import RunsBranch
from kernelgate.records.store import local_stores, store_for_reading, store_for_writing
from kernelgate.report.changes import changes_json, print_changes


def changes(options: Options) -> Status:
    refuse_wrong_store(options.store)
    project, own = project_root(options.store), store_for_writing(options.store)
    has_history = own.root.is_dir() or RunsBranch(project, own).run_files()
    store = own if has_history else store_for_reading(options.store)
    # This project's everyday runs do not belong in another project's history.
    local = () if options.store else local_stores()
    history = read_history(store, *local, project=project)
    if not history.runs and not history.damaged:
        raise CannotJudge(f"no runs in {store.root}. Run `kernelgate bench --record`.")
    if store != own:
        print_line("This project has no baselines/, so these include kernelgate's own runs.")
    ids = set().union(*(run.cases for run in history.runs))
    chosen = named_by(options.cases, ids, "in the history")
    found = find_changes(history.runs, chosen, project_settings())
    print_changes(found, len(history.runs))
    if options.json:
        write_report(options.json, changes_json(found))
    return _pass_unless_left_out(list(history.damaged.values()))


def export(options: Options) -> Status:
    from kernelgate.dashboard.data.archive import Archive
    from kernelgate.dashboard.website.export import export_site

    refuse_wrong_store(options.store)
    snapshot, size = export_site(Archive(options.store), options.folder)
    print_line(f"Wrote {options.folder / 'index.html'}; the site takes {size / 1e6:.1f} MB.")
    return _pass_unless_left_out(snapshot.problems)


def dashboard(options: Options) -> Status:
    if importlib.util.find_spec("streamlit") is None:
        raise CannotJudge("the dashboard needs Streamlit: pip install streamlit")
    if options.store and not options.store.is_dir():
        raise CannotJudge(f"{options.store} is not a folder")
    app = Path(kernelgate.__path__[-1]) / "dashboard" / "app.py"
    port = [f"--server.port={options.port}"] if options.port else []
    store = ["--", f"--store={options.store}"] if options.store else []
    os.execv(sys.executable, [sys.executable, "-m", "streamlit", "run", str(app), *port, *store])


def _pass_unless_left_out(problems: list[str]) -> Status:
    if problems:
        raise CannotJudge("\n".join(f"left out: {problem}" for problem in problems))
    return Status.PASSED
