"""examples/deepseek_attention.py."""

import pytest
import torch

from examples.deepseek_attention import errors

YARN = {
    "rope_type": "yarn",
    "rope_theta": 10000.0,
    "factor": 40.0,
    "original_max_position_embeddings": 4096,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}


@pytest.mark.parametrize(("dtype", "most"), [(torch.bfloat16, 0.02), (torch.float16, 0.003)])
@pytest.mark.parametrize(
    "settings",
    [
        {"rope_parameters": YARN, "max_position_embeddings": 163840},
        {"rope_interleave": False, "kv_lora_rank": 96, "qk_rope_head_dim": 32},
    ],
    ids=["as-released", "small"],
)
def test_absorbed_weights_are_as_exact_as_the_model(settings, dtype, most, device):
    torch.manual_seed(0)
    ours, theirs = errors(dtype, device.type, **settings)
    assert ours < min(2 * theirs, most)
