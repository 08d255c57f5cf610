"""A file of cases for a worker: another file's cases, with the fault that a variable describes."""

import json
import os
from pathlib import Path

from torch import Tensor

from kernelgate.measure.cases.discovery import load_suite
from kernelgate.measure.internals import make_triton_truncate
from kernelgate.proof import faults

_order = json.loads(os.environ["KERNELGATE_PLANTED_FAULT"])
CASES = load_suite(Path(_order["path"])).cases
if _order["fault"] not in ("none", "heavy work", "slowdown", "more memory"):
    CASES = [case for case in CASES if case.reference is not None]

match _order["fault"]:
    case "slowdown":
        _us, _methods = _order["extra_us"], _order["methods"]
        CASES = [faults.slowed(x, _us[x.id], _methods[x.id]) for x in CASES if x.id in _us]
    case "heavy work":
        faults.work_hard_before_timing()
    case "more memory":
        _bytes = _order["extra_bytes"]
        CASES = [faults.with_more_memory(x, _bytes[x.id]) for x in CASES if x.id in _bytes]
    case "truncating store":
        make_triton_truncate()
    case "dropped low bits":
        CASES = [faults.spoilt(case, faults.drop_low_bits) for case in CASES]
    case "scale a little off":
        CASES = [faults.spoilt(case, faults.miss_the_scale) for case in CASES]
    case "small values flushed":
        CASES = [faults.flushing(case) for case in CASES]
    case "mask":
        CASES = [faults.masked(case) for case in CASES]
    case "dropped low bits beside a mask":
        CASES = [faults.masked(faults.spoilt(case, faults.drop_low_bits)) for case in CASES]
    case "stale workspace":
        CASES = [faults.with_memory(case, faults.add_to) for case in CASES]
    case "remembered result":
        CASES = [faults.with_memory(case, Tensor.copy_) for case in CASES]
    case "overwritten input":
        CASES = [faults.overwriting_an_input(case) for case in CASES]
    case "idle when timed":
        CASES = [faults.idle_when_timed(case) for case in CASES]
