"""Measuring the work tree and retrying its suspects, as `bench` and every night do."""

from collections.abc import Iterator
from contextlib import suppress

from kernelgate.commands.context import choice_of, project_settings, request_of
from kernelgate.commands.options import Options
from kernelgate.errors import CannotJudge
from kernelgate.records.schema import Run
from kernelgate.records.store import Store
from kernelgate.runner.bench import ALL_CASES, run_benchmarks
from kernelgate.runner.retrial import confirm
from kernelgate.runner.worker.process import Worker


def measure_then_retry(
    worker: Worker, options: Options, store: Store, share: slice = ALL_CASES
) -> Iterator[Run]:
    """Give the run at once, so that it can be saved, and again if it then gets retrials."""
    choice = choice_of(options)
    first = run_benchmarks(worker, choice, request_of(options), share, verbose=options.verbose)
    yield first
    baseline = None
    with suppress(CannotJudge):  # a damaged baseline is reported when the run is judged
        baseline = store.baseline_for(first)
    # A night has the time to retry every suspect.
    only_unsettled = options.name == "bench"
    run = confirm(first, baseline, worker, choice.path, project_settings(), only_unsettled)
    if run is not first:
        yield run
