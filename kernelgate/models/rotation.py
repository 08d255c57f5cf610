"""A stand-in for a family's `apply_rotary_pos_emb`, which does the work for patched layers.

All models of a family share that function. A patched layer shows itself by what it passes: heads
that are still to be normalised, or a marked table. Any other call goes on to the original.
"""

import weakref
from typing import Any, NamedTuple

from torch import Tensor, nn

from kernelgate.models import internals
from kernelgate.models.families import FAMILIES, Family
from kernelgate.models.fusing import common_eps, norm_and_rotate


class Unnormed(NamedTuple):
    heads: Tensor
    weight: Tensor
    eps: float

    def view(self, *shape: Any) -> "Unnormed":
        return Unnormed(self.heads.view(*shape), self.weight, self.eps)

    def transpose(self, first: int, second: int) -> "Unnormed":
        return Unnormed(self.heads.transpose(first, second), self.weight, self.eps)


class Marked(NamedTuple):
    cos: Tensor


class Rotations:
    """One family's stand-in rotation, while any of its models is patched."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self.modeling: Any = None
        self.stand_in: Any = None
        self.forwards: tuple[Any, ...] = ()  # transformers' own, of the attention and the norm
        self.norm: Any = None
        self._users: weakref.WeakSet[object] = weakref.WeakSet()

    def join(self, user: object) -> None:
        self._users.add(user)
        self.modeling, self.norm = self.family.modeling, self.family.norm
        self.forwards = (
            _if_unchanged(self.family.attention.forward),
            _if_unchanged(self.norm.forward),
        )
        if original := _if_unchanged(self.modeling.apply_rotary_pos_emb):
            self.stand_in = _around(original, self.family)
            internals.replace_rotation(self.modeling, self.stand_in)

    def leave(self, user: object) -> None:
        self._users.discard(user)
        if not self._users and self.modeling.apply_rotary_pos_emb is self.stand_in:
            internals.replace_rotation(self.modeling, self.stand_in.original)

    def obstacle(self, layer: nn.Module) -> str:
        """Why what this layer passes on might not reach the stand-in, if so."""
        if self.modeling.apply_rotary_pos_emb is not self.stand_in:
            return "other code has replaced apply_rotary_pos_emb"
        if "forward" in layer.__dict__ or type(layer).forward is not self.forwards[0]:
            return "other code has replaced the forward of its attention"
        if self.family.has_qk_norm and self.norm.forward is not self.forwards[1]:
            return "other code has replaced the forward of its norms"
        return ""


ROTATIONS = {family.name: Rotations(family) for family in FAMILIES}


def _if_unchanged(function: Any) -> Any:
    """The function if it is transformers' own, which Hugging Face's `kernels` may have wrapped."""
    home = getattr(function, "__globals__", {}).get("__name__", type(function).__module__)
    return function if home.partition(".")[0] in ("transformers", "kernels") else None


def _around(original: Any, family: Family) -> Any:
    class StandIn:
        original: Any

        def __new__(cls) -> Any:
            """Unpickling a model makes its rotation by calling the type of the one it finds."""
            return type(original)()

        def __call__(self, q: Any, k: Any, cos: Any, sin: Tensor, *more: Any, **named: Any) -> Any:
            if isinstance(q, Unnormed):
                eps = common_eps(q.eps, k.eps)
                return _fused(family, q.heads, k.heads, (q.weight, k.weight), cos, sin, eps)
            if isinstance(cos, Marked):
                return _fused(family, q, k, (None, None), cos.cos, sin, 0.0)
            return original(q, k, cos, sin, *more, **named)

    stand_in = object.__new__(StandIn)
    stand_in.original = original
    return stand_in


def _fused(
    family: Family, q: Tensor, k: Tensor, weights: Any, cos: Tensor, sin: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """The heads come and go as (B, H, S, D)."""
    pairs = cos.shape[-1] // 2 if family.repeats_angles else cos.shape[-1]
    query, key = norm_and_rotate(
        *(q.transpose(1, 2), k.transpose(1, 2), *weights, cos[..., :pairs], sin[..., :pairs]),
        eps=eps,
        weight_offset=family.weight_offset,
        across_heads=family.across_heads,
    )
    return query.transpose(1, 2), key.transpose(1, 2)
