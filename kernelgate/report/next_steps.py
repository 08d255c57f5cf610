"""What to do about a judgement. Each command stands apart, so that it can be copied."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernelgate.gate.judgement import CaseVerdict, Judgement, Status, Verdict
from kernelgate.gate.reasons import Why
from kernelgate.history.changes import Change
from kernelgate.history.spans import Span
from kernelgate.records.methods import UNTIMED
from kernelgate.records.schema import CaseResult, Commit
from kernelgate.records.scripts import is_whole_script, script_of
from kernelgate.records.toolchains import toolchain_of
from kernelgate.report.attention import needing_attention

_NO_PACKAGES = "runtime", "driver"
_FAULTS = Verdict.WRONG, Verdict.CRASHED
_LOSSES = Verdict.SLOWER, Verdict.DRIFT, Verdict.MORE_MEMORY, Verdict.MORE_HOST_COST


class NextStep(NamedTuple):
    advice: str
    command: str = ""


def accept_command(run: Path | None, store: Path | None, reason: str = "TEXT") -> str:
    return _command("accept", *filter(None, [run]), *_store_flag(store), "--reason", reason)


def steps_against_baseline(
    judgement: Judgement, run: Path | None, store: Path | None
) -> list[NextStep]:
    """`run` and `store` are as the user named them."""
    accept, worst, steps = accept_command(run, store), _worst_case(judgement), []
    ours, theirs = toolchain_of(judgement.run).label, judgement.borrowed_from
    if worst and is_whole_script(worst.id):
        return _after_a_failed_script(worst)
    if worst and worst.verdict in (*_FAULTS, *_LOSSES):
        store_flag = _store_flag(store)
        if not judgement.run.device.is_host:
            explain = _command("explain", *store_flag, *_case_arguments(worst.id, worst.result))
            steps.append(NextStep("To see what changed in the worst:", explain))
            steps += _bisecting(worst, store_flag)
        elif theirs:
            steps.append(NextStep(f"To see if {ours} is the cause, measure with {theirs.label}."))
    if worst is None:
        steps += _after_a_pass(judgement, accept_command(run, store, "First baseline"), accept)
    elif advice := _when_to_accept(worst.verdict):
        kept = f", as a baseline for {ours} beside {theirs.label}'s" if theirs else ""
        steps.append(NextStep(f"{advice} accept this run{kept}:", accept))
    elif worst.verdict is Verdict.MISDECLARED:
        steps.append(NextStep("Correct the declaration, and measure again."))
    commit = judgement.run.commit
    if commit and commit.dirty and any(step.command for step in steps):
        steps.insert(0, NextStep("First commit your changes, and measure again."))
    return steps


def steps_between_commits(
    judgement: Judgement, old: Commit, new: Commit, side_flags: Sequence[str] = ()
) -> list[NextStep]:
    worst = _worst_case(judgement)
    if worst is None or worst.verdict not in (*_FAULTS, *_LOSSES):
        return []
    if is_whole_script(worst.id):
        return _after_a_failed_script(worst)
    if worst.is_shared:
        advice = "The base has this loss too, as after an upgrade of a package. If it is meant,"
        return [NextStep(f"{advice} run `bench` and accept it:", accept_command(None, None))]
    ends = old.id[:12], new.id[:12]
    explain = _command("explain", *side_flags, *_case_arguments(worst.id, worst.result), *ends)
    commits = [f"--good={ends[0]}", f"--bad={ends[1]}"] if old.id != new.id else None
    return [NextStep("To see what changed in the worst:", explain), *_bisecting(worst, commits)]


def narrowing(change: Change) -> NextStep | None:
    """Say how to get closer to the cause of a step in the history."""
    pair, span = change.pair, Span.of(change.pair)
    if not (span.before and span.after):
        return None
    ends, case = (span.before.id[:12], span.after.id[:12]), _case_arguments(pair.now.id, pair.now)
    if pair.run.device.is_host:  # its benchmarks are not ours to run
        search = NextStep(
            "To find the commit:", shlex.join(["git", "bisect", "start", *ends[::-1]])
        )
        return None if span.is_empty or span.is_one_commit else search
    # `-k` takes an expression, in which most punctuation means something else.
    only = [f"-k={pair.now.id}"] if re.fullmatch(r"\w[\w:+.\[\]/-]*", pair.now.id) else []
    upgrades = [one for one in pair.upgrades() if one.name not in _NO_PACKAGES]
    if upgrades and pair.is_only_upgraded:
        name, before, now = upgrades[0]
        if change.is_loss:
            releases = f"--package={name}", f"--good={before}", f"--bad={now}"
            return NextStep("To find the release:", _command("bisect", *releases, *case))
        sides = f"--with-a={name}=={before}", f"--with-b={name}=={now}"
        return NextStep("To see what changed:", _command("explain", *sides, *case, *ends))
    if pair.code_changed is False:
        return NextStep("To rule out the card:", _command("compare", *only, *ends))
    if span.is_one_commit or span.is_empty:
        return NextStep("To see what changed:", _command("explain", *case, *ends))
    if change.is_loss:
        commits = f"--good={ends[0]}", f"--bad={ends[1]}"
        return NextStep("To find the commit:", _command("bisect", *commits, *case))
    backfill = _command("backfill", "--no-peers", "--record", *only, "..".join(ends))
    return NextStep("To measure the commits in between:", backfill)


def _bisecting(worst: CaseVerdict, among_commits: Sequence[object] | None) -> list[NextStep]:
    """Search the commits, if there are any, and the releases of a package that changed."""
    steps = []
    if among_commits is not None and not worst.is_only_upgraded:
        bisect = _command("bisect", *among_commits, *_case_arguments(worst.id, worst.result))
        steps.append(NextStep("To find the commit behind it:", bisect))
    upgrades = [one.facts["upgrade"] for one in worst.changed if one.why is Why.PACKAGE]
    for name, before, now in [one for one in upgrades if one.name not in _NO_PACKAGES][:1]:
        releases = f"--package={name}", f"--good={before}", f"--bad={now}"
        bisect = _command("bisect", *releases, *_case_arguments(worst.id, worst.result))
        steps.append(NextStep(f"To find the release of {name} behind it:", bisect))
    return steps


def _after_a_failed_script(worst: CaseVerdict) -> list[NextStep]:
    advice = "Mend the script, give it its arguments, or take it out of `scripts`. To run it alone:"
    return [NextStep(advice, f"python {script_of(worst.id)}")]


def _worst_case(judgement: Judgement) -> CaseVerdict | None:
    return next((x for x in needing_attention(judgement) if x.status is not Status.PASSED), None)


def _when_to_accept(verdict: Verdict) -> str:
    if verdict in _LOSSES:
        return "If every loss is meant,"
    if verdict is Verdict.MISSING:
        return "If the missing cases are meant to go,"
    if verdict is Verdict.NOT_COMPARABLE:
        return "If the card was busy, measure again. If the cases changed on purpose,"
    return ""


def _after_a_pass(judgement: Judgement, accept_first: str, accept: str) -> list[NextStep]:
    if Verdict.NEW in judgement.verdicts:
        where = judgement.run.device.label
        return [
            NextStep(
                f"New cases are not gated on {where} until they have a baseline:", accept_first
            )
        ]
    if judgement.borrowed_from:
        return [
            NextStep(f"To give {toolchain_of(judgement.run).label} a baseline of its own:", accept)
        ]
    if Verdict.FASTER in judgement.verdicts:
        return [NextStep("To protect the gain, accept this run:", accept)]
    return []


def _store_flag(store: Path | None) -> list[object]:
    return ["--store", store] if store else []


def _case_arguments(case_id: str, result: CaseResult | None) -> list[str]:
    flags = ["--plain-tests"] if result and (result.relaunches or result.method == UNTIMED) else []
    return [*flags, *(["--"] if case_id.startswith("-") else []), case_id]


def _command(*words: object) -> str:
    return shlex.join(["kernelgate", *map(str, words)])
