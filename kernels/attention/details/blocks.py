"""How large a program's tiles are, and how many programs share a multiprocessor.

The times here are an H100's, for 32 heads of 128 on 8 KV heads unless they say otherwise.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...common.integers import next_power_of_2
from ...runtime.hardware import Hardware
from .shapes import PART_DIM, QUARTER_VALUES, WARPGROUP_ROWS, Problem

# Of K; with V, 32 KiB of bf16. Two such tiles in flight on each multiprocessor saturate memory, and
# four are 2% slower.
_TILE_VALUES = 8192
_WARPGROUP_ROWS = WARPGROUP_ROWS.value
_WARP_ROWS = 16  # what the older matrix instruction takes
_MOST_ACCUMULATORS = 64 * 256  # half of the registers of four warps
_MOST_FP8_ACCUMULATORS = 32 * 128  # with which two programs fit on a multiprocessor


class Blocks(NamedTuple):
    rows: int
    channels: int
    keys: int
    stages: int
    per_multiprocessor: int = 1  # how many programs splitting aims for
    # Left to itself, each release of ptxas aims at another occupancy. With large
    # tiles it may even give up, take 32 registers and spill kilobytes.
    registers: int = 255
    starts_early: bool = True
    warps: int = 4


def blocks_for(problem: Problem, balanced: bool, hardware: Hardware) -> Blocks:
    blocks = _fit_shared_memory(_fastest_blocks(problem, balanced, hardware), problem, hardware)
    return _fit_registers(blocks, problem, hardware)


def roomier_than(blocks: Blocks, problem: Problem, hardware: Hardware) -> Iterator[Blocks]:
    """Blocks that are ever less likely to spill, and slower."""
    # A small spill often goes with one stage more or less. Half the keys would cost up to 30%.
    staged = blocks._replace(stages=4 if blocks.stages == 3 else 3)
    if staged.per_multiprocessor * _shared_bytes(staged, problem) <= hardware.shared_bytes:
        yield staged
    for registers, programs in ((168, 3), (255, 2)):
        if blocks.registers < registers:
            programs = min(blocks.per_multiprocessor, programs)
            blocks = blocks._replace(per_multiprocessor=programs, registers=registers)
            yield blocks
    while blocks.keys > 32:
        blocks = _with_fewer_keys(blocks, blocks.keys // 2)
        yield blocks
    while blocks.rows > _WARP_ROWS:
        blocks = blocks._replace(rows=blocks.rows // 2)
        yield blocks
    if blocks.warps < 8:
        yield blocks._replace(warps=8)


def _fastest_blocks(problem: Problem, balanced: bool, hardware: Hardware) -> Blocks:
    rows = _rows_per_program(problem, hardware)
    channels = min(problem.block_dim, _MOST_ACCUMULATORS // rows)
    keys = min(max(_TILE_VALUES // next_power_of_2(problem.loaded_key_dim), 32), 128)
    usual = Blocks(rows, channels, keys, stages=3)
    if problem.latent_dim:
        # As for a head of 512. Twice the keys spill registers.
        return usual._replace(keys=keys // 2) if hardware.amd else usual
    if problem.itemsize == 4:
        # Splitting operands takes time, so one program does that while another multiplies.
        return usual._replace(keys=max(keys // 2, 16), per_multiprocessor=2)
    load = problem.sequences * problem.programs_per_share(rows, channels) / hardware.multiprocessors
    if problem.page_size and not balanced and load >= 2 and (small := _many_short(usual, problem)):
        return small
    if problem.fp8 and rows * channels <= _MOST_FP8_ACCUMULATORS and problem.block_dim < 512:
        return _fastest_in_fp8(usual, problem, balanced)
    if rows > _WARP_ROWS or problem.block_dim == 512:
        return _bound_by_arithmetic(usual, problem)
    if balanced:
        # While one program moves on to its next sequence, the others keep memory busy. Four small
        # ones take 93.8 µs for 64 × 1,024 keys and two take 96.0.
        if _suits_four(usual):
            return usual._replace(keys=keys // 2, stages=2, per_multiprocessor=4, registers=128)
        # A third would fit, so started early they crowd, and take up to 5% longer.
        in_pairs = usual._replace(per_multiprocessor=2, starts_early=False)
        if problem.ragged and keys > 32:  # 96.9 against 99.7 µs for 16 × 4,096 keys and 4 queries
            return in_pairs._replace(keys=keys // 2)
        return in_pairs._replace(stages=2)
    if problem.keys_innermost and problem.key_granule == 1:
        # V's loads are too narrow for Triton's pipeline, so a second program covers their latency.
        return usual._replace(per_multiprocessor=2)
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


def _many_short(usual: Blocks, problem: Problem) -> Blocks | None:
    """Tiles of which four programs are resident, so that some read while others start or end.

    With gpt-oss's window and heads, they save 14% in FP8, and 25% with four queries.
    """
    if problem.fp8:
        return usual._replace(stages=2, registers=128) if _suits_four(usual) else None
    fits = usual.rows * usual.channels <= 2048 and usual.keys > 32
    return usual._replace(keys=usual.keys // 2, registers=128) if fits else None


def _bound_by_arithmetic(usual: Blocks, problem: Problem) -> Blocks:
    """One program fills a multiprocessor, unless it has much to do between its products."""
    if usual.channels > PART_DIM:
        return usual
    if problem.fp8:  # 74 against 132 µs for 48 heads on one KV head, and 128 × 4,096 keys
        return usual._replace(stages=4, per_multiprocessor=2)
    is_partly_filled = problem.ragged and problem.group_rows < usual.rows
    if usual.rows == _WARPGROUP_ROWS and (is_partly_filled or problem.has_paged_window):
        # These spill with more keys. Under a window, each key has its own page number.
        return usual._replace(keys=usual.keys // 2, stages=4, per_multiprocessor=2)
    # With 16 queries for each of 32 heads on 4, two programs take 40% less time than one.
    is_busy = problem.group_rows > usual.rows or problem.has_paged_window
    return usual._replace(per_multiprocessor=2) if is_busy else usual


def _fastest_in_fp8(usual: Blocks, problem: Problem, balanced: bool) -> Blocks:
    """Converting takes time, so a multiprocessor needs twice the keys in flight that bf16 does."""
    if not balanced:
        # 29.1 against 39.7 µs for 32,768 keys.
        is_short = usual.rows <= _WARP_ROWS and usual.keys < 128
        return usual._replace(keys=2 * usual.keys) if is_short else usual
    if (usual.rows, usual.channels) == (2 * _WARP_ROWS, 64):
        # 82 against 108 µs for 16 heads of 64 with two queries, though each key is read twice.
        return usual._replace(rows=_WARP_ROWS, per_multiprocessor=3, registers=168)
    has_many_scores = (usual.rows, usual.keys) == (_WARP_ROWS, 128)
    if has_many_scores and not problem.ragged:  # 59 against 65 µs for 128 heads of 64 on 8
        return usual._replace(per_multiprocessor=2)
    if _suits_four(usual) and usual.keys == 128 and problem.kv_heads > 2:
        # Two programs read each line of these narrow heads. Small tiles save 4 to 14% with eight KV
        # heads, and cost 11% with two.
        return usual._replace(keys=64, stages=4, per_multiprocessor=2, registers=128)
    # With drafts, four programs would spill these, and are no more than 2% faster.
    is_crowded = problem.has_paged_window or has_many_scores
    if _suits_four(usual) and not (problem.ragged and is_crowded):
        # 52.8 µs for 16 × 4,096 keys, against 58.3 with half as many keys in a tile.
        return usual._replace(stages=2, per_multiprocessor=4, registers=128)
    return usual._replace(per_multiprocessor=2)  # with 8 queries, 61.4 against 76.5 µs for one


def _suits_four(usual: Blocks) -> bool:
    """Whether a quarter of a multiprocessor's registers hold its outputs and a tile's operands."""
    return usual.rows * usual.channels <= QUARTER_VALUES.value and usual.keys > 32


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
    # With fewer, Triton often multiplies without AMD's matrix instructions, and spills kilobytes.
    least = _WARP_ROWS if hardware.amd else 1
    return max(min(next_power_of_2(problem.group_rows), most), least)


def _fit_shared_memory(blocks: Blocks, problem: Problem, hardware: Hardware) -> Blocks:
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


def _fit_registers(blocks: Blocks, problem: Problem, hardware: Hardware) -> Blocks:
    """Change blocks that are known to spill, which saves compiling them to find that out."""
    is_other_card = hardware.nvidia and not hardware.hopper
    accumulators = blocks.rows * blocks.channels
    if accumulators == _MOST_ACCUMULATORS:
        return blocks._replace(warps=8) if is_other_card else blocks
    if is_other_card and blocks.registers == 128:
        return _less_crowded(blocks, problem, hardware)
    if blocks.per_multiprocessor == 4:
        return blocks
    is_large = accumulators >= 4096 or (problem.fp8 and blocks.rows > _WARP_ROWS)
    has_large_drafts = problem.ragged and is_large
    if hardware.sm_100 and not problem.fp8 and (has_large_drafts or blocks.rows == _WARPGROUP_ROWS):
        return blocks._replace(keys=min(blocks.keys, 64), warps=8, per_multiprocessor=1)
    if is_other_card and has_large_drafts:
        if problem.has_paged_window:
            blocks = blocks._replace(rows=min(blocks.rows, 2 * _WARP_ROWS))
        return _with_fewer_keys(blocks, 32)
    # These tiles hold too many scores or page numbers.
    is_tall = (blocks.rows, blocks.channels, blocks.keys) == (_WARPGROUP_ROWS, 128, 64)
    is_short_of_room = problem.has_paged_window or is_other_card
    if (is_tall and is_short_of_room) or (blocks.keys == 128 and blocks.rows > _WARP_ROWS):
        return _with_fewer_keys(blocks, blocks.keys // 2)
    return blocks


def _less_crowded(blocks: Blocks, problem: Problem, hardware: Hardware) -> Blocks:
    """FP8, drafts and a page number for each key all take more registers than on Hopper."""
    if problem.fp8:
        programs = min(blocks.per_multiprocessor, 2)
        return blocks._replace(stages=3, per_multiprocessor=programs, registers=255)
    # Cards with little shared memory also have slow memory, which three programs keep busy.
    is_small = hardware.shared_bytes < 128 * 1024
    is_scattered = problem.page_size and problem.page_run(blocks.keys) == 1
    if blocks.per_multiprocessor == 4 and (is_small or problem.ragged or is_scattered):
        return blocks._replace(per_multiprocessor=3, registers=168)
    return blocks


def _with_fewer_keys(blocks: Blocks, keys: int) -> Blocks:
    """Two programs keep as many bytes in flight."""
    return blocks._replace(keys=min(keys, blocks.keys), per_multiprocessor=2, starts_early=False)


def _shared_bytes(blocks: Blocks, problem: Problem) -> int:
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
