"""`python timed_visit.py STORE PAGE FILTERS`: the server's share of a visit, in a new process."""

import json
import re
import sys
import time
from pathlib import Path


def peak_megabytes(process="self"):
    """Not from getrusage, whose peak a process inherits from the one that started it."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def visit(store, page, queries):
    started = time.perf_counter()
    from streamlit.testing.v1 import AppTest

    sys.argv = ["app.py", f"--store={store}"]
    app = AppTest.from_file(
        str(Path(__file__).parents[2] / "dashboard/app.py"), default_timeout=300
    )
    app.switch_page(f"views/{page}.py")
    seconds = []
    for query in queries:
        app.query_params.update(query)
        app.run()
        assert (list(app.exception), list(app.warning)) == ([], [])
        seconds.append(time.perf_counter() - started)
        started = time.perf_counter()
    first, *filters = seconds
    return first, max(filters), peak_megabytes()


if __name__ == "__main__":
    print(json.dumps(visit(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))))
