"""When a Hopper kernel runs, and how a call over 512 channels is cut into programs.

The times here are an H100's, for latents of 576 in bf16 with 16 heads unless they say otherwise.
"""

from ...common.integers import ceil_div, next_power_of_2
from ...runtime.hardware import Hardware
from ..details.schedule import MergeTile, Schedule, balanced_shares, schedule_for
from ..details.shapes import Problem, Tiling
from .tall_schedule import roomier_tall_schedules, tall_schedule_for

_CHANNELS = 512
_KEYS = 64
_LEAST_ROWS, _MOST_ROWS = 16, 64
# For each thread, by a program's rows. What is left lets the merge's programs start early.
_REGISTERS = {16: 80, 32: 96, 64: 128}
_MERGE_BYTES = 8192  # for one warp
_MOST_MERGE_SLOTS = 64


def hopper_schedule_for(problem: Problem, hardware: Hardware) -> Schedule | None:
    """If a Hopper kernel can do this call, and is the faster one."""
    if problem.block_dim < _CHANNELS:
        return tall_schedule_for(problem, hardware)
    has_width = problem.head_dim == _CHANNELS and problem.latent_dim in (0, 512, 576)
    fits = has_width and problem.cache_itemsize == 2 and not problem.keys_innermost
    if not (hardware.hopper and fits and problem.splittable and _is_faster(problem, hardware)):
        return None
    rows = _rows_per_program(problem, hardware)
    # fp16 has three bits more than a result in bf16, but none to spare for a result in fp16.
    partial_itemsize = 2 if problem.bf16 else 4
    page_run = problem.page_run(_KEYS)
    tiling = Tiling.of(
        problem, rows, _CHANNELS, _KEYS, page_run, hardware.converts_fp8, partial_itemsize
    )
    per_share = problem.programs_per_share(rows, _CHANNELS)
    room = max(hardware.multiprocessors // per_share, 1)
    shares = _shares(problem, tiling, room, hardware)
    # The merge's programs would crowd onto a few empty multiprocessors and wait for their loads:
    # 23.9 against 22.3 µs for 32,768 keys and two queries. Programs with no keys take those places.
    launched = room if room - shares <= room // 16 else shares
    return Schedule(
        tiling=tiling,
        stages=2,
        registers=_REGISTERS[rows],
        balanced=True,
        shares=shares,
        programs=launched * per_share,
        slots=2 * shares,
        merge_jobs=min(problem.sequences, shares - 1),
        merge_tile=_merge_tile(ceil_div(shares, problem.sequences), partial_itemsize),
        partial_itemsize=partial_itemsize,
        warps=8,
    )


def roomier_hopper_schedules(
    usual: Schedule, problem: Problem, hardware: Hardware
) -> list[Schedule]:
    """What to try, in this order, if the usual one spills registers."""
    if not is_wide(usual):
        return roomier_tall_schedules(usual, problem, hardware)
    limits = (limit for rows, limit in _REGISTERS.items() if rows > usual.tiling.block_rows)
    return [usual._replace(registers=limit) for limit in limits]


def is_wide(schedule: Schedule) -> bool:
    """Whether it is for the kernel over 512 channels, and not for the tall one."""
    return schedule.tiling.block_channels == _CHANNELS


def _is_faster(problem: Problem, hardware: Hardware) -> bool:
    """It takes half a microsecond longer to start, and it always splits and merges."""
    plain = schedule_for(problem, hardware)
    if problem.group_rows <= _MOST_ROWS // 2:
        # 11.4 against 12.6 µs for 8,192 keys, but 7.7 against 7.3 for 512. The plain kernel starts
        # sooner still if it has no lengths to read.
        least_bytes = (32 if problem.lengths_vary else 256) * 1024 * hardware.multiprocessors
        return plain.slots > 0 and problem.all_bytes > least_bytes
    if plain.tiling.block_rows < _MOST_ROWS:
        return False  # so few keys that tall programs would mostly write partial states
    # With 128 heads, 41.8 against 47.0 µs for 32 × 1,152 keys, but 31.1 against 29.5 for 32 × 640.
    readers = problem.sequences * problem.programs_per_share(_MOST_ROWS, _CHANNELS)
    is_short = readers * problem.most_keys <= 320 * hardware.multiprocessors
    return plain.slots > 0 or hardware.fast_memory or not is_short


def _rows_per_program(problem: Problem, hardware: Hardware) -> int:
    rows = min(max(next_power_of_2(problem.group_rows), _LEAST_ROWS), _MOST_ROWS)
    # Two short programs load each key twice, but finish sooner after the last one has come:
    # 22.3 against 24.2 µs for 32,768 keys and two queries. Each sequence should still have a pair.
    most_bytes = (320 if hardware.fast_memory else 640) * 1024 * hardware.multiprocessors
    is_short = problem.all_bytes <= most_bytes
    has_room = 2 * problem.sequences * problem.kv_heads <= hardware.multiprocessors
    return _LEAST_ROWS if rows < _MOST_ROWS and is_short and has_room else rows


def _shares(problem: Problem, tiling: Tiling, room: int, hardware: Hardware) -> int:
    # With 16 rows half of an H100's multiprocessors saturate its memory, and with 32 two thirds.
    can_spare = tiling.block_rows < _MOST_ROWS and tiling.row_blocks == 1
    can_spare &= not hardware.fast_memory
    if problem.sequences == 1 and room > _MOST_MERGE_SLOTS:
        is_one_trip = can_spare and tiling.block_rows == _LEAST_ROWS
        return _MOST_MERGE_SLOTS if is_one_trip else room - room % _MOST_MERGE_SLOTS
    return balanced_shares(room, problem.sequences, room // (3 if can_spare else 16))


def _merge_tile(shares_per_sequence: int, partial_itemsize: int) -> MergeTile:
    """Leave room for twice the mean length, so that a sequence takes one trip to L2."""
    slots = min(max(next_power_of_2(2 * shares_per_sequence), 4), _MOST_MERGE_SLOTS)
    return MergeTile(slots, 1, min(_MERGE_BYTES // partial_itemsize // slots, _CHANNELS))
