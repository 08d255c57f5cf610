"""`check`: judging a pull request's commits against their merge base, both on this card."""

from dataclasses import replace
from pathlib import Path

from kernelgate.commands.compared_builds import branch_build
from kernelgate.commands.context import (
    choice_of,
    configured_path,
    configured_scripts,
    project_settings,
)
from kernelgate.commands.options import Options
from kernelgate.commands.reports import replacing_reports, report
from kernelgate.commands.sides import both_sides, describe_sides, side_flags
from kernelgate.commands.wrong_project import refuse_enclosed_project
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.branch import Tip, judge_branch, newly_accepted
from kernelgate.gate.judgement import Judgement, Status
from kernelgate.gate.presence import renamed
from kernelgate.records.git import commit_of
from kernelgate.records.schema import Commit
from kernelgate.records.store import revisions_store
from kernelgate.records.toolchains import baseline_among
from kernelgate.report.next_steps import steps_between_commits
from kernelgate.report.wording import WITHOUT_A_GPU
from kernelgate.runner.choice import Choice
from kernelgate.runner.commits.checkout import (
    Checkout,
    find_commit,
    merge_base,
    require_repository,
)
from kernelgate.runner.commits.declared import still_declared
from kernelgate.runner.paired.compare import chosen_on_both
from kernelgate.runner.paired.sampling import Sampler
from kernelgate.runner.worker.process import Worker
from kernelgate.settings import Settings, read_settings


def check(options: Options) -> Status:
    with replacing_reports(options):
        refuse_enclosed_project(options)
        choice = choice_of(options)
        repository = require_repository(choice.path)
        ends = _ends(repository, options.base)
        with both_sides(options, repository, *ends) as (base, head):
            # A branch that moves its cases must not make them all look new.
            earlier = None if options.path else configured_path(read_settings(base.project))
            judgement = _judge_cases(base, head, choice, earlier or choice.path)
            if not judgement.run.device.is_gpu:
                steps, notes = branch_build(options, base, head, earlier or choice.path)
                judgement = replace(
                    judgement,
                    notes=(*judgement.notes, *notes, WITHOUT_A_GPU),
                    steps=(*judgement.steps, *steps),
                )
        return report(
            options, [judgement], (), steps_between_commits(judgement, *ends, side_flags(options))
        )


def _judge_cases(base: Checkout, head: Checkout, choice: Choice, old_path: Path) -> Judgement:
    earlier, settings = read_settings(base.project), project_settings()
    with Worker(settings.case_timeout_s, base) as old, Worker(settings.case_timeout_s, head) as new:
        # The base also runs the scripts that the branch has taken out of the settings.
        is_whole = choice.has_every_script and not choice.selection.is_filtered
        dropped = configured_scripts(earlier) if is_whole else ()
        scripts = tuple(dict.fromkeys([*choice.scripts, *dropped]))
        sides = chosen_on_both(old, new, choice, replace(choice, path=old_path, scripts=scripts))
        (_, old_entries), (_, new_entries) = sides
        moves = {entry.own_id: entry.id for entry in old_entries if entry.own_id}
        inherited, own = (
            [renamed(one, moves) for one in side.store.read_baselines()] for side in (base, head)
        )
        accepted = {case for one in own for case in newly_accepted(one, inherited)}
        sampler = Sampler(earlier, baseline_among(inherited, new.rig), accepted)
        before, now = sampler.compare(sides, choice.selection)
        left_out = still_declared(new, old_entries, new_entries)
    notes = [
        *describe_sides(base, head),
        *_changed(earlier, settings),
    ]
    if sampler.same_work:
        notes.append(
            "Cases with the same launches and inputs on both sides, which were checked, but timed "
            f"only briefly: {len(sampler.same_work)}."
        )
    for run in (before, now):
        print_line(f"Stored {revisions_store().add_run(run)}")
    tips = Tip(now, own, settings), Tip(before, inherited, earlier)
    judgement = judge_branch(*tips, sampler.intervals, left_out)
    return replace(judgement, notes=(*judgement.notes, *notes))


def _ends(repository: Path, base_name: str) -> tuple[Commit, Commit]:
    target, head = find_commit(repository, base_name), commit_of(repository)
    assert head
    if head.dirty:
        raise CannotJudge(
            f"check judges commits, and these are not committed: {', '.join(head.dirty_files)}"
        )
    base = merge_base(repository, target, head)
    if base.id == head.id:
        raise CannotJudge(
            f"HEAD has no commit that {base_name} lacks, so there is nothing to check"
        )
    return base, head


def _changed(before: Settings, now: Settings) -> list[str]:
    names = [name for name in now.__struct_fields__ if getattr(now, name) != getattr(before, name)]
    note = f"This branch changes the gate's settings: {', '.join(names)}."
    return [f"{note} It was judged by the base's thresholds."] if names else []
