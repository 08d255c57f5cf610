"""Letting code that is written for a GPU run where there is none: "cuda" means another device."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from typing import Any

import pytest
import torch

from kernelgate.measure import internals
from kernelgate.measure.offline.stand_in import answers_of
from kernelgate.ownership import is_framework

# It lacks the newer cards' features, so a library chooses the kernels that the interpreter can run.
_INTERPRETED_CARD = "sm_80"


@contextmanager
def standing_in_while_interpreting(*, is_available: bool) -> Iterator[None]:
    """Answer a library's questions about the card, and give it the CPU for "cuda"."""
    answers = answers_of(_INTERPRETED_CARD)
    with (
        internals.replacing_in_cuda(device=answers.pop("device")),
        _answering_libraries(**answers),
        internals.with_cuda_meaning("cpu"),
        pretending_to_be_available() if is_available else nullcontext(),
        internals.wrapping_autocasts(_skip_on_cuda) if is_available else nullcontext(),
    ):
        yield


def _skip_on_cuda(make: Callable[..., None], *values: Any, **named: Any) -> None:
    """The CPU's autocast has other rules, so the test would fail for no fault of its kernel."""
    given = inspect.signature(make).bind(*values, **named).arguments
    if given["device_type"] == "cuda" and given.get("enabled", True) and _is_a_library(3):
        pytest.skip("CUDA's autocast needs a GPU", allow_module_level=True)
    make(*values, **named)


@contextmanager
def pretending_to_be_available() -> Iterator[None]:
    """For plain tests, which would otherwise skip themselves, or test a library's fallback."""
    idle = dict.fromkeys(("synchronize", "set_device"), lambda *values, **named: None)
    with (
        _answering_libraries(
            is_available=lambda: True, is_bf16_supported=lambda *_, **__: True, **idle
        ),
        internals.with_tensors_on_cuda_for(lambda: _is_a_library(3)),
    ):
        yield


def _answering_libraries(**answers: Callable[..., Any]) -> AbstractContextManager[object]:
    """PyTorch, Triton and kernelgate get the truth, since they would go on to use the card."""

    def answering(name: str) -> Callable[..., Any]:
        @wraps(true := getattr(torch.cuda, name))
        def answer(*values: Any, **named: Any) -> Any:
            return (answers[name] if _is_a_library(2) else true)(*values, **named)

        return answer

    return internals.replacing_in_cuda(**{name: answering(name) for name in answers})


def _is_a_library(depth: int) -> bool:
    caller = str(sys._getframe(depth).f_globals.get("__name__"))
    return not (is_framework(caller) or caller.partition(".")[0] == "kernelgate")
