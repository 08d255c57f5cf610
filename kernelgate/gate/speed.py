"""Is a case slower, and is that the code's doing or the card's? See docs/gate.md."""

from collections.abc import Iterable, Sequence

from kernelgate.gate.judgement import Speed, Status, Verdict, status_of
from kernelgate.gate.limits import has_exact_threshold, set_threshold
from kernelgate.gate.pairs import Pair
from kernelgate.gate.reasons import Reason, TimeStep, Why
from kernelgate.records.methods import TRACED, UNTIMED, in_full, is_brief, marks_of
from kernelgate.records.schema import COPY, CaseResult, Device, Retrial, Timing, is_test
from kernelgate.settings import Settings

# Nothing that really moves a case's bytes does so in less than this share of a copy's time.
_LEAST_SHARE_OF_COPY_TIME = 0.5
# On H100s, copies have slowed by up to 5% on a quiet card, and by up to 42% on a shared one.
_LEAST_DISTURBANCE = 0.2
# From one process to the next, traced launches on an H100 have moved by up to half of this.
_TRACED_LAUNCH_SPREAD_US = 0.25


def time_threshold(accepted: CaseResult, device: Device, settings: Settings) -> float:
    """Widen the threshold by the baseline's noise. With tonight's, noise could hide a fault."""
    assert accepted.time
    least = set_threshold(accepted, device, settings)
    if has_exact_threshold(accepted, settings):
        return least
    return max(least, settings.noise_factor * _noise(accepted.time))


def room_between_cards(pair: Pair, settings: Settings) -> float:
    """The change in time up to which the card may be the cause."""
    return 0 if pair.on_same_card else settings.for_case(pair.now.id, "card_spread")


def is_noisy(result: CaseResult, device: Device, settings: Settings) -> bool:
    """Whether, as a baseline, its noise widens the threshold."""
    if device.is_interpreter or time_flaw(result, device):
        return False
    return time_threshold(result, device, settings) > set_threshold(result, device, settings)


def time_flaw(result: CaseResult, device: Device) -> Reason | None:
    """Why this time cannot be true, if so. Comparisons are written so that NaN fails them."""
    if device.is_interpreter:
        return None
    if result.method == UNTIMED:
        return Why.UNTIMED(text=result.why_untimed)
    if result.shared_card:
        return Why.SHARED_CARD()
    is_a_glance = is_brief(result.method) and COPY not in result.peers
    has_no_floor = is_a_glance or (is_test(result.id) and not result.bytes_moved)
    if device.is_host or has_no_floor:
        return None if result.time and result.time.median_us > 0 else Why.ZERO_TIME()
    copy = result.peers.get(COPY)
    if result.time is None or copy is None or not copy.median_us > 0:
        return Why.NO_TIME()
    if not result.time.median_us >= _LEAST_SHARE_OF_COPY_TIME * copy.median_us:
        return Why.BELOW_THE_FLOOR(time_us=result.time.median_us, copy_us=copy.median_us)
    return None


def disturbances(pairs: Iterable[Pair]) -> dict[str, float]:
    """Give, for each card that was busy, the most that a case and its copy both slowed.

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
    step = TimeStep(pair.before.time.median_us, pair.now.time.median_us)
    threshold = time_threshold(pair.before, pair.run.device, settings)
    spread = settings.for_case(pair.now.id, "card_spread")
    verdict, why = _first_verdict(pair, step.change, threshold, spread, disturbance, settings)
    if (retrial := pair.retrial) and not retrial.obstacle:
        verdict, why = _second_verdict(pair, retrial, sampled, step.before_us, threshold, spread)
    elif retrial and status_of(verdict) is Status.PASSED:
        # It was a suspect, so this time alone does not clear it.
        verdict = Verdict.NOT_COMPARABLE
        why.append(Why.SUSPECT_NOT_CLEARED(text=retrial.obstacle))
    elif retrial and pair.is_unsettled and step.change <= threshold + spread:
        verdict = Verdict.NOT_COMPARABLE
        why.append(Why.CARD_NOT_RULED_OUT(text=retrial.obstacle))
    elif retrial:
        why.append(Why.FIRST_VERDICT_STANDS(text=retrial.obstacle))
    if is_widened := is_noisy(pair.before, pair.run.device, settings):
        why.append(
            Why.WIDENED_BY_NOISE(usual=set_threshold(pair.before, pair.run.device, settings))
        )
    time = Why.TIME(step=step, marks=marks_of(pair.now.method), threshold=threshold)
    reasons = () if verdict is Verdict.PASS and not why else (time, *why)
    return Speed(verdict, reasons, step.change, threshold, is_widened=is_widened)


def _first_verdict(
    pair: Pair,
    change: float,
    threshold: float,
    spread: float,
    disturbance: float,
    settings: Settings,
) -> tuple[Verdict, list[Reason]]:
    if abs(change) <= threshold:
        return Verdict.PASS, []
    is_unchanged = pair.has_same_work and not pair.upgrades()
    only_the_card = is_unchanged and pair.on_another_card
    if only_the_card and change <= spread:  # however much faster, it is no gain of the code's
        return Verdict.PASS, [Why.SAME_WORK_ON_ANOTHER_CARD()]
    room = max(threshold, spread) if only_the_card else threshold
    if is_unchanged and abs(change) <= room + _spread_of_traces(pair.before, settings):
        return Verdict.PASS, [Why.SAME_WORK_IN_ANOTHER_TRACE()]
    if change < 0:
        return Verdict.FASTER, []
    if trouble := card_trouble(pair, change, threshold):
        return Verdict.NOT_COMPARABLE, [trouble]
    if change <= disturbance:
        return Verdict.NOT_COMPARABLE, [Why.DISTURBED(change=disturbance)]
    if only_the_card:
        return Verdict.NOT_COMPARABLE, [Why.SAME_WORK_ON_A_SLOW_CARD()]
    return Verdict.SLOWER, []


def _spread_of_traces(accepted: CaseResult, settings: Settings) -> float:
    """The share by which its time can differ between processes, though its rounds agree."""
    assert accepted.time
    if in_full(accepted.method) != TRACED or has_exact_threshold(accepted, settings):
        return 0
    return max(accepted.relaunches, 1) * _TRACED_LAUNCH_SPREAD_US / accepted.time.median_us


def card_trouble(pair: Pair, change: float, threshold: float) -> Reason | None:
    """Why a slower time may be the card's doing, if the records show a reason."""
    assert pair.now.time
    if causes := pair.new_throttling():
        return Why.THROTTLED(causes=causes)
    copy_change = _copy_change(pair)
    if copy_change > threshold and (1 + change) / (1 + copy_change) <= 1 + threshold:
        return Why.COPY_SLOWED(change=copy_change)
    noise = _noise(pair.now.time)
    return Why.SCATTERED(noise=noise) if noise > change else None


def _second_verdict(
    pair: Pair,
    retrial: Retrial,
    sampled: Speed | None,
    accepted_us: float,
    threshold: float,
    spread: float,
) -> tuple[Verdict, list[Reason]]:
    assert retrial.time
    assert retrial.baseline_time
    step = TimeStep(retrial.baseline_time.median_us, retrial.time.median_us)
    if not min(step) > 0:
        return Verdict.NOT_COMPARABLE, [Why.RETRIED_WITH_ZERO()]
    why = _retried(retrial, (sampled and sampled.reasons) or [Why.TIME_STEP(step=step)])
    # What the old code was given too cannot explain a difference between the two sides.
    restored = [one for one in pair.upgrades() if one.name in retrial.restored]
    shared = [one for one in pair.upgrades() if one not in restored]
    verdict = sampled.verdict if sampled else Verdict.SLOWER if step.change > threshold else None
    if verdict is Verdict.SLOWER and restored and pair.is_surely_only_upgraded:
        return verdict, [*why, Why.CAUSE_IS_THE_UPGRADE(upgrades=restored)]
    if verdict and status_of(verdict) is not Status.PASSED:
        return verdict, why
    if (since_accepted := step.now_us / accepted_us - 1) <= threshold:
        return Verdict.FASTER if step.change < -threshold else Verdict.PASS, why
    like_another_card = max(step) / accepted_us - 1 <= spread
    is_troubled = card_trouble(pair, since_accepted, threshold) is not None
    verdict, cause = _why_both_are_slow(pair, bool(shared), like_another_card, is_troubled)
    return verdict, [*why, cause(upgrades=shared)]


def _retried(retrial: Retrial, found: Sequence[Reason]) -> list[Reason]:
    if versions := [f"{name} {version}" for name, version in retrial.restored.items()]:
        return [Why.RETRIED_WITH_ITS_PACKAGES(versions=versions, found=found)]
    lack = [Why.NOT_RESTORED(text=retrial.unrestored)] if retrial.unrestored else []
    return [*lack, Why.RETRIED(found=found)]


def _why_both_are_slow(
    pair: Pair, shares_an_upgrade: bool, like_another_card: bool, is_troubled: bool
) -> tuple[Verdict, Why]:
    if pair.new_throttling() and not like_another_card:
        return Verdict.NOT_COMPARABLE, Why.CARD_IS_THROTTLED
    if not shares_an_upgrade:
        if not like_another_card:
            return Verdict.NOT_COMPARABLE, Why.CARD_IS_SLOW
        if pair.on_same_card and not pair.before.work_digest:
            return Verdict.NOT_COMPARABLE, Why.CAUSE_IS_OUTSIDE
        return Verdict.PASS, Why.CAUSE_IS_THE_CARD
    if (like_another_card and not pair.on_same_card) or is_troubled:
        return Verdict.NOT_COMPARABLE, Why.CAUSE_IS_CARD_OR_UPGRADE
    return Verdict.SLOWER, Why.CAUSE_IS_THE_UPGRADE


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
