"""Letting the card regain its clock after heavy work, such as a case's reference."""

import time

import pynvml
import torch

from kernelgate.measure.environment import read_clocks

_POLL_SECONDS, _MOST_SECONDS = 0.02, 3.0
_is_always_capped = False  # as some cards say they are, even when idle


def rest_while_capped(device: torch.device) -> None:
    """The cap outlasts such work by half a second, and can cost a short call 28% (H100, H200)."""
    global _is_always_capped
    until = time.monotonic() + _MOST_SECONDS
    while not _is_always_capped and _is_capped(device):
        time.sleep(_POLL_SECONDS)
        _is_always_capped = time.monotonic() > until


def _is_capped(device: torch.device) -> bool:
    clocks = read_clocks(device)
    return bool(clocks and clocks.throttle_reasons & pynvml.nvmlClocksEventReasonSwPowerCap)
