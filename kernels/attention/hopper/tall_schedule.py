"""When the tall kernel runs, and how its call is cut into programs.

The times here are an H200's, for 134 MB of keys and values unless they say otherwise.
"""

from ...common.integers import ceil_div
from ...runtime.hardware import Hardware
from ..details.schedule import Schedule, balanced_shares, merge_tile_for
from ..details.shapes import WARPGROUP_ROWS, Problem, Tiling

_PART_ROWS: int = WARPGROUP_ROWS.value
_MOST_PARTS = {64: 3, 128: 3, 256: 2}  # by their channels, as many as the registers hold
_USUAL_KEYS = 64  # in a tile
_BUFFERED_VALUES = 4 * 8192  # of K, in all slots of a multiprocessor
_LOADER_REGISTERS, _MOST_REGISTERS = 48, 232


def tall_schedule_for(problem: Problem, hardware: Hardware) -> Schedule | None:
    """If the tall kernel can do this call, and is the faster one."""
    if not (hardware.hopper and _fits(problem) and _is_faster(problem, hardware)):
        return None
    channels, all_parts = problem.block_dim, ceil_div(problem.group_rows, _PART_ROWS)
    parts = ceil_div(all_parts, ceil_div(all_parts, _MOST_PARTS[channels]))
    return _schedule(problem, parts, _keys_per_tile(parts, channels), hardware)


def roomier_tall_schedules(usual: Schedule, problem: Problem, hardware: Hardware) -> list[Schedule]:
    """A soft cap, for one, leaves no room for the scores of the longest tiles."""
    parts, keys = usual.tiling.block_rows // _PART_ROWS, usual.tiling.block_keys
    return [_schedule(problem, parts, _USUAL_KEYS, hardware)] if keys > _USUAL_KEYS else []


def _schedule(problem: Problem, parts: int, keys: int, hardware: Hardware) -> Schedule:
    rows, channels = parts * _PART_ROWS, problem.block_dim
    # A lone warpgroup cannot keep up with narrow heads: 46 against 52 µs at 96 channels.
    per_multiprocessor = 2 if parts == 1 and problem.head_dim < 128 else 1
    page_run = problem.page_run(keys)
    tiling = Tiling.of(problem, rows, channels, keys, page_run, hardware.converts_fp8)
    per_share = problem.programs_per_share(rows, channels)
    room = max(hardware.multiprocessors * per_multiprocessor // per_share, 1)
    shares = balanced_shares(room, problem.sequences, most_spare=room // 16)
    jobs = min(problem.sequences, shares - 1)
    return Schedule(
        tiling=tiling,
        stages=_BUFFERED_VALUES // (per_multiprocessor * keys * channels),
        # On average. With only 128, ptxas refuses a product over 256 channels.
        registers=168 if channels == 256 else 128 if parts > 1 else 112,
        balanced=True,
        shares=shares,
        programs=shares * per_share,
        slots=2 * shares,
        merge_jobs=jobs,
        merge_tile=merge_tile_for(tiling, jobs, room, hardware),
    )


def tall_constants(schedule: Schedule) -> dict[str, int]:
    """The parts share the registers that the loader leaves."""
    assert schedule.registers
    parts = schedule.tiling.block_rows // _PART_ROWS
    each = ((1 + parts) * schedule.registers - _LOADER_REGISTERS) // parts
    return {"SLOTS": schedule.stages, "REGISTERS": min(each // 8 * 8, _MOST_REGISTERS)}


def _fits(problem: Problem) -> bool:
    is_plain = not (problem.latent_dim or problem.keys_innermost or problem.has_prefix)
    is_in_vectors = problem.cache_itemsize == 2 and problem.head_dim % 8 == 0
    return is_plain and is_in_vectors and problem.block_dim in _MOST_PARTS


def _is_faster(problem: Problem, hardware: Hardware) -> bool:
    """It takes longer to start than the plain kernel does for one sequence, and always merges."""
    is_batch, rows = problem.sequences > 1, problem.group_rows
    if not problem.splittable:
        return False
    # With 9 to 16 rows most of these gain. Narrow heads and shorter sequences lose up to 16%.
    if is_batch and problem.lengths_vary and problem.head_dim >= 128 and problem.most_keys > 256:
        return rows > _PART_ROWS // 8
    if problem.all_bytes > 128 * 1024 * hardware.multiprocessors:
        return rows > _PART_ROWS // 4
    return is_batch and rows > _PART_ROWS // 2


def _keys_per_tile(parts: int, channels: int) -> int:
    if (parts, channels) == (2, 64):  # 57 against 66 µs. Three parts lack the registers.
        return 128
    return 32 if channels == 256 else _USUAL_KEYS
