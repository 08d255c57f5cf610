"""Making Hugging Face's Qwen3 use `qk_norm_rope`.

Its attention calls the two norms and then `apply_rotary_pos_emb`. Patched norms only pass their
input on, and the rotation does all the work. The attention's own code, which changes from release
to release, runs as it is.

That is right only while nothing else stands between those three calls. So each call looks, and if
another library has wrapped or replaced one of them, the layer computes as it would unpatched.
"""

import warnings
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
    layers = _layers_of(model)
    for name, norm in _norms_of(layers).items():
        if type(norm) not in (Qwen3RMSNorm, _DeferredRMSNorm):
            raise TypeError(f"{name}: expected a Qwen3RMSNorm, got a {type(norm).__name__}")
        if _is_watched(norm):
            raise ValueError(
                f"{name}: expected a norm without hooks or a replaced forward, since a patched "
                "one has no output of its own. Offloading and other patches add those."
            )
    for layer in layers.values():
        for norm in (layer.q_norm, layer.k_norm):
            norm.__class__ = _DeferredRMSNorm
            norm.join(layer)


def unpatch(model: nn.Module) -> None:
    """Undo `patch`. After the last model, transformers is as it was."""
    for layer in _layers_of(model).values():
        for norm in layer.modules():  # also one that has been wrapped since
            if type(norm) is _DeferredRMSNorm:
                norm.leave()
                norm.__class__ = Qwen3RMSNorm


def _layers_of(model: nn.Module) -> dict[str, Any]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")
    layers = {path: one for path, one in model.named_modules() if isinstance(one, Qwen3Attention)}
    if not layers:
        raise ValueError(f"model: expected Qwen3Attention layers, got a {type(model).__name__}")
    return layers


def _norms_of(layers: dict[str, Any]) -> dict[str, nn.Module]:
    return {
        f"{path}.{name}".lstrip("."): getattr(layer, name)
        for path, layer in layers.items()
        for name in ("q_norm", "k_norm")
    }


def _is_watched(norm: nn.Module) -> bool:
    """Whether other code would see its output."""
    hooks = norm._forward_hooks or norm._backward_hooks or norm._backward_pre_hooks
    return bool(hooks) or "forward" in norm.__dict__


def _if_unchanged(function: Any) -> Any:
    """The function if it is transformers' own, which Hugging Face's `kernels` may have wrapped."""
    home = getattr(function, "__globals__", {}).get("__name__", type(function).__module__)
    return function if home.partition(".")[0] in ("transformers", "kernels") else None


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


class _DeferredRMSNorm(Qwen3RMSNorm):  # type: ignore[misc]
    """transformers initialises the weights of a class with "RMSNorm" in its name."""

    def forward(self, hidden_states: Tensor) -> Any:
        if obstacle := self._obstacle():
            if not torch.compiler.is_compiling():
                message = f"kernelgate's Qwen3 patch leaves a layer unfused, since {obstacle}."
                warnings.warn(message, stacklevel=1)
            return super().forward(hidden_states)
        return _Unnormed(hidden_states, self.weight, self.variance_epsilon)

    def _obstacle(self) -> str:
        layer = self._layer()
        if layer is None or not (layer.q_norm is self or layer.k_norm is self):
            return "its norm has been wrapped or moved"
        for norm in (layer.q_norm, layer.k_norm):
            if type(norm) is not _DeferredRMSNorm or norm._layer() is not layer:
                return "one of its norms has been wrapped or replaced"
            if _is_watched(norm) or nn.modules.module._global_forward_hooks:
                return "one of its norms has a hook or another forward"
        if modeling_qwen3.apply_rotary_pos_emb is not _Shared.rotation:
            return "other code has replaced apply_rotary_pos_emb"
        forwards = type(layer).forward, Qwen3RMSNorm.forward
        if "forward" in layer.__dict__ or forwards != _Shared.forwards:
            return "other code has replaced the forward of its attention or of Qwen3RMSNorm"
        return ""

    def join(self, layer: nn.Module | None) -> None:
        # Weakly, or a deleted model would keep its memory until Python looks for cycles.
        self._layer = _no_layer if layer is None else weakref.ref(layer)
        _Shared.norms.add(self)
        _Shared.forwards = (
            _if_unchanged(Qwen3Attention.forward),
            _if_unchanged(Qwen3RMSNorm.forward),
        )
        if original := _if_unchanged(modeling_qwen3.apply_rotary_pos_emb):
            modeling_qwen3.apply_rotary_pos_emb = _Shared.rotation = _Rotation.around(original)

    def leave(self) -> None:
        del self._layer
        _Shared.norms.discard(self)
        if not _Shared.norms and modeling_qwen3.apply_rotary_pos_emb is _Shared.rotation:
            modeling_qwen3.apply_rotary_pos_emb = _Shared.rotation.original

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_layer": self._layer()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of a patched model is patched too."""
        state = dict(state)
        layer = state.pop("_layer", None)
        super().__setstate__(state)
        self.join(layer)


def _no_layer() -> None:
    return None


class _Shared:
    """All Qwen3 models share their code, and so share this while one is patched."""

    norms: ClassVar[weakref.WeakSet[nn.Module]] = weakref.WeakSet()
    forwards: ClassVar[tuple[Any, ...]] = ()  # transformers' own, of the attention and the norm
    rotation: ClassVar[Any] = None


class _Rotation:
    """Stands in for `apply_rotary_pos_emb`."""

    original: Any

    @classmethod
    def around(cls, original: Any) -> "_Rotation":
        rotation = object.__new__(cls)
        rotation.original = original
        return rotation

    def __new__(cls) -> Any:
        """Unpickling a Qwen3 makes its rotation by calling the type of the one that it finds."""
        return type(_Shared.rotation.original)()

    def __call__(self, q: Any, k: Any, cos: Tensor, sin: Tensor, *more: Any, **named: Any) -> Any:
        if isinstance(q, _Unnormed):
            return _norm_and_rotate(q, k, cos, sin)
        return self.original(q, k, cos, sin, *more, **named)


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
