"""The checks of slots and positions that `KERNELGATE_DEBUG=1` turns on."""

from torch import Tensor

from ...runtime.debugging import refuse_outside, refuse_where


def check_cache_row(cur_pos: Tensor, k_cache: Tensor, **_: object) -> None:
    refuse_outside("cur_pos", cur_pos.flatten(), 0, len(k_cache) - 1)


def check_slots_and_positions(
    cos_sin_cache: Tensor, positions: Tensor, k_cache: Tensor, slot_mapping: Tensor, **_: object
) -> None:
    slots = slot_mapping[: len(positions)]
    refuse_outside("slot_mapping", slots, -1, k_cache.shape[0] * k_cache.shape[1] - 1)
    is_token = slots >= 0  # padding may have any position
    refuse_outside("positions", positions[: len(slots)], 0, len(cos_sin_cache) - 1, is_token)
    _unique, which, counts = slots.unique(return_inverse=True, return_counts=True)
    refuse_where(is_token & (counts[which] > 1), "slot_mapping", slots, "a slot of its own")
