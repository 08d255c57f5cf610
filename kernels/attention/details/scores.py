"""From the products of queries and keys to the scores that the softmax takes."""

import triton
import triton.language as tl

from .state import exp


@triton.jit
def scores_of(products, terms, extent, sequence, query, key, visible, TILING: tl.constexpr):
    """−inf for a key that does not exist, or that its query may not see."""
    scale, softcap, row_bias = terms
    prefix, window = extent.prefix, extent.window
    scores = products * scale
    if softcap is not None:
        scores = softcap * tanh(scores / softcap)
    if row_bias is not None:
        scores += tl.where(key[None, :] >= prefix, row_bias[:, None], 0.0)
    if TILING.queries > 1 or TILING.ragged:  # a single query sees every key that is read
        position = sequence.length - sequence.queries + query
        visible &= in_sight(position[:, None], key[None, :], prefix, window, TILING.causal)
    return tl.where(visible, scores, float("-inf"))


@triton.jit
def in_sight(position, key, prefix, window, CAUSAL: tl.constexpr):
    distance = position - key
    visible = True
    if CAUSAL:
        visible &= distance >= 0
    if window is not None:
        visible &= distance < window
    if prefix is not None:
        visible |= key < prefix
    return visible


@triton.jit
def tanh(x):
    """Reach fp32's precision. NVIDIA's instruction has 11 bits, and exp alone cancels near 0."""
    x = tl.clamp(x, -10.0, 10.0, tl.PropagateNan.ALL)
    square = x * x
    near = x * (945 + square * (105 + square)) / (945 + square * (420 + 15 * square))  # Lambert's
    far = 1 - 2 / (exp(2 * x) + 1)
    return tl.where(square < 0.5, near, far)
