"""Which of a baseline's cases a run should have had, and which of them have only moved."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

from msgspec.structs import replace

from kernelgate.project import covers
from kernelgate.records.schema import Baseline, CaseResult, Run, is_test
from kernelgate.records.scripts import script_of


def missing_cases(run: Run, baseline: Baseline, is_whole: bool = False) -> list[CaseResult]:
    """List what the run lacks. With `is_whole`, it was asked for every case."""
    measured = {case.id for case in run.cases} | run.unmeasured.keys()
    absent, selection = [case for case in baseline.cases if case.id not in measured], run.selection
    if is_whole or not absent:
        return absent
    if selection.is_filtered:
        return [case for case in absent if case.id in run.skipped]
    # Files and folders that were renamed are still recognised by the cases that they kept.
    asked, is_folder = set(selection.parts or [selection.path]), not selection.path.endswith(".py")
    for case in baseline.cases:
        if case.id in measured and not script_of(case.id):
            has_moved = is_folder and not covers(selection.path, case.file)
            asked.add(str(PurePosixPath(case.file).parent) if has_moved else case.file)
    # A folder can hold both declared cases and tests, and a run is of one kind.
    of_the_path = [x for x in measured | run.skipped.keys() if not script_of(x)]
    kinds = set(map(is_test, of_the_path)) or {False, True}
    origins = baseline.acceptances_by_case()

    def is_asked(case: CaseResult) -> bool:
        if script := script_of(case.id):
            # Taking a script out of the setting `scripts` lets none of its cases go.
            was_set = case.id in origins and script in origins[case.id].project_scripts
            return script in selection.scripts or (selection.has_every_script and was_set)
        if any(covers(path, case.file) for path in asked):
            return is_test(case.id) in kinds or not is_folder
        # Changing the setting `cases` lets none of the project's cases go.
        earlier = origins[case.id].project_path if case.id in origins else ""
        is_of_the_project = selection.path == selection.project_path and not selection.parts
        is_of_the_project |= selection.has_every_script and bool(selection.scripts)
        return is_of_the_project and bool(earlier) and covers(earlier, case.file)

    return list(filter(is_asked, absent))


def moved_tests(before: Collection[str], now: Collection[str]) -> dict[str, str]:
    """Map each moved test's old id to its new one. An id has the test's file in it."""

    def by_name(ids: Iterable[str]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for case_id in filter(is_test, ids):
            found[case_id.partition("::")[2]].append(case_id)
        return found

    gone, added = by_name(set(before) - set(now)), by_name(set(now) - set(before))
    return {
        old[0]: added[name][0] for name, old in gone.items() if len(old) == len(added[name]) == 1
    }


def following_moves(baseline: Baseline, run: Run) -> Baseline:
    """Give the baseline with its moved tests under the ids that they have in the run."""
    added = {case.id for case in run.cases} - {case.id for case in baseline.cases}
    if not any(map(is_test, added)):
        return baseline
    gone = {case.id for case in missing_cases(run, baseline)} - run.skipped.keys()
    return renamed(baseline, moved_tests(gone, added))


def renamed(baseline: Baseline, moves: Mapping[str, str]) -> Baseline:
    def anew(ids: list[str]) -> list[str]:
        return [moves.get(case_id, case_id) for case_id in ids]

    held = {case.id for case in baseline.cases}
    moves = {old: new for old, new in moves.items() if new not in held}
    if not moves:
        return baseline
    return replace(
        baseline,
        cases=[replace(case, id=moves.get(case.id, case.id)) for case in baseline.cases],
        acceptances=[
            replace(one, cases=anew(one.cases), untimed_cases=anew(one.untimed_cases))
            for one in baseline.acceptances
        ],
    )
