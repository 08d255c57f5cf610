"""Does a measurement show a given fault? `bisect` and the history both ask here."""

from kernelgate.gate.judgement import CaseVerdict, Status, Verdict


def shows_fault(case: CaseVerdict, fault: Verdict) -> bool | None:
    """Give `None` if it cannot tell, as a crash or a busy card cannot about speed."""
    speed = case.speed.verdict if case.speed else None
    # A case has one verdict, so a slowdown or a cost may lie behind another.
    if fault in (case.verdict, speed, *case.costs_grown):
        return True
    if case.result is None:
        return None
    match fault:
        case Verdict.SLOWER:
            can_tell = speed not in (None, Verdict.NOT_COMPARABLE)
        case Verdict.CRASHED:
            can_tell = case.result.outcome in ("ok", "wrong")
        case Verdict.WRONG:
            can_tell = case.result.outcome == "ok"
        case Verdict.MISSING:
            can_tell = True
        case _:
            was_compared = speed is not None or case.status is not Status.UNJUDGED
            can_tell = case.result.outcome == "ok" and was_compared
    return False if can_tell else None
