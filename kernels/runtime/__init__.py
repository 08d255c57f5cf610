"""How a public function is called: operators, planning, replays and launching."""

from .hardware import INTERPRETED

if INTERPRETED:
    from .interpreter.repairs import repair

    repair()
