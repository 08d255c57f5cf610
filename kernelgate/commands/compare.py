"""`compare`: judging one commit or environment against another, both on this machine."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernelgate.commands.compared_builds import compared_builds
from kernelgate.commands.context import choice_of, project_settings
from kernelgate.commands.options import Options
from kernelgate.commands.reports import replacing_reports, report
from kernelgate.commands.sides import both_sides, describe_sides, side_flags
from kernelgate.console import print_line
from kernelgate.errors import NothingChosen
from kernelgate.gate.accept import as_baseline
from kernelgate.gate.code import has_same_source
from kernelgate.gate.judgement import Judgement, Status, Step
from kernelgate.gate.reasons import Reason, Why
from kernelgate.gate.verdicts import judge, pair_up
from kernelgate.records.git import commit_of
from kernelgate.records.schema import Run
from kernelgate.records.store import revisions_store
from kernelgate.report.next_steps import steps_between_commits
from kernelgate.report.wording import WITHOUT_A_GPU
from kernelgate.runner.choice import Choice
from kernelgate.runner.commits.checkout import find_commit, require_repository
from kernelgate.runner.environments.environment import name_in
from kernelgate.runner.paired.compare import chosen_on_both
from kernelgate.runner.paired.sampling import Sampler
from kernelgate.runner.worker.process import Worker


def compare(options: Options) -> Status:
    with replacing_reports(options):
        choice, seconds = choice_of(options), project_settings().case_timeout_s
        repository = require_repository(choice.path)
        ends = [find_commit(repository, name) for name in (options.rev_a, options.rev_b)]
        with (
            both_sides(options, repository, ends[0], ends[1]) as (first, second),
            Worker(seconds, first) as old,
            Worker(seconds, second) as new,
        ):
            judgement = _measured(options, old, new, choice)
            if judgement is None or not judgement.run.device.is_gpu:
                ids = {entry.id for entry in choice.entries(new, even_if_it_needs_a_gpu=True)}
                steps, notes = compared_builds(options, first, second, choice.path, ids)
                if judgement is None:
                    print_line(WITHOUT_A_GPU, "yellow")
                    return report(options, [], steps or _nothing_to_judge(notes))
                remarks = *judgement.notes, *notes, WITHOUT_A_GPU
                judgement = replace(judgement, notes=remarks, steps=tuple(steps))
        next_steps = steps_between_commits(judgement, ends[0], ends[1], side_flags(options))
        return report(options, [judgement], (), next_steps)


def _measured(options: Options, old: Worker, new: Worker, choice: Choice) -> Judgement | None:
    """Give `None` if all the cases that were chosen need a GPU, and there is none."""
    assert old.checkout
    assert new.checkout
    settings = project_settings()
    try:
        sides = chosen_on_both(old, new, choice, choice)
    except NothingChosen:
        with suppress(NothingChosen):
            choice.entries(new, even_if_it_needs_a_gpu=True)
            return None
        raise
    sampler = Sampler(settings)
    before, now = sampler.compare(sides, choice.selection)
    for run in (before, now):
        print_line(f"Stored {revisions_store().add_run(run)}")
    # Both sides were asked for the same cases, so one that only the first has is missing.
    judgement = judge(
        now, as_baseline(before), settings, is_whole=True, intervals=sampler.intervals
    )
    notes = [one for one in judgement.notes if not _is_about_baselines(one)]
    notes += describe_sides(old.checkout, new.checkout)
    return replace(judgement, notes=(*notes, *_caveats(options, before, now, choice.path)))


def _is_about_baselines(note: Reason | str) -> bool:
    return isinstance(note, Reason) and note.why is Why.BORROWED_BASELINE


def _nothing_to_judge(notes: list[str]) -> list[Step]:
    return [Step("cases", Status.UNJUDGED, ("they need a GPU, and none is in use", *notes))]


def _caveats(options: Options, before: Run, now: Run, path: Path) -> list[str]:
    caveats = []
    pairs = pair_up(now, as_baseline(before)).values()
    is_alike = all(
        has_same_source(x.now, x.before) and not (x.has_other_code or x.upgrades()) for x in pairs
    )
    if is_alike and len(pairs) == len(now.cases) == len(before.cases):
        caveats.append("Both sides gave the same kernel source and packages for these cases.")
    used = {name for run in (before, now) for case in run.cases for name in case.packages}
    named = set(map(name_in, [*options.with_a, *options.with_b]))
    if idle := sorted(named - used - {"", *now.versions}):
        caveats.append(f"No case was seen to use {', '.join(idle)}.")
    if (here := commit_of(path)) and here.dirty:
        caveats.append("The work tree has uncommitted changes, which were not measured.")
    return caveats
