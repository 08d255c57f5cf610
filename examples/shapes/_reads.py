"""Reading memory once, and writing nearly nothing. That is the floor of attention."""

from functools import partial

import torch
import triton
import triton.language as tl

from kernelgate.measure import Case, Tolerance


@triton.jit
def _largest_kernel(out, values, BLOCK: tl.constexpr):
    block = tl.load(values + tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))
    tl.store(out + tl.program_id(0), tl.max(block))


def largest_of_each_block(values: torch.Tensor, block: int) -> torch.Tensor:
    out = values.new_empty(len(values) // block)
    _largest_kernel[(len(out),)](out, values, BLOCK=block)
    return out


def read_case(mebibytes: int, block: int) -> Case:
    return Case(
        id=f"read-{mebibytes}MiB-block{block}",
        arguments=lambda make: [make.normal((mebibytes * 2**18,), torch.float32)],
        kernel=partial(largest_of_each_block, block=block),
        reference=lambda values: values.view(-1, block).amax(1),
        outputs=Tolerance(rtol=0, atol=0),
        bytes_moved=mebibytes * 2**20,
        groups=("sample",),
    )


# The fastest block counts. No case moves more than the largest size.
READS = [read_case(size, block) for size in (32, 128, 256, 1024) for block in (1024, 4096, 8192)]
