"""What follows a projection's sums: the bias and the activation."""

import triton
import triton.language as tl


@triton.jit
def combined(sums, biases, FORM: tl.constexpr):
    """`sums` is one projection's, or with an activation the gate's and then the up's."""
    y = sums[0]
    if len(biases) > 0:
        y += biases[0]
    if FORM.activation is not None:
        if FORM.activation == "silu":
            y *= tl.sigmoid(y)
        else:
            y *= tl.sigmoid(1.5957691216057308 * (y + 0.044715 * y * y * y))  # 2·√(2/π)
        if len(biases) > 0:
            y *= sums[1] + biases[1]
        else:
            y *= sums[1]
    return y


@triton.jit
def load_biases(biases, row):
    loaded = ()
    for index in tl.static_range(len(biases)):
        loaded += (tl.load(biases[index] + row).to(tl.float32),)
    return loaded
