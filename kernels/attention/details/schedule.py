"""How a call is cut into programs. It follows from shapes alone, so a graph suits any lengths.

The times here are an H100's, for 32 heads of 128 on 8 KV heads unless they say otherwise.
"""

from typing import NamedTuple

from ...common.integers import ceil_div, next_power_of_2
from ...runtime.hardware import Hardware
from .shapes import PART_DIM, Problem, Tiling

# Of K; with V, 32 KiB of bf16. Two such tiles in flight on each multiprocessor saturate memory, and
# four are 2% slower.
_TILE_VALUES = 8192
_WARPGROUP_ROWS = 64  # what Hopper's fast matrix instruction takes
_WARP_ROWS = 16  # what the older one takes
_MOST_ACCUMULATORS = 64 * 256  # half of the registers of four warps
_MOST_FP8_ACCUMULATORS = 32 * 128  # with which two programs fit on a multiprocessor
_MERGE_VALUES = 1024  # for one warp, in the registers that `early_loads` gives it


class MergeTile(NamedTuple):
    slots: int
    rows: int
    channels: int

    @classmethod
    def of(cls, slots: int, tiling: Tiling) -> "MergeTile":
        return cls(slots, max(16 // slots, 1), min(tiling.part_dim, _MERGE_VALUES // slots))

    def programs_per_job(self, tiling: Tiling) -> int:
        return ceil_div(tiling.rows, self.rows) * ceil_div(tiling.head_dim, self.channels)


class Schedule(NamedTuple):
    tiling: Tiling
    stages: int
    registers: int | None  # the most for a thread
    balanced: bool
    shares: int  # of the batch if balanced, else of each sequence
    programs: int
    slots: int  # in the workspace
    merge_jobs: int  # how many sequences can be split
    merge_tile: MergeTile
    partial_itemsize: int = 4
    starts_early: bool = True  # while the launch before it still runs


class _Blocks(NamedTuple):
    rows: int
    channels: int
    keys: int
    stages: int
    per_multiprocessor: int = 1  # how many programs splitting aims for
    # Left to itself, each release of ptxas aims at another occupancy. With large
    # tiles it may even give up, take 32 registers and spill kilobytes.
    registers: int | None = 255
    starts_early: bool = True


def schedule_for(problem: Problem, hardware: Hardware) -> Schedule:
    balanced = problem.splittable and problem.lengths_vary and problem.sequences > 1
    blocks = _fit_shared_memory(_fastest_blocks(problem, balanced, hardware), problem, hardware)
    return _schedule(problem, blocks, balanced, hardware)


def balanced_shares(room: int, sequences: int, most_spare: int) -> int:
    """If it leaves little of the card idle, cut so that equal sequences end where shares do."""
    spare = room % sequences
    return room - spare if spare <= most_spare else room


def _schedule(problem: Problem, blocks: _Blocks, balanced: bool, hardware: Hardware) -> Schedule:
    # One page number for a run of keys saves registers, which the balanced schedule is short of.
    page_run = problem.page_run(blocks.keys) if balanced else 1
    tiling = Tiling.of(
        problem, blocks.rows, blocks.channels, blocks.keys, page_run, hardware.converts_fp8
    )
    per_share = problem.programs_per_share(blocks.rows, blocks.channels)
    room = max(hardware.multiprocessors * blocks.per_multiprocessor // per_share, 1)

    if balanced:
        shares = all_shares = balanced_shares(room, problem.sequences, most_spare=room // 16)
        jobs, slots = min(problem.sequences, shares - 1), 2 * shares
    else:
        room = max(room // problem.sequences, 1)
        tiles = ceil_div(problem.most_keys, blocks.keys)
        shares = ceil_div(tiles, ceil_div(tiles, room)) if problem.splittable else 1
        all_shares = shares * problem.sequences
        jobs, slots = (problem.sequences, all_shares) if shares > 1 else (0, 0)
    return Schedule(
        tiling=tiling,
        stages=blocks.stages,
        registers=blocks.registers if hardware.nvidia else None,
        balanced=balanced,
        shares=shares,
        programs=all_shares * per_share,
        slots=slots,
        merge_jobs=jobs,
        # From the room and not the shares, so that a new length compiles nothing.
        merge_tile=_merge_tile(tiling, jobs, room, hardware),
        starts_early=blocks.starts_early,
    )


def _fastest_blocks(problem: Problem, balanced: bool, hardware: Hardware) -> _Blocks:
    rows = _rows_per_program(problem, hardware)
    channels = min(problem.block_dim, _MOST_ACCUMULATORS // rows)
    keys = min(max(_TILE_VALUES // next_power_of_2(problem.loaded_key_dim), 32), 128)
    usual = _Blocks(rows, channels, keys, stages=3)
    if problem.latent_dim:
        # As for a head of 512. Twice the keys spill registers, and on Blackwell so does a limit.
        return usual if hardware.hopper else usual._replace(registers=None)
    if problem.itemsize == 4:
        # Splitting operands takes time, so one program does that while another multiplies.
        return usual._replace(keys=max(keys // 2, 16), per_multiprocessor=2)
    if problem.fp8 and rows * channels <= _MOST_FP8_ACCUMULATORS and problem.block_dim < 512:
        return _fastest_in_fp8(usual, balanced)
    if rows > _WARP_ROWS or problem.block_dim == 512:
        return usual  # arithmetic counts here, and a program fills a multiprocessor
    if balanced:
        # While one program moves on to its next sequence, the others keep memory busy. Four small
        # ones take 93.8 µs for 64 × 1,024 keys and two take 96.0, but four need small outputs.
        if rows * channels <= 1024 and keys > 32:
            return usual._replace(keys=keys // 2, stages=2, per_multiprocessor=4, registers=128)
        # A third would fit, so started early they crowd, and take up to 5% longer.
        in_pairs = usual._replace(per_multiprocessor=2, starts_early=False)
        if problem.ragged and keys > 32:  # 96.9 against 99.7 µs for 16 × 4,096 keys and 4 queries
            return in_pairs._replace(keys=keys // 2)
        return in_pairs._replace(stages=2)
    if problem.keys_innermost and problem.key_granule == 1:
        # V's loads are too narrow for Triton's pipeline, so a second program covers their latency.
        return usual._replace(per_multiprocessor=2)

    load = problem.sequences * problem.programs_per_share(rows, channels) / hardware.multiprocessors
    if problem.keys_innermost and keys < 128:
        # Rows of V that are 256 bytes long, not 128: 90.7 against 94.9 µs for 16 × 4,096 keys.
        return usual._replace(keys=2 * keys, stages=3 if load <= 1 else 2)
    if 1 / 2 < load <= 2 / 3:
        # Too many programs to split, too few for small tiles: 53.2 against 57.9 µs for 9 × 4,096.
        return usual._replace(keys=2 * keys)
    if 2 <= load <= 4:
        # Small enough that all are resident at once: 91.0 against 93.5 µs for 64 × 1,024.
        return usual._replace(stages=2, registers=128)
    return usual._replace(registers=168) if load > 4 else usual  # then three are resident


def _fastest_in_fp8(usual: _Blocks, balanced: bool) -> _Blocks:
    """Converting takes time, so a multiprocessor needs twice the keys in flight that bf16 does."""
    if not balanced:
        # 29.1 against 39.7 µs for 32,768 keys.
        is_short = usual.rows <= _WARP_ROWS and usual.keys < 128
        return usual._replace(keys=2 * usual.keys) if is_short else usual
    if usual.rows * usual.channels <= 1024:
        # 52.8 µs for 16 × 4,096 keys, against 58.3 with half as many keys in a tile.
        return usual._replace(stages=2, per_multiprocessor=4, registers=128)
    return usual._replace(per_multiprocessor=2)  # with 8 queries, 61.4 against 76.5 µs for one


def _rows_per_program(problem: Problem, hardware: Hardware) -> int:
    """All the rows that share a KV head, up to what one matrix instruction takes."""
    # With few keys, tall programs write more partial states than they read keys. For 128 heads of
    # 512 over 1,152 keys, short ones that read the keys again from L2 are 10% faster.
    short_programs = problem.programs_per_share(_WARP_ROWS, problem.block_dim)
    bytes_read = problem.sequences * short_programs * problem.most_bytes
    few_keys = problem.block_dim == 512 and bytes_read <= 320 * 1024 * hardware.multiprocessors
    most = _WARP_ROWS if few_keys or problem.itemsize == 4 else _WARPGROUP_ROWS
    if problem.latent_dim and not hardware.hopper:
        most = min(most, 2 * _WARP_ROWS)  # with 64, sm_100 spills a kilobyte
    return min(next_power_of_2(problem.group_rows), most)


def _fit_shared_memory(blocks: _Blocks, problem: Problem, hardware: Hardware) -> _Blocks:
    """Shrink, least harmful first, for fp32 and for cards with less shared memory than an H100."""
    while _shared_bytes(blocks, problem) > hardware.shared_bytes:
        if blocks.stages > 2:
            blocks = blocks._replace(stages=2)
        elif blocks.keys > 16 and blocks.keys >= blocks.rows:
            blocks = blocks._replace(keys=blocks.keys // 2)
        elif blocks.rows > 4:
            blocks = blocks._replace(rows=blocks.rows // 2)
        elif blocks.channels > problem.least_channels:
            blocks = blocks._replace(channels=blocks.channels // 2)
        else:
            break  # Triton will say how much is missing
    return blocks


def _shared_bytes(blocks: _Blocks, problem: Problem) -> int:
    """An upper bound on what Triton takes for K and V's buffers, the queries and the weights."""
    buffers = blocks.stages if blocks.rows >= _WARPGROUP_ROWS else blocks.stages - 1
    # sm_100's large products keep a latent's value in a second buffer.
    values_apart = not problem.latent_dim or blocks.rows >= _WARPGROUP_ROWS
    tile = blocks.keys * (problem.loaded_key_dim + blocks.channels * values_apart)
    staged = blocks.rows * (problem.loaded_key_dim + blocks.keys)
    if problem.itemsize == 4:
        # Each operand becomes three of bf16, and those of K or V are staged as well.
        staged = 3 * (staged + blocks.keys * max(blocks.channels, PART_DIM))
    return buffers * tile * problem.cache_itemsize + 2 * staged + 2048


def _merge_tile(tiling: Tiling, jobs: int, most_shares: int, hardware: Hardware) -> MergeTile:
    """Take as many slots at once as leaves every program resident beside the first launch."""
    for slots, least_shares in ((128, 34), (16, 10), (8, 6)):
        tile = MergeTile.of(slots, tiling)
        resident = jobs * tile.programs_per_job(tiling) <= 8 * hardware.multiprocessors
        if resident and most_shares >= least_shares:
            return tile
    return MergeTile.of(4, tiling)
