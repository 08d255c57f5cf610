"""How a call is cut into programs. It follows from shapes alone, so a graph suits any lengths."""

from collections.abc import Iterator
from typing import NamedTuple

from ...common.integers import ceil_div
from ...runtime.hardware import Hardware
from .blocks import Blocks, blocks_for, roomier_than
from .shapes import Problem, Tiling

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
    warps: int = 4


def schedule_for(problem: Problem, hardware: Hardware) -> Schedule:
    balanced = _is_balanced(problem)
    return _schedule(problem, blocks_for(problem, balanced, hardware), balanced, hardware)


def roomier_schedules(problem: Problem, hardware: Hardware) -> Iterator[Schedule]:
    """What to try, in this order, if the usual one spills registers."""
    balanced = _is_balanced(problem)
    for blocks in roomier_than(blocks_for(problem, balanced, hardware), problem, hardware):
        yield _schedule(problem, blocks, balanced, hardware)


def _is_balanced(problem: Problem) -> bool:
    return problem.splittable and problem.lengths_vary and problem.sequences > 1


def balanced_shares(room: int, sequences: int, most_spare: int) -> int:
    """If it leaves little of the card idle, cut so that equal sequences end where shares do."""
    spare = room % sequences
    return room - spare if spare <= most_spare else room


def _schedule(problem: Problem, blocks: Blocks, balanced: bool, hardware: Hardware) -> Schedule:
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
        merge_tile=merge_tile_for(tiling, jobs, room, hardware),
        starts_early=blocks.starts_early,
        warps=blocks.warps,
    )


def merge_tile_for(tiling: Tiling, jobs: int, most_shares: int, hardware: Hardware) -> MergeTile:
    """Take as many slots at once as leaves every program resident beside the first launch."""
    for slots, least_shares in ((128, 34), (16, 10), (8, 6)):
        tile = MergeTile.of(slots, tiling)
        resident = jobs * tile.programs_per_job(tiling) <= 8 * hardware.multiprocessors
        if resident and most_shares >= least_shares:
            return tile
    return MergeTile.of(4, tiling)
