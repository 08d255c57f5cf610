"""Is a case slower, and is that the code's doing or the card's? See docs/gate.md."""

from collections.abc import Iterable

from kernelgate.gate.judgement import Speed, Status, Verdict, status_of
from kernelgate.gate.pairs import Pair
from kernelgate.gate.units import describe_step
from kernelgate.records.methods import is_brief, marks_of
from kernelgate.records.schema import COPY, CaseResult, Device, Retrial, Timing, is_test
from kernelgate.settings import Settings

# Nothing that really moves a case's bytes does so in less than this share of a copy's time.
_LEAST_SHARE_OF_COPY_TIME = 0.5
# On H100s, copies have slowed by up to 5% on a quiet card, and by up to 42% on a shared one.
_LEAST_DISTURBANCE = 0.2


def time_threshold(accepted: CaseResult, device: Device, settings: Settings) -> float:
    """From the baseline's noise alone. With tonight's, a noisy night could hide a fault."""
    assert accepted.time
    least = set_threshold(accepted, device, settings)
    if settings.override(accepted.id, "time_threshold") is not None:
        return least
    return max(least, settings.noise_factor * _noise(accepted.time))


def set_threshold(accepted: CaseResult, device: Device, settings: Settings) -> float:
    """As the settings have it, before noise widens it."""
    assert accepted.time
    if (chosen := settings.override(accepted.id, "time_threshold")) is not None:
        return chosen
    if device.is_host:
        return settings.host_time_threshold
    is_short = accepted.time.median_us < settings.short_case_us
    return settings.short_time_threshold if is_short else settings.time_threshold


def room_between_cards(pair: Pair, settings: Settings) -> float:
    """The change in time up to which the card may be the cause."""
    return 0 if pair.on_same_card else settings.for_case(pair.now.id, "card_spread")


def is_noisy(result: CaseResult, device: Device, settings: Settings) -> bool:
    """Whether, as a baseline, its noise widens the threshold."""
    if device.is_interpreter or time_flaw(result, device):
        return False
    return time_threshold(result, device, settings) > set_threshold(result, device, settings)


def time_flaw(result: CaseResult, device: Device) -> str:
    """Why this time cannot be true, if so. Comparisons are written so that NaN fails them."""
    if device.is_interpreter:
        return ""
    if result.shared_card:
        return "another process kept using the card, which can hide a slowdown"
    is_a_glance = is_brief(result.method) and COPY not in result.peers
    has_no_floor = is_a_glance or (is_test(result.id) and not result.bytes_moved)
    if device.is_host or has_no_floor:
        return "" if result.time and result.time.median_us > 0 else "the time is not above zero"
    copy = result.peers.get(COPY)
    if result.time is None or copy is None or not copy.median_us > 0:
        return "the time or the copy floor was not measured"
    if not result.time.median_us >= _LEAST_SHARE_OF_COPY_TIME * copy.median_us:
        return (
            f"{result.time.median_us:.2f} µs is far below the copy floor of {copy.median_us:.2f} "
            "µs, so work escaped the timer or bytes_moved is too high"
        )
    return ""


def disturbances(pairs: Iterable[Pair]) -> dict[str, float]:
    """For each card that was plainly busy in a run, the most that a case and its copy both slowed.

    Another process's work comes and goes, so it can slow a kernel and spare that kernel's copy.
    """
    worst: dict[str, float] = {}
    for pair in pairs:
        now, before, card = pair.now.time, pair.before.time, pair.cards[1]
        if now and before and before.median_us > 0:
            both = min(_copy_change(pair), now.median_us / before.median_us - 1)
            if both > worst.get(card, _LEAST_DISTURBANCE):
                worst[card] = both
    return worst


def judge_speed(pair: Pair, settings: Settings, disturbance: float, sampled: Speed | None) -> Speed:
    """`sampled` is what the samples of its retrial say."""
    assert pair.now.time
    assert pair.before.time
    now, before = pair.now.time.median_us, pair.before.time.median_us
    change = now / before - 1
    threshold = time_threshold(pair.before, pair.run.device, settings)
    spread = settings.for_case(pair.now.id, "card_spread")
    verdict, why = _first_verdict(pair, change, threshold, spread, disturbance)
    if (retrial := pair.retrial) and not retrial.obstacle:
        verdict, why = _second_verdict(pair, retrial, sampled, before, threshold, spread)
    elif retrial and status_of(verdict) is Status.PASSED:
        # It was a suspect, so this time alone does not clear it.
        verdict = Verdict.NOT_COMPARABLE
        why += f"; its code changed, and it could not be measured again, since {retrial.obstacle}"
    elif retrial and pair.is_unsettled and change <= threshold + spread:
        verdict = Verdict.NOT_COMPARABLE
        why += f"; this may be the card's, and it was not measured again, since {retrial.obstacle}"
    elif retrial:
        why += f"; not measured again, since {retrial.obstacle}, so the first verdict stands"
    if is_widened := is_noisy(pair.before, pair.run.device, settings):
        usual = set_threshold(pair.before, pair.run.device, settings)
        why += f"; noise in the baseline widened the threshold from {usual * 100:.3g}%"
    marks = "".join(f"{mark}, " for mark in marks_of(pair.now.method))
    size = f"{marks}{change:+z.1%}, threshold {threshold * 100:.3g}%"
    shown = f"{describe_step(before, now)} ({size}){why}"
    reason = "" if verdict is Verdict.PASS and not why else shown
    return Speed(verdict, reason, change, threshold, is_widened=is_widened)


def _first_verdict(
    pair: Pair, change: float, threshold: float, spread: float, disturbance: float
) -> tuple[Verdict, str]:
    if abs(change) <= threshold:
        return Verdict.PASS, ""
    only_the_card = pair.on_another_card and pair.has_same_work and not pair.toolchain_changes()
    if only_the_card and abs(change) <= spread:
        return Verdict.PASS, ", from the baseline's very launches on another card"
    if change < 0:
        return Verdict.FASTER, ""
    if trouble := card_trouble(pair, change, threshold):
        return Verdict.NOT_COMPARABLE, f", but {trouble}"
    if change <= disturbance:
        why = f"another case and its plain copy both slowed by {disturbance:.0%}"
        return Verdict.NOT_COMPARABLE, f", but {why}: the card was busy during this run"
    if only_the_card:
        return Verdict.NOT_COMPARABLE, ", from the baseline's very launches: this card is slow"
    return Verdict.SLOWER, ""


def card_trouble(pair: Pair, change: float, threshold: float) -> str:
    """Why a slower time may be the card's doing, if the records show a reason."""
    now = pair.now
    assert now.time
    if reasons := pair.new_throttling():
        return f"the card is throttled ({', '.join(reasons)})"
    copy_change = _copy_change(pair)
    if copy_change > threshold and (1 + change) / (1 + copy_change) <= 1 + threshold:
        return f"a plain copy slowed too ({copy_change:+.1%}): the card is busy or throttled"
    if _noise(now.time) > change:
        return f"its rounds scatter by {_noise(now.time):.0%}: the machine is busy"
    return ""


def _second_verdict(
    pair: Pair,
    retrial: Retrial,
    sampled: Speed | None,
    accepted_us: float,
    threshold: float,
    spread: float,
) -> tuple[Verdict, str]:
    assert retrial.time
    assert retrial.baseline_time
    old, new = retrial.baseline_time.median_us, retrial.time.median_us
    if not (old > 0 and new > 0):
        return Verdict.NOT_COMPARABLE, "; measured again, a time was zero"
    change = new / old - 1
    why = "; in turn with the baseline's commit on this card, "
    why += (sampled and sampled.reason) or f"{describe_step(old, new)} ({change:+z.1%})"
    if sampled and status_of(sampled.verdict) is not Status.PASSED:
        return sampled.verdict, why
    if not sampled and change > threshold:
        return Verdict.SLOWER, why
    if new / accepted_us - 1 <= threshold:
        return Verdict.FASTER if change < -threshold else Verdict.PASS, why
    # The old code is slow too. It ran with today's toolchain, which therefore is not cleared.
    like_another_card = max(old, new) / accepted_us - 1 <= spread
    if pair.new_throttling() and not like_another_card:
        return Verdict.NOT_COMPARABLE, f"{why}: the card is throttled"
    if not pair.toolchain_changes():
        if not like_another_card:
            return Verdict.NOT_COMPARABLE, f"{why}: the card is busy or slow"
        if pair.on_same_card and not pair.before.work_digest:
            return Verdict.NOT_COMPARABLE, f"{why}: the cause is outside the repository"
        return Verdict.PASS, f"{why}: the difference is the card's"
    if (like_another_card and not pair.on_same_card) or card_trouble(
        pair, new / accepted_us - 1, threshold
    ):
        return Verdict.NOT_COMPARABLE, f"{why}: the cause is the card or the toolchain"
    return Verdict.SLOWER, f"{why}: the cause is the toolchain"


def _copy_change(pair: Pair) -> float:
    """Zero unless the same copy was timed in the same way on both sides."""
    now, before = pair.now, pair.before
    copy, earlier = now.peers.get(COPY), before.peers.get(COPY)
    is_alike = (now.bytes_moved, now.method) == (before.bytes_moved, before.method)
    if not (is_alike and copy and earlier and earlier.median_us > 0):
        return 0
    return copy.median_us / earlier.median_us - 1


def _noise(timing: Timing) -> float:
    return timing.iqr_us / timing.median_us
