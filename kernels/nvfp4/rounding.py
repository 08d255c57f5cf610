"""NVFP4's arithmetic, on groups of 16 values that share a scale.

About one bf16 value in 400 lies on a tie, where a quotient's last bit decides. So every division
here rounds as IEEE division does wherever that can matter, and the result has the reference's bits.
Nothing depends on float8 conversions, or on whether the compiler fuses multiplies with adds.

`-1.0 * x` costs no instruction, where Triton's `-x`, which is `0 - x`, costs one.
"""

import triton
import triton.language as tl

from ..common.arithmetic import round_magnitude
from .pairs import to_fp32, with_sign_of

E2M1_MAX = tl.constexpr(6.0)
LARGEST_CODED = tl.constexpr(6.0 * 448.0)  # in units of the global scale
E4M3_LEAST = tl.constexpr(2.0**-9)
LEAST_TILE_MAGNITUDE = tl.constexpr(1e-8)
GIVEN_SCALE_REACH = tl.constexpr(2.0**80)
FLOAT32_MAX = tl.constexpr(3.4028234663852886e38)


@triton.jit
def largest_in_groups(x):
    """(groups, 16) → (groups, 1). NaN takes no part."""
    return tl.max(tl.abs(to_fp32(x)), 1, keep_dims=True)


@triton.jit
def tile_scale(largest):
    """g and 1/g, from a magnitude of at least LEAST_TILE_MAGNITUDE.

    An infinite g is capped, so that the groups whose scale it zeroes give 0.
    """
    scale = divide(largest, LARGEST_CODED, 1 / LARGEST_CODED)
    finite = largest <= FLOAT32_MAX
    return tl.where(finite, scale, FLOAT32_MAX), tl.where(finite, reciprocal(scale), 0.0)


@triton.jit
def usable_scale(scale):
    """g and 1/g, from the caller's. An all-zero tensor's 0 is raised, and nonsense gives NaN."""
    is_sound = (scale >= 0) & (scale <= GIVEN_SCALE_REACH)
    scale = tl.where(is_sound, tl.maximum(scale, 1 / GIVEN_SCALE_REACH), float("nan"))
    return scale, reciprocal(scale)


@triton.jit
def quantize_groups(x, largest, global_scale, IS_GIVEN: tl.constexpr = False):
    """There and back, in the dtype of `x`. `global_scale` is g and 1/g, or `None`."""
    value = to_fp32(x)
    if global_scale is None:
        g = 1.0
        # `divide` would make a NaN of an infinity.
        value = tl.clamp(value, -LARGEST_CODED, LARGEST_CODED, propagate_nan=tl.PropagateNan.ALL)
        scale = _sixth(tl.minimum(largest, LARGEST_CODED))
    else:
        g = global_scale[0]
        if IS_GIVEN:  # so it may be too small for these values
            most = 2 * LARGEST_CODED * g
            value = tl.clamp(value, -most, most, propagate_nan=tl.PropagateNan.ALL)
            scale = tl.minimum(divide(_sixth(tl.minimum(largest, most)), g, global_scale[1]), 448.0)
        else:  # at most 448 and a rounding error, so it needs no saturation
            scale = divide(_sixth(largest), g, global_scale[1])
    scale = round_magnitude(scale, MANTISSA_BITS=3, LEAST_NORMAL=2.0**-6)

    # A scale of 0 zeroes the result below, once it is kept from making a NaN here.
    unit = tl.maximum(scale, E4M3_LEAST) * g
    quotient = divide(value, unit, reciprocal(unit))
    units = tl.minimum(tl.abs(quotient), E2M1_MAX, propagate_nan=tl.PropagateNan.ALL)
    units = round_magnitude(units, MANTISSA_BITS=1, LEAST_NORMAL=1.0)
    # In this order, the first product is exact.
    return with_sign_of(x, (units * scale * g).to(x.dtype))


@triton.jit
def divide(dividend, divisor, reciprocal):
    """A product, corrected by its exact remainder. `tl.div_rn` would branch for every value."""
    quotient = dividend * reciprocal
    remainder = tl.fma(quotient, -1.0 * divisor, dividend)
    return tl.fma(remainder, reciprocal, quotient)


@triton.jit
def reciprocal(divisor):
    root = tl.rsqrt(divisor)  # one instruction, where `1 / divisor` takes six
    return refine_reciprocal(root * root, divisor)


@triton.jit
def refine_reciprocal(estimate, divisor):
    """Refine a reciprocal from 16 ulp until `divide` is exact at every tie of both formats.

    Newton's step always falls short, which misrounds a divisor just below a power of 2. Any nudge
    from 2⁻³⁶ to 2⁻³⁰ mends that and spoils none of the other 2²³ significands.
    """
    shortfall = tl.fma(estimate, -1.0 * divisor, 1.0)
    return tl.fma(estimate, shortfall + 2.0**-34, estimate)


@triton.jit
def _sixth(value):
    return divide(value, E2M1_MAX, 1 / E2M1_MAX)
