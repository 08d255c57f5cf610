"""Filling Triton's cache with what measuring a case will ask for, in a helper process.

Helpers share the card, so nothing that they time is true. They are kept from timing, or an
autotuner would store a choice that the measured kernel then had to live with.
"""

from contextlib import suppress
from typing import Any

import torch

from kernelgate.measure import internals
from kernelgate.measure.cases.arguments import make_arguments
from kernelgate.measure.cases.calls import bind
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.discovery import USER_CODE_FAILURES
from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.measure.identity.autotuning import run_each_configuration


class _AskedForATime(BaseException):
    """No `Exception`, which an autotuner would take for a slow configuration."""


def fill_caches(case: Case, device: torch.device) -> None:
    """Any failure is left for the measurement to find and to report."""

    def run_all(_run: Any, tuner: Any, /, *arguments: Any, **options: Any) -> None:
        list(run_each_configuration(tuner, arguments, options))

    with (
        suppress(_AskedForATime, *USER_CODE_FAILURES),
        internals.wrapping_autotuners(run_all),
        internals.raising_in_events("elapsed_time", _AskedForATime),
    ):
        bind(case.kernel, make_arguments(case, TensorFactory(device, guarded=False)))()
