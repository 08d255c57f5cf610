"""Random numbers from integer arithmetic alone, and so the same on every machine.

`torch.randn` differs between devices and between CPUs' vector units, and NumPy's one frozen
generator takes seconds for a large case.
"""

import functools
from statistics import NormalDist

import torch
from torch import Tensor

_MULTIPLIERS = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F
_GRID = 2**20


def places_of(draw: int, count: int) -> range:
    """Give the places of a factory's n-th tensor in the one endless sequence of numbers."""
    return range(draw << 40, (draw << 40) + count)


def random_bits(places: range, device: torch.device) -> Tensor:
    """64 for each place."""
    state = torch.arange(len(places), device=device) + places.start
    for multiplier in _MULTIPLIERS:
        state *= multiplier
        state ^= (state >> 32) & 0xFFFFFFFF
    return state


def normal_values(places: range, device: torch.device, mean: float, std: float) -> Tensor:
    """Draw in fp32, which holds unit values exactly: they are multiples of 2⁻²⁰ within ±4.4."""
    unit = (_fused_unit_normal if device.type == "cuda" else _plain_unit_normal)(places, device)
    return unit if (mean, std) == (0, 1) else (unit.double() * std + mean).float()


def _plain_unit_normal(places: range, device: torch.device) -> Tensor:
    bits = random_bits(places, device)
    quantiles = _quantiles(bits.device)
    bucket, fraction = (bits >> 16) & 0xFFFF, bits & 0xFFFF
    low, high = quantiles[bucket], quantiles[bucket + 1]
    return (low + ((high - low) * fraction >> 16)).float() * (1 / _GRID)


def _fused_unit_normal(places: range, device: torch.device) -> Tensor:
    """Draw in one launch. In thirty of PyTorch's, it took longer than a brief timing."""
    # Only now, since the interpreter must be chosen before Triton is imported.
    from kernelgate.measure.cases.draw_kernel import BLOCK, unit_normal_kernel

    values = torch.empty(len(places), dtype=torch.float32, device=device)
    with torch.cuda.device_of(values):
        unit_normal_kernel[(-(-len(places) // BLOCK.value),)](
            values, _quantiles(values.device), places.start, len(places), _MULTIPLIERS, 1 / _GRID
        )
    return values


@functools.cache
def _quantiles(device: torch.device) -> Tensor:
    edges, normal = 2**16 + 1, NormalDist()
    quantiles = [round(normal.inv_cdf((edge + 0.5) / edges) * _GRID) for edge in range(edges)]
    return torch.tensor(quantiles, device=device)
