"""What an attention call is asked to do, and what its kernels are compiled for."""

import math
from typing import NamedTuple

import triton.language as tl

from ...common.integers import ceil_div, next_power_of_2
from .state import STATISTICS

PART_DIM = 128  # the most channels of Q and K that one load takes
WARPGROUP_ROWS = tl.constexpr(64)  # what Hopper's fast matrix instruction takes
# The most output values with which a quarter of a multiprocessor's registers will do.
QUARTER_VALUES = tl.constexpr(1024)
# Up to this much K and V, one program is done sooner than several and a merge.
_UNSPLIT_BYTES = 96 * 1024


class Problem(NamedTuple):
    sequences: int
    heads: int
    kv_heads: int
    queries: int
    head_dim: int
    itemsize: int
    most_keys: int  # that one sequence can read
    lengths_vary: bool = False
    causal: bool = False
    starts_anywhere: bool = False  # a window's first key need not be a page's first
    page_size: int = 0  # 0 without a block table
    keys_innermost: bool = False  # of V
    key_granule: int = 1  # every run of keys that is read starts and ends on a multiple of this
    ragged: bool = False  # sequences have up to `queries` queries, packed one after the other
    has_prefix: bool = False  # of keys that are always visible
    bf16: bool = False  # q's dtype
    fp8: bool = False  # the cache's dtype; `itemsize` is q's
    latent_dim: int = 0  # of a key whose first `head_dim` channels are also its value

    @property
    def group_rows(self) -> int:
        """A row is one query of one head. These share a KV head."""
        return self.heads // self.kv_heads * self.queries

    @property
    def block_dim(self) -> int:
        return max(next_power_of_2(self.head_dim), self.least_channels)

    @property
    def least_channels(self) -> int:
        """That a product can take. In FP8, the even and the odd channels each have their own."""
        return 32 if self.fp8 else 16

    @property
    def cache_itemsize(self) -> int:
        return 1 if self.fp8 else self.itemsize

    @property
    def most_bytes(self) -> int:
        """Count the most bytes of K and V, for one KV head of one sequence."""
        return self.most_keys * (self.latent_dim or 2 * self.head_dim) * self.cache_itemsize

    @property
    def all_bytes(self) -> int:
        """Count the most bytes of K and V for the whole call."""
        return self.sequences * self.kv_heads * self.most_bytes

    @property
    def has_paged_window(self) -> bool:
        return bool(self.page_size) and self.starts_anywhere

    @property
    def splittable(self) -> bool:
        return self.most_bytes > _UNSPLIT_BYTES

    @property
    def loaded_key_dim(self) -> int:
        """Count channels with the loads' padding. What follows a latent's value is loaded apart."""
        rest = self.latent_dim - self.block_dim
        return self.block_dim + (max(next_power_of_2(rest), 16) if rest > 0 else 0)

    def page_run(self, block_keys: int) -> int:
        """How many keys of a tile at a time are sure to lie in one page."""
        return 1 if self.starts_anywhere else math.gcd(self.page_size, block_keys)

    def programs_per_share(self, block_rows: int, block_channels: int) -> int:
        row_blocks = ceil_div(self.group_rows, block_rows)
        return self.kv_heads * row_blocks * ceil_div(self.head_dim, block_channels)


class Tiling(NamedTuple):
    """The kernels' compile-time constants. No length or batch size is among them.

    A new field would change the digest by which baselines know that a launch is the same.
    """

    kv_heads: int
    queries: int
    head_dim: int  # of V and the output
    causal: bool
    ragged: bool
    fp8: bool
    converts_fp8: bool
    page_size: int
    keys_innermost: bool
    key_granule: int
    page_run: int  # tiles consist of runs of so many keys, each in one page
    rows: int  # of one sequence
    group_rows: int
    block_rows: int
    row_blocks: int
    block_keys: int
    key_dim: int  # of Q and K: a latent's width, or else `head_dim` padded to a power of 2
    part_dim: int  # of Q and K
    block_channels: int  # of V
    channel_blocks: int
    slot_values: int  # words of the workspace, for the partial states of all rows

    @classmethod
    def of(
        cls,
        problem: Problem,
        rows: int,
        channels: int,
        keys: int,
        page_run: int,
        converts_fp8: bool,
        partial_itemsize: int = 4,
    ) -> "Tiling":
        all_rows = problem.heads * problem.queries
        row_words = problem.head_dim * partial_itemsize // 4 + STATISTICS.value
        return cls(
            kv_heads=problem.kv_heads,
            queries=problem.queries,
            head_dim=problem.head_dim,
            causal=problem.causal,
            ragged=problem.ragged,
            fp8=problem.fp8,
            converts_fp8=converts_fp8,
            page_size=problem.page_size,
            keys_innermost=problem.keys_innermost,
            key_granule=problem.key_granule,
            page_run=page_run,
            rows=all_rows,
            group_rows=problem.group_rows,
            block_rows=rows,
            row_blocks=ceil_div(problem.group_rows, rows),
            block_keys=keys,
            key_dim=problem.latent_dim or problem.block_dim,
            part_dim=min(problem.block_dim, PART_DIM),
            block_channels=channels,
            channel_blocks=ceil_div(problem.head_dim, channels),
            slot_values=ceil_div(all_rows * row_words, 32) * 32,
        )
