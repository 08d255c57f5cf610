from contextlib import suppress

import torch
import triton
import triton.language as tl

from kernelgate.measure import Case
from kernelgate.measure.cache_filling import fill_caches
from tests.support import python


def case_of(kernel, **fields):
    return Case(
        id="case",
        arguments=lambda make: (make.normal((64,), torch.float32),),
        kernel=kernel,
        **fields,
    )


def test_every_configuration_runs_and_none_is_chosen(device):
    ran = []
    configurations = [
        triton.Config({"BLOCK": size}, pre_hook=lambda given: ran.append(given["BLOCK"]))
        for size in (32, 64)
    ]

    @triton.autotune(configurations, [], cache_results=True)
    @triton.jit
    def clear(x, BLOCK: tl.constexpr):
        tl.store(x + tl.arange(0, BLOCK), 0.0)

    fill_caches(case_of(lambda x: clear[(1,)](x)), device)
    assert (ran, clear.cache) == ([32, 64], {})


def test_no_other_tuner_gets_a_time_or_goes_on_without_one(device):
    steps = []

    def tuning(x):
        steps.append("started")
        with suppress(Exception):
            torch.cuda.Event.elapsed_time(None, None)
        steps.append("stored its choice")

    fill_caches(case_of(tuning), device)
    assert steps == ["started"]


SHARING = """
import sys, triton, triton.language as tl
from kernelgate.measure.internals import make_cache_keys_steady
SIZE = tl.constexpr(8)

@triton.jit
def shared(x):
    return x + tl.arange(0, SIZE)

@triton.jit
def first(x):
    tl.store(shared(x), 1)

@triton.jit
def second(x):
    tl.store(shared(x), 2)

make_cache_keys_steady()
keys = {name: globals()[name].cache_key for name in sys.argv[1:]}
print(keys["first"], keys["second"])
"""


def test_a_kernels_cache_key_does_not_depend_on_what_ran_before_it(tmp_path):
    (script := tmp_path / "sharing.py").write_text(SHARING)
    one, other = python(script, "first", "second"), python(script, "second", "first")
    assert one.stdout == other.stdout != "", one.stderr
