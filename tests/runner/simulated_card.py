"""Imported by a test project's cases: the worker then reports a GPU, with made-up times.

The checks stay real. A kernel's time is its module's `MICROSECONDS`, times what the card adds.
Without that constant it is really called, and takes 10 µs for each program that it launches.
"""

import functools
import math
import os
import sys
from contextlib import suppress
from pathlib import Path

from triton import testing

from kernelgate.measure import environment, internals, trial
from kernelgate.measure.adapters import benchmarked_trial, plain_trial
from kernelgate.measure.cases.arguments import make_arguments
from kernelgate.measure.cases.calls import bind, declared_as
from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.measure.service import Service
from kernelgate.measure.timing import tuners
from kernelgate.records.messages import PeerTimes
from kernelgate.records.methods import REPLAYED
from kernelgate.records.schema import Device, Launch
from tests.support import timing

CARD = Device(arch="sm_90", name=os.environ.get("CARD_NAME", "Simulated"))
_NO_FIGURES = {"assembly_hash": "", "registers": 0, "spill_bytes": 0, "shared_bytes": 0}
_timed = []
_log = open(os.environ.get("STEPS_LOG", os.devnull), "a")  # noqa: PTH123, SIM115


@functools.cache
def _factor_of_this_process():
    """The one process that takes this file away is 1% slow."""
    with suppress(KeyError, FileNotFoundError):
        Path(os.environ["ONE_SLOW_PROCESS"]).unlink()
        return 1.01
    return 1


def _launch(findings, case, device):
    programs = []

    def count(run, kernel, *values, grid, **options):
        named = dict(zip(kernel.arg_names, values, strict=False)) | options
        programs.append(math.prod(grid(named) if callable(grid) else grid))
        findings.add(launches=[Launch(kernel=kernel.__name__, **_NO_FIGURES)])
        return run(kernel, *values, grid=grid, **options)

    with internals.wrapping_interpreted_launches(count):
        bind(case.kernel, make_arguments(case, TensorFactory(device)))()
    return 10.0 * sum(programs) or 500.0  # PyTorch's own kernels


def fickle_clock(launches, device):
    """Each time that any process asks it, it finds the next configuration the fastest."""
    with Path(os.environ["CLOCK_LOG"]).open("a") as log:
        turn = log.tell() % len(launches)
        log.write(".")
    return {name: 1.0 if place == turn else 2.0 for place, name in enumerate(launches)}


def in_place_of(timer):
    """Triton's own timers need a driver. A script asks them about calls that are not measured."""

    @functools.wraps(timer)
    def stand_in(fn, *values, quantiles=None, **named):
        fn()
        return [1.0] * len(quantiles) if quantiles else 1.0

    return stand_in


def time(findings, case, device, request, method):
    kernel = declared_as(case.kernel)
    module = sys.modules.get(getattr(kernel, "__module__", ""))
    microseconds = getattr(module, "MICROSECONDS", None) or _launch(findings, case, device)
    microseconds *= float(os.environ.get("CARD_FACTOR", "1"))
    microseconds *= _factor_of_this_process()
    is_first = case.id not in _timed
    _timed.append(case.id)
    factor = os.environ.get("FIRST_TIME_FACTOR")
    if factor and is_first and "kernelgate-" not in kernel.__code__.co_filename:
        microseconds *= float(factor)
    if not is_first and os.environ.get("FAIL_SECOND_TIME"):
        raise RuntimeError("planted for the second time")
    floor = (
        {"copy": timing(18.0)}
        if findings.result.bytes_moved or hasattr(module, "MICROSECONDS")
        else {}
    )
    findings.add(time=timing(microseconds), peers=floor)
    method = method or getattr(module, "METHOD", REPLAYED)
    findings.add(method=method * (method != REPLAYED), work_digest=getattr(module, "WORK", ""))
    print(*request.steps, file=_log, flush=True)
    findings.samples = [microseconds / 1e6] * 3


def time_peers(service, entry, which, turns):
    if os.environ.get("PEERS_DIE"):
        os._exit(3)
    return PeerTimes({"eager": timing(200.0)} if which.include("eager") else {})


trial.time_into = benchmarked_trial.time_into = plain_trial.time_into = time
testing.do_bench = in_place_of(testing.do_bench)
testing.do_bench_cudagraph = in_place_of(testing.do_bench_cudagraph)
tuners.seconds_of = fickle_clock
Service.time_peers = time_peers
environment.describe_device = lambda device: CARD
environment.card_id = lambda device: os.environ.get("CARD", "first")
