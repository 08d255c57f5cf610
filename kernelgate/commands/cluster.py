"""`nightly --slurm`: jobs for each kind of card, and from them one run each and one report."""

import tempfile
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from kernelgate.commands.context import choice_of, project_settings
from kernelgate.commands.night_steps import measure_night, run_steps, with_steps
from kernelgate.commands.options import Options
from kernelgate.commands.reports import report
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Judgement, Status, Step
from kernelgate.gate.verdicts import judge
from kernelgate.records.schema import Run
from kernelgate.records.shards import join_shards
from kernelgate.records.store import Store, local_folder, store_for_writing
from kernelgate.runner.choice import require_gpu
from kernelgate.runner.slurm import Lost, Task, run_jobs
from kernelgate.runner.worker.process import Worker


@dataclass(frozen=True)
class _Shard:
    """What one job sends back."""

    steps: list[Step] = field(default_factory=list)
    case_ids: list[str] = field(default_factory=list)  # of all the shards
    run: Run | None = None
    loss: str = ""


def night_on_slurm(options: Options, store: Store, reports: Path, stored: list[Path]) -> Status:
    """A card's run is recorded as soon as its jobs have ended, and added to `stored`."""
    settings = project_settings()
    if not settings.slurm:
        raise CannotJudge(
            "--slurm needs a table [tool.kernelgate.slurm.NAME] for each kind of card"
        )
    (local_folder() / "slurm").mkdir(exist_ok=True)
    logs = Path(tempfile.mkdtemp("", f"{datetime.now(UTC):%Y%m%d}-", local_folder() / "slurm"))
    print_line(f"The jobs' logs are in {logs}")
    tasks = {}
    for name, card in settings.slurm.items():
        files = reports.resolve() / f"tests-on-{name}.xml", logs / f"build-{name}.json"
        for number in range(card.shards):
            work = partial(_in_job, options, store, slice(number, None, card.shards), *files)
            tasks[name, number] = Task(f"{name}-{number + 1}", card, work)

    shards: dict[str, dict[int, _Shard]] = defaultdict(dict)
    judgements: list[Judgement] = []
    steps: list[Step] = []
    with closing(run_jobs(tasks, logs)) as outcomes:
        for (name, number), one in outcomes:
            shards[name][number] = _Shard(loss=one.why) if isinstance(one, Lost) else one
            if len(shards[name]) < settings.slurm[name].shards:
                continue
            own = _steps_of(shards[name][0], options)
            try:
                run = _record(shards[name], own, options, stored)
                if any(other.run.device == run.device for other in judgements):
                    raise CannotJudge(f"it got {run.device.label}, as another name's jobs did")
                judgement = judge(run, store.baseline_for(run), settings)
                judgements.append(replace(judgement, steps=tuple(own)))
            except CannotJudge as error:
                steps += [replace(step, name=f"{step.name} on {name}") for step in own]
                steps.append(Step(name, Status.UNJUDGED, tuple(str(error).splitlines())))

    judgements.sort(key=lambda one: one.run.device.label)
    status = report(options, judgements, steps)
    print_line(f"Reports are in {reports}")
    return status


def _in_job(options: Options, store: Store, share: slice, tests: Path, build: Path) -> _Shard:
    """The first shard also builds and tests. Nothing is stored here, so jobs cannot collide."""
    settings, choice, steps = project_settings(), choice_of(options), []
    try:
        if share.start == 0:
            steps = run_steps(options, tests, build)
        with Worker(settings.case_timeout_s) as worker:
            case_ids = [entry.id for entry in choice.entries(worker)]
            require_gpu(worker, "nightly needs a GPU")
            if not case_ids[share]:
                return _Shard(steps, case_ids)
            *_, run = measure_night(worker, options, store, steps, share)
            return _Shard(steps, case_ids, run)
    except CannotJudge as error:
        return _Shard(steps, loss=str(error))


def _steps_of(first: _Shard, options: Options) -> list[Step]:
    asked = (["build"] if options.build else []) + (["tests"] if options.test else [])
    return first.steps or [Step(name, Status.UNJUDGED, (first.loss,)) for name in asked]


def _record(
    shards: dict[int, _Shard], steps: list[Step], options: Options, stored: list[Path]
) -> Run:
    runs = {number: shard.run for number, shard in shards.items() if shard.run}
    losses = {number: shard.loss for number, shard in sorted(shards.items()) if shard.loss}
    if not runs:
        raise CannotJudge("\n".join(dict.fromkeys(losses.values())))
    run = join_shards(shards[min(runs)].case_ids, len(shards), runs, losses)
    run = with_steps(run, steps)
    print_line(f"Recorded {store_for_writing(options.store).add_run(run)}")
    stored.append(Store(local_folder()).add_run(run))
    return run
