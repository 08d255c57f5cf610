"""Imported by a test project's cases: the worker then reports a GPU, with made-up times.

The checks stay real. A kernel's time is its module's `MICROSECONDS`, times what the card adds.
"""

import functools
import os
import sys
from contextlib import suppress
from pathlib import Path

from kernelgate.measure import environment, trial
from kernelgate.measure.adapters import pytest_trial
from kernelgate.measure.cases.calls import declared_as
from kernelgate.measure.service import Service
from kernelgate.records.messages import PeerTimes
from kernelgate.records.methods import REPLAYED
from kernelgate.records.schema import Device
from tests.support import timing

CARD = Device(arch="sm_90", name=os.environ.get("CARD_NAME", "Simulated"))
_timed = []
_log = open(os.environ.get("STEPS_LOG", os.devnull), "a")  # noqa: PTH123, SIM115


@functools.cache
def _factor_of_this_process():
    """The one process that takes this file away is 1% slow."""
    with suppress(KeyError, FileNotFoundError):
        Path(os.environ["ONE_SLOW_PROCESS"]).unlink()
        return 1.01
    return 1


def time(findings, case, device, request, method):
    kernel = declared_as(case.kernel)
    module = sys.modules[kernel.__module__]
    microseconds = module.MICROSECONDS
    microseconds *= float(os.environ.get("CARD_FACTOR", "1"))
    microseconds *= _factor_of_this_process()
    is_first = case.id not in _timed
    _timed.append(case.id)
    if is_first and "kernelgate-" not in kernel.__code__.co_filename:
        microseconds *= float(os.environ.get("FIRST_TIME_FACTOR", "1"))
    if not is_first and os.environ.get("FAIL_SECOND_TIME"):
        raise RuntimeError("planted for the second time")
    findings.add(time=timing(microseconds), peers={"copy": timing(18.0)})
    method = method or getattr(module, "METHOD", REPLAYED)
    findings.add(method=method * (method != REPLAYED), work_digest=getattr(module, "WORK", ""))
    print(*request.steps, file=_log, flush=True)
    findings.samples = [microseconds / 1e6] * 3


def time_peers(service, entry, which):
    if os.environ.get("PEERS_DIE"):
        os._exit(3)
    return PeerTimes({"eager": timing(200.0)} if which.include("eager") else {})


trial.time_into = pytest_trial.time_into = time
Service.time_peers = time_peers
environment.describe_device = lambda device: CARD
environment.card_id = lambda device: os.environ.get("CARD", "first")
