"""Making Hugging Face's Qwen3 use `qk_norm_rope`.

Its attention calls the two norms and then `apply_rotary_pos_emb`. Patched norms only pass their
input on, and the rotation does all the work. The attention's own code, which changes from release
to release, runs as it is.
"""

import weakref
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from kernelgate.kernels import qk_norm_rope

try:
    from transformers.models.qwen3 import modeling_qwen3
    from transformers.models.qwen3.modeling_qwen3 import Qwen3Attention, Qwen3RMSNorm
except ModuleNotFoundError as error:
    error.add_note("kernelgate.qwen3 needs the `transformers` extra: pip install '.[transformers]'")
    raise


def patch(model: nn.Module) -> None:
    """Fuse QK norm and RoPE in each Qwen3 attention layer of `model`, and of no other model.

    Parameters and their names do not change, so optimisers and checkpoints are unaffected.
    """
    norms = _norms_of(model)
    for name, norm in norms.items():
        if type(norm) not in (Qwen3RMSNorm, _DeferredNorm):
            raise TypeError(f"{name}: expected a Qwen3RMSNorm, got a {type(norm).__name__}")
        if "forward" in vars(norm) or norm._forward_hooks or norm._backward_hooks:
            raise ValueError(
                f"{name}: expected a norm without hooks or a replaced forward, since a patched "
                "one has no output of its own. Offloading and other patches add those."
            )
    for norm in norms.values():
        norm.__class__ = _DeferredNorm
        _rotation.serve(norm)


def unpatch(model: nn.Module) -> None:
    """Undo `patch`. After the last model, transformers is as it was."""
    for norm in _norms_of(model).values():
        if type(norm) is _DeferredNorm:
            norm.__class__ = Qwen3RMSNorm  # type: ignore[assignment]
            _rotation.release(norm)


def _norms_of(model: nn.Module) -> dict[str, nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")
    norms = {
        f"{path}.{name}".lstrip("."): getattr(module, name)
        for path, module in model.named_modules()
        if isinstance(module, Qwen3Attention)
        for name in ("q_norm", "k_norm")
    }
    if not norms:
        raise ValueError(f"model: expected Qwen3Attention layers, got a {type(model).__name__}")
    return norms


class _Unnormed(NamedTuple):
    heads: Tensor  # (B, S, H, D)
    weight: Tensor
    eps: float

    def transpose(self, *dimensions: int) -> "_Unnormed":
        """Left for the rotation, which gives (B, H, S, D)."""
        if dimensions != (1, 2):
            raise NotImplementedError(
                f"this Qwen3 transposes its heads by {dimensions}, not (1, 2)"
            )
        return self


class _DeferredNorm(Qwen3RMSNorm):
    def forward(self, hidden_states: Tensor) -> Any:
        return _Unnormed(hidden_states, self.weight, self.variance_epsilon)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of a patched model is patched too."""
        super().__setstate__(state)
        _rotation.serve(self)


class _Rotation:
    """Stands in for `apply_rotary_pos_emb`, which all Qwen3 models share, while one is patched."""

    norms: ClassVar[weakref.WeakSet[nn.Module]] = weakref.WeakSet()
    original: Any

    def __new__(cls) -> Any:
        """Unpickling a Qwen3 makes its rotation by calling the type of the one that it finds."""
        return type(_rotation.original)()

    def __call__(self, q: Any, k: Any, cos: Tensor, sin: Tensor, *more: Any, **named: Any) -> Any:
        if isinstance(q, _Unnormed):
            return _norm_and_rotate(q, k, cos, sin)
        return self.original(q, k, cos, sin, *more, **named)

    def serve(self, norm: nn.Module) -> None:
        self.norms.add(norm)
        if modeling_qwen3.apply_rotary_pos_emb is not self:
            self.original = modeling_qwen3.apply_rotary_pos_emb
            modeling_qwen3.apply_rotary_pos_emb = self

    def release(self, norm: nn.Module) -> None:
        self.norms.discard(norm)
        if not self.norms and modeling_qwen3.apply_rotary_pos_emb is self:
            modeling_qwen3.apply_rotary_pos_emb = self.original


_rotation = object.__new__(_Rotation)


def _norm_and_rotate(q: _Unnormed, k: _Unnormed, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    if q.eps != k.eps:
        raise ValueError(f"k_norm: expected the eps of q_norm, {q.eps}, got {k.eps}")
    pairs, dtype = cos.shape[-1] // 2, q.heads.dtype  # the tables hold each angle twice
    constants = q.weight, k.weight, cos[..., :pairs], sin[..., :pairs]
    # Autocast may give the heads a dtype other than the model's.
    q_weight, k_weight, cos, sin = (
        x if x.dtype in (dtype, torch.float32) else x.float() for x in constants
    )
    query, key = qk_norm_rope(q.heads, k.heads, q_weight, k_weight, cos, sin, eps=q.eps)
    return query.transpose(1, 2), key.transpose(1, 2)
