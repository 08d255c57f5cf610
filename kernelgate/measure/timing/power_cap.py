"""Letting the card regain its clock after heavy work, such as a case's reference."""

import time

import pynvml
import torch

from kernelgate.measure.environment import read_clocks
from kernelgate.records.schema import Clocks

_POLL_SECONDS, _MOST_SECONDS = 0.02, 3.0
_is_always_capped = False  # as some cards say they are, even when idle


def rest_while_capped(device: torch.device) -> None:
    """The cap outlasts such work by half a second, and can cost a short call 28% (H100, H200)."""
    global _is_always_capped
    until = time.monotonic() + _MOST_SECONDS
    while is_capped_for_now(read_clocks(device)):
        time.sleep(_POLL_SECONDS)
        _is_always_capped = time.monotonic() > until


def is_capped_for_now(clocks: Clocks | None) -> bool:
    is_capped = clocks and clocks.throttle_reasons & pynvml.nvmlClocksEventReasonSwPowerCap
    return bool(is_capped) and not _is_always_capped
