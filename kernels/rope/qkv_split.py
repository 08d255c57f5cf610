"""Splitting packed QKV, with Q and K normalised across all heads of a token and rotated."""

from torch import Tensor

from ..common.checks import check_eps, check_heads_in_all, check_no_overlap, check_tensor
from ..runtime.hardware import hardware_for
from ..runtime.operation import operation
from .details.checks import output_for
from .details.packed_checks import check_frequency_tables, check_packed, check_token_width
from .details.token_launch import Stream, norm_rope_tokens

_JOINED = ["q_cat_out", "k_cat_out", "v_cat_out"]


def _like_q_and_k(packed: Tensor, heads: int, head_dim: int, **_: object) -> list[Tensor]:
    return [packed.new_empty((*packed.shape[:2], heads, head_dim)) for _part in "qk"]


def _like_joined(
    packed_v: Tensor, packed_a: Tensor, packed_u: Tensor, heads: int, head_dim: int, **_: object
) -> list[Tensor]:
    length = packed_v.shape[1] + packed_a.shape[1] + packed_u.shape[1]
    return [packed_v.new_empty((packed_v.shape[0], length, heads, head_dim)) for _part in "qkv"]


@operation(writes=["q_out", "k_out"], returns=["q_out", "k_out"], like=_like_q_and_k)
def qkv_split_norm_rope_bf16(
    packed: Tensor,
    q_w: Tensor,
    k_w: Tensor,
    freqs_re: Tensor,
    freqs_im: Tensor,
    heads: int,
    head_dim: int,
    rope_seq_len: int | None = None,
    eps: float = 1e-6,
    q_out: Tensor | None = None,
    k_out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Split Q and K off, RMS-normalise each across all its heads, and rotate adjacent pairs.

    Args:
        packed: bf16 (B, L, 3·heads·head_dim): Q, then K, then V, which is not read.
        q_w: bf16 (heads·head_dim,).
        k_w: bf16 (heads·head_dim,).
        freqs_re: The cosines, fp32 (at least `rope_seq_len`, head_dim/2). Token t uses row t.
        freqs_im: The sines, likewise.
        heads: The number of Q heads, and of K and V heads.
        head_dim: An even size.
        rope_seq_len: Tokens from here on are normalised but not rotated. By default L.
        eps: Added to the mean square.
        q_out: Receives Q. It is allocated if `None`.
        k_out: Receives K, likewise.

    Returns:
        Q and K, each bf16 (B, L, heads, head_dim).

    Example:
        packed, angles = torch.randn(1, 16, 3 * 128).bfloat16().cuda(), torch.randn(16, 32).cuda()
        weights = packed.new_ones(2, 128)
        q, k = qkv_split_norm_rope_bf16(packed, *weights, angles.cos(), angles.sin(), 2, 64)
    """
    heads, head_dim = check_token_width(heads, head_dim)
    check_packed("packed", packed, 3 * heads, head_dim)
    hardware = hardware_for("packed", packed)
    weights = {"q_w": q_w, "k_w": k_w}
    for name, weight in weights.items():
        check_tensor(name, weight, (heads * head_dim,), packed.dtype, packed.device)
    tables = {"freqs_re": freqs_re, "freqs_im": freqs_im}
    rotated_length = check_frequency_tables(tables, rope_seq_len, head_dim, packed)
    stream = Stream(packed, q_w, k_w, check_eps("eps", eps))

    shape = (*packed.shape[:2], heads, head_dim)
    q_out = output_for("q_out", q_out, shape, packed)
    k_out = output_for("k_out", k_out, shape, packed)
    check_no_overlap({"q_out": q_out, "k_out": k_out}, {"packed": packed, **weights, **tables})
    norm_rope_tokens(hardware, [stream], [q_out, k_out], freqs_re, freqs_im, rotated_length)
    return q_out, k_out


@operation(writes=_JOINED, returns=_JOINED, like=_like_joined)
def qkv_split_joint3_cat_bf16(
    packed_v: Tensor,
    qkv_v_bias: Tensor,
    norm_v_q_weight: Tensor,
    norm_v_k_weight: Tensor,
    freqs_re: Tensor,
    freqs_im: Tensor,
    packed_a: Tensor,
    norm_a_q_weight: Tensor,
    norm_a_k_weight: Tensor,
    packed_u: Tensor,
    norm_u_q_weight: Tensor,
    norm_u_k_weight: Tensor,
    heads: int,
    head_dim: int,
    q_cat_out: Tensor,
    k_cat_out: Tensor,
    v_cat_out: Tensor,
    rope_seq_len: int | None = None,
    eps_v: float = 1e-6,
    eps_a: float = 1e-6,
    eps_u: float = 1e-6,
) -> tuple[Tensor, Tensor, Tensor]:
    """Split three packed streams and join them along the token axis, in one launch.

    The streams are video, action and understanding, each bf16 (B, its length, 3·heads·head_dim).
    Video gets the bf16 (3·heads·head_dim,) bias, and goes on as in `qkv_split_norm_rope_bf16`. The
    other two are normalised with their own weights and eps, and are not rotated. V is never
    normalised or rotated.

    Returns:
        The three outputs, each bf16 (B, Lv + La + Lu, heads, head_dim).

    Example:
        packed, angles = torch.randn(1, 4, 3 * 128).bfloat16().cuda(), torch.randn(4, 32).cuda()
        bias, weights = packed.new_zeros(3 * 128), packed.new_ones(2, 128)
        video = packed, bias, *weights, angles.cos(), angles.sin()
        q, k, v = qkv_split_joint3_cat_bf16(
            *video, packed, *weights, packed, *weights, 2, 64, *packed.new_empty(3, 1, 12, 2, 64)
        )
    """
    heads, head_dim = check_token_width(heads, head_dim)
    check_packed("packed_v", packed_v, 3 * heads, head_dim)
    hardware = hardware_for("packed_v", packed_v)
    others = {"packed_a": packed_a, "packed_u": packed_u}
    for name, packed in others.items():
        check_packed(name, packed, 3 * heads, head_dim, like=packed_v)
    batch, length = len(packed_v), packed_v.shape[1] + packed_a.shape[1] + packed_u.shape[1]
    check_heads_in_all("packed_v, packed_a and packed_u", batch * length * 3 * heads)
    dtype, device = packed_v.dtype, packed_v.device
    check_tensor("qkv_v_bias", qkv_v_bias, (3 * heads * head_dim,), dtype, device)
    weights = {
        "norm_v_q_weight": norm_v_q_weight,
        "norm_v_k_weight": norm_v_k_weight,
        "norm_a_q_weight": norm_a_q_weight,
        "norm_a_k_weight": norm_a_k_weight,
        "norm_u_q_weight": norm_u_q_weight,
        "norm_u_k_weight": norm_u_k_weight,
    }
    for name, weight in weights.items():
        check_tensor(name, weight, (heads * head_dim,), dtype, device)
    tables = {"freqs_re": freqs_re, "freqs_im": freqs_im}
    rotated_length = check_frequency_tables(tables, rope_seq_len, head_dim, packed_v)
    streams = [
        Stream(packed_v, norm_v_q_weight, norm_v_k_weight, check_eps("eps_v", eps_v)),
        Stream(packed_a, norm_a_q_weight, norm_a_k_weight, check_eps("eps_a", eps_a)),
        Stream(packed_u, norm_u_q_weight, norm_u_k_weight, check_eps("eps_u", eps_u)),
    ]

    given = {"q_cat_out": q_cat_out, "k_cat_out": k_cat_out, "v_cat_out": v_cat_out}
    shape = (batch, length, heads, head_dim)
    outputs = {name: output_for(name, output, shape, packed_v) for name, output in given.items()}
    check_no_overlap(
        outputs, {"packed_v": packed_v, **others, "qkv_v_bias": qkv_v_bias, **weights, **tables}
    )
    q, k, v = outputs.values()
    norm_rope_tokens(hardware, streams, [q, k, v], freqs_re, freqs_im, rotated_length, qkv_v_bias)
    return q, k, v
