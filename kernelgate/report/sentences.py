"""The words for each of the gate's reasons."""

import math
from collections.abc import Iterable
from string import Formatter
from typing import Any

from kernelgate.gate.costs import Cost
from kernelgate.gate.drift import Drift
from kernelgate.gate.reasons import Reason, Remark, TimeStep, Upgrade, Why
from kernelgate.report.units import describe_step

_MOST_NAMES = 3
_SPELLINGS = {"triton": "Triton", "python": "Python"}
_BITS = "{output}: other bits; relative L2 error {before:.3g} → {now:.3g}"
_NO_FIGURE = "Accept a run of the baseline's code, or this one"
# One that begins with a comma or a colon continues the sentence before it.
TEMPLATES = {
    Why.OTHER_DEVICE: "{other} is for {device}",
    Why.OTHER_INPUTS: "its inputs differ from {other}'s",
    Why.OTHER_OUTPUTS: "its outputs are {now!r}, {other}'s {before!r}",
    Why.OTHER_METHOD: "timed by {now}, but {other} by {before}",
    Why.OTHER_HOST: "timed with {now}, but {other} with {before}",
    Why.BAD_OUTCOME: "its outcome is {outcome}",
    Why.NOTHING_CHECKED: "no output was checked",
    Why.SHARED_CARD: "another process kept using the card, which can hide a slowdown",
    Why.ZERO_TIME: "the time is not above zero",
    Why.NO_TIME: "the time or the copy floor was not measured",
    Why.UNTIMED: "it is not timed: {text}",
    Why.BELOW_THE_FLOOR: "{time_us:.2f} µs is far below the copy floor of {copy_us:.2f} µs, so "
    "work escaped the timer or bytes_moved is too high",
    Why.IN_THE_BASELINE: "in the baseline, {flaw}",
    Why.OLDER_THAN_ITS_BASELINE: "its latest run that can be read is older than its baseline",
    Why.NOT_RUN: "in the baseline, but not in this run",
    Why.SKIPPED: "in the baseline, but {text}",
    Why.TIME: "{step} ({marks:before}{step.change:+z.1%}, threshold {threshold:share})",
    Why.SAME_WORK_ON_ANOTHER_CARD: ", from the baseline's very launches on another card",
    Why.SAME_WORK_IN_ANOTHER_TRACE: ", from the baseline's very launches, within a trace's noise",
    Why.SAME_WORK_ON_A_SLOW_CARD: ", from the baseline's very launches: this card is slow",
    Why.THROTTLED: ", but the card is throttled ({causes})",
    Why.COPY_SLOWED: ", but a plain copy slowed too ({change:+.1%}): the card is busy or throttled",
    Why.SCATTERED: ", but its rounds scatter by {noise:.0%}: the machine is busy",
    Why.DISTURBED: ", but another case and its plain copy both slowed by {change:.0%}: the card "
    "was busy during this run",
    Why.WIDENED_BY_NOISE: "noise in the baseline widened the threshold from {usual:share}",
    Why.SAMPLED_TIME: "time {interval.change:+z.2%} ({confidence:.0%} interval {interval}, from "
    "{interval.pairs} pairs; threshold {threshold:share})",
    Why.HELD_TO_THE_USUAL: "too noisy for that, so held to {usual:share}",
    Why.TOO_NOISY: "too noisy to decide: the machine is busy",
    Why.TIME_STEP: "{step} ({step.change:+z.1%})",
    Why.RETRIED: "in turn with the baseline's commit on this card, {found:sentence}",
    Why.RETRIED_WITH_ITS_PACKAGES: "in turn with the baseline's commit and its {versions} on this "
    "card, {found:sentence}",
    Why.NOT_RESTORED: "both sides had today's packages, since {text}",
    Why.RETRIED_WITH_ZERO: "measured again, a time was zero",
    Why.CARD_IS_THROTTLED: ": the card is throttled",
    Why.CARD_IS_SLOW: ": the card is busy or slow",
    Why.CAUSE_IS_OUTSIDE: ": the cause is outside the repository",
    Why.CAUSE_IS_THE_CARD: ": the difference is the card's",
    Why.CAUSE_IS_CARD_OR_UPGRADE: ": the cause is the card or {upgrades}",
    Why.CAUSE_IS_THE_UPGRADE: ": the cause is {upgrades}",
    Why.SUSPECT_NOT_CLEARED: "its code changed, and it could not be measured again, since {text}",
    Why.CARD_NOT_RULED_OUT: "this may be the card's, and it was not measured again, since {text}",
    Why.FIRST_VERDICT_STANDS: "not measured again, since {text}, so the first verdict stands",
    Why.COST: "{cost} ({cost.change:growth}, threshold {cost.threshold:share})",
    Why.COST_STEP: "{cost}",
    Why.COST_ON_A_SLOWER_HOST: "{cost} ({cost.change:growth} after allowing for a slower host, "
    "threshold {cost.threshold:share})",
    Why.DRIFT: "{output}: {drift}",
    Why.WORST_ELEMENT: "{worst}",
    Why.OTHER_BITS: "{output}: other bits",
    Why.OTHER_BITS_WITHIN_THRESHOLD: _BITS + " ({change:+z.1%}, allowed {allowed:+.1%})",
    Why.OTHER_BITS_WITHIN_SPREAD: _BITS + ", which is within what it varies by from call to call",
    Why.OTHER_BITS_WITHIN_ROUNDING: _BITS + ", which rounding explains",
    Why.MASKS_NOT_COUNTED: "{output}: the baseline's errors count its mask values. " + _NO_FIGURE,
    Why.ZEROS_NOT_COUNTED: "{output}: {zeros} elements are wrongly zero, and the baseline has no "
    "such count. " + _NO_FIGURE,
    Why.REDECLARED: "the case itself changed: {changes}",
    Why.AGAINST_STORED: "against its stored baseline: {found:sentence}",
    Why.NEW_IN_BRANCH: "new, and {is_checked:right|it runs} here",
    Why.MENDED_IN_BRANCH: "{outcome} at the base, and {is_checked:right|it runs} here",
    Why.ACCEPTED_IN_BRANCH: "accepted in this branch: “{text}”",
    Why.BEYOND_ACCEPTANCE: ", but against that it is {verdict}: {found:sentence}",
    Why.REMOVED_AND_ACCEPTED: "removed; accepted in this branch: “{text}”",
    Why.REMOVED_UNGATED: "removed, and no baseline had it",
    Why.REMOVED_UNACCEPTED: "removed, but no `kernelgate accept` in this branch drops it",
    Why.SKIPPED_IN_BRANCH: "it ran at the base, but is {text}",
    Why.DECLARED_BUT_NOT_RUN: "it ran at the base and is in the source, but did not run",
    Why.LOOSENED: "{limit} {before:limit} → {now:limit} for {cases:some}",
    Why.LOOSENING_NEEDS_ACCEPTING: "To loosen them, run `kernelgate bench`, and commit a "
    "`kernelgate accept --case ID`.",
    Why.PACKAGE: "{upgrade}",
    Why.KERNEL_SOURCE: "kernel source",
    Why.DEFINITIONS: "kernel source ({names:some} in {file})",
    Why.OTHER_CODE_IN_FILES: "other code in its files",
    Why.SOURCE_FILES: "source files",
    Why.CONFIGURATION: "autotuned configuration of {kernel} {before} → {now}",
    Why.OTHER_KERNELS: "compiled code ({before:sum} → {now:sum})",
    Why.COMPILED_CODE: "compiled code of {kernel}",
    Why.LAUNCH_ARGUMENTS: "launch grid or arguments",
    Why.BINARY: "binary or launches of its other kernels",
    Why.OTHER_DEVICE_WORK: "device work besides its Triton kernels",
    Why.REFERENCE: "reference",
    Why.BYTES_MOVED: "bytes_moved {before:,} → {now:,}",
    Why.LIMIT: "{limit} {before:limit} → {now:limit}",
    Why.FIGURE: "{name} {before} → {now}",
    Why.CLOCK: "{name} clock {before} → {now} MHz",
    Why.THROTTLING: "throttled by {cause}",
    Why.NO_LAUNCH: "in the baseline, but launches nothing now",
    Why.NEW_AND_SPILLS: "{now.label} is new, and spills {now.spill_bytes} bytes",
    Why.WORSE_CODE: "{now.label}: {faults:sentence} (registers {before.registers} → "
    "{now.registers})",
    Why.NARROWER_ACCESS: "its widest {access} narrowed from {before} to {now} bytes",
    Why.MORE_SPILLS: "spills grew from {before} to {now} bytes",
    Why.SINCE_THE_MERGE_BASE: "since the merge base, {fault}",
    Why.BORROWED_BASELINE: "This run with {own.label} is judged against {other.label}'s figures.",
    Why.UNSETTLED_CASES: "Cases with other code than the baseline's, timed on another card: "
    "{count}. Cards differ by a few per cent, so measure these with `kernelgate bench`, which "
    "rules that out.",
    Why.UNTIMED_TESTS: "The errors of {cases:first} are gated, but not the time: {text}.",
    Why.UNGATED_COST: "Cases whose {metric.name} is not gated, since their baseline lacks it: "
    "{count}. `kernelgate accept` adds it.",
    Why.PEER_FAILED: "The peer {peer!r} could not be timed for {cases:first}: {text}",
    Why.PEERS_FAILED: "The peers could not be timed for {cases:first}: {text}",
    Why.TESTS_SKIPPED: "{cases:first}: {text}",
    Why.IDLE_OVERRIDE: "The override {pattern!r} in pyproject.toml matches no case on this card.",
    Why.NEVER_RUN: "Cases of the baseline that no committed run has: {count}.",
}


def words(*remarks: Remark | None) -> str:
    """Word the remarks as one sentence."""
    sentence = ""
    for one in filter(None, remarks):
        continues = isinstance(one, Reason) and TEMPLATES[one.why][0] in ",:"
        sentence += ("" if continues or not sentence else "; ") + _WORDS.word(one)
    return sentence


def each_in_words(remarks: Iterable[Remark]) -> list[str]:
    return list(map(_WORDS.word, remarks))


def listed(remarks: Iterable[Remark]) -> str:
    return ", ".join(each_in_words(remarks))


def some_of(names: list[str], most: int = _MOST_NAMES) -> str:
    others = len(names) - most
    return ", ".join(names[:most]) + (f" and {others} more" if others > 0 else "")


class _Words(Formatter):
    def word(self, value: Any) -> str:
        match value:
            case Reason(why, facts):
                return self.vformat(TEMPLATES[why], (), facts)
            case TimeStep():
                return describe_step(*value)
            case Upgrade(name, before, now):
                return f"{_SPELLINGS.get(name, name)} {before} → {now}"
            case Cost(metric, before, now):
                return f"{metric.name} {metric.show(before)} → {metric.show(now)} {metric.unit}"
            case Drift(figure, _, None):
                return f"{figure} is no longer finite"
            case Drift(figure, before, now):
                form = "d" if isinstance(now, int) else ".3g"
                return f"{figure} grew from {before:{form}} to {now:{form}}"
            case list() | tuple():
                return ", ".join(map(self.word, value))
        return str(value)

    def format_field(self, value: Any, form: str) -> str:
        match form:
            case "":
                return self.word(value)
            case "sentence":
                return words(*value)
            case "share":
                return f"{value * 100:.3g}%"
            case "growth":
                return f"{value:+.0%}" if value < math.inf else "from nothing"
            case "limit":
                return "none" if value is None else f"{value:g}"
            case "before":
                return "".join(f"{one}, " for one in value)
            case "sum":
                return " + ".join(value)
            case "some" | "first":
                return some_of(value, 1 if form == "first" else _MOST_NAMES)
            case _ if "|" in form:
                return form.split("|")[not value]
        return format(value, form)


_WORDS = _Words()
