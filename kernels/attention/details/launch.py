"""The one or two launches of an attention call."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ...common.rows import Rows, rows_of
from ...runtime.hardware import Hardware
from ...runtime.launch import launch
from ...runtime.replay.plan import allocate
from ...runtime.spills import least_spilling
from ..hopper import launch as hopper
from ..hopper.schedule import hopper_schedule_for, roomier_hopper_schedules
from .kernel import attention_kernel
from .merge_kernel import merge_kernel
from .schedule import Schedule, roomier_schedules, schedule_for
from .shapes import WARPGROUP_ROWS, Problem


def launch_attention(
    problem: Problem,
    hardware: Hardware,
    q: Tensor,  # (B, H, T, D), or (tokens, H, D) with `starts`
    k: Tensor,  # (B or pages, Hkv, keys, D), or in FP8 its pairs of channels as int16
    v: Tensor | None,  # the same, (B, Hkv, D, keys) if its keys are innermost, or none for latents
    out: Tensor,  # as q, with the channels of v
    lse: Tensor,  # dense
    *,
    capacity: int,
    scale: float,
    window: int,
    prefix: int | None = None,
    softcap: float = 0.0,
    lengths: Tensor | None = None,
    table: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    first_keys: Tensor | None = None,
    starts: Tensor | None = None,
    k_scale: Rows | None = None,
    v_scale: Rows | None = None,
) -> None:
    if len(q) == 0:
        return
    if table is not None and table.numel() == 0:
        table = allocate(table, (1, 1))  # a row's first entry is read even if it has no keys
    sequences = problem.sequences
    problem = problem._replace(
        sequences=max(sequences, 1), has_prefix=prefix is not None, bf16=q.dtype == torch.bfloat16
    )
    tokens = 0 if starts is None else len(q)
    inputs: dict[str, Any] = {
        "q": rows_of(q),
        "k": rows_of(k),
        "v": _optional_rows(v),
        "table": _optional_rows(table),
        "pages": k.shape[0],
        "bias": _optional_rows(bias),
        "scale": scale,
        "softcap": softcap or None,
    }

    def common_to(schedule: Schedule) -> dict[str, Any]:
        return {
            "out": rows_of(out),
            "lse": lse,
            "sinks": sinks,
            "partials": _workspace(schedule, lse),
            "lengths": lengths,
            "sequences": sequences,
            "capacity": capacity,
            "prefix": prefix,
            "window": window or None,
            "first_keys": first_keys,
            "starts": starts,
            "tokens": tokens or None,
            "shares": schedule.shares,
            "TILING": schedule.tiling,
        }

    schedule = hopper_schedule_for(problem, hardware)
    if schedule and hopper.can_launch(inputs["q"], inputs["k"], inputs["v"]):
        if roomier := roomier_hopper_schedules(schedule, problem, hardware):
            schedule = hopper.least_spilling_of(
                [schedule, *roomier], q.device, lambda one: inputs | common_to(one)
            )
        common = common_to(schedule)
        if hopper.try_launch(schedule, q.device, hardware, inputs | common):
            _merge(schedule, tokens, hardware, common)
            return

    def options_of(schedule: Schedule) -> dict[str, Any]:
        return {
            "BALANCED": schedule.balanced,
            **hardware.overlapping(schedule.starts_early),
            # Even if it starts late, it lets the merge start early.
            "DEPENDENT_LAUNCH": hardware.dependent_launch,
            "num_warps": schedule.warps,
            "num_stages": schedule.stages,
            **({"maxnreg": schedule.registers} if schedule.registers else {}),
        }

    inputs |= {"k_scale": k_scale, "v_scale": v_scale}
    schedule = schedule_for(problem, hardware)
    if hardware.nvidia:
        schedule = least_spilling(
            attention_kernel,
            q.device,
            chain([schedule], roomier_schedules(problem, hardware)),
            lambda one: inputs | common_to(one) | options_of(one),
        )
    common = common_to(schedule)
    launch(attention_kernel, schedule.programs, q.device, **inputs | common | options_of(schedule))
    _merge(schedule, tokens, hardware, common)


def _workspace(schedule: Schedule, like: Tensor) -> Tensor:
    dtype = torch.float16 if schedule.partial_itemsize == 2 else torch.float32
    size = schedule.slots * schedule.tiling.slot_values * 4
    return allocate(like, (size // dtype.itemsize,), dtype)


def _merge(schedule: Schedule, tokens: int, hardware: Hardware, common: dict[str, Any]) -> None:
    if not (schedule.merge_jobs or tokens):
        return
    tiling, device = schedule.tiling, common["lse"].device

    def arguments_with(registers: int) -> dict[str, Any]:
        return {
            **common,
            "BALANCED": schedule.balanced,
            "BLOCK_SLOTS": schedule.merge_tile.slots,
            "BLOCK_ROWS": schedule.merge_tile.rows,
            "BLOCK_CHANNELS": schedule.merge_tile.channels,
            "num_warps": 1,
            **hardware.early_loads(registers),
            **hardware.overlapping(),
        }

    # It needs over 128 registers with many drafts, and with some ptxas for sm_89 and sm_100.
    has_many = tiling.group_rows > min(tiling.block_rows, WARPGROUP_ROWS.value)
    registers = 128 if hardware.hopper and not (tiling.ragged and has_many) else 168
    if hardware.nvidia:
        limits = [limit for limit in (128, 168, 255) if limit >= registers]
        registers = least_spilling(merge_kernel, device, limits, arguments_with)
    programs = tokens + schedule.merge_jobs * schedule.merge_tile.programs_per_job(tiling)
    launch(merge_kernel, programs, device, **arguments_with(registers))


def _optional_rows(tensor: Tensor | None) -> Rows | None:
    return None if tensor is None else rows_of(tensor)
