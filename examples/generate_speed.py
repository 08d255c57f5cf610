"""Times `generate` with and without `kernelgate.models.decode`, on a Qwen3 with random weights.

By default it is the size of Qwen3-8B. It needs a GPU and the `transformers` extra.
"""

import argparse
import time
from typing import Any

import torch
import transformers

from kernelgate.models import decode

PROMPT = 4096
WAYS: dict[str, dict[str, Any]] = {
    "decode": {"custom_generate": decode},
    "fp8": {"custom_generate": decode, "kv_cache_dtype": "fp8"},
    "generate": {},
    "static": {},
    "generate_batch": {},
}
SETTINGS: dict[str, dict[str, Any]] = {
    "static": {"cache_implementation": "static"},  # which transformers compiles
    "generate_batch": {"eos_token_id": -1},
}


class Clock:
    """A stopping criterion that stops nothing, and notes when the GPU reaches each token."""

    def __init__(self) -> None:
        self.events: list[torch.cuda.Event] = []

    def __call__(self, ids: torch.Tensor, *others: object, **named: object) -> torch.Tensor:
        self.events.append(torch.cuda.Event(enable_timing=True))
        self.events[-1].record()
        return ids.new_zeros(len(ids), dtype=torch.bool)


def milliseconds_a_token(model: Any, way: str, batch: int, tokens: int) -> tuple[float, float]:
    """Without the prefill. Also how many seconds longer the first call took than the second."""
    ids = torch.randint(1, model.config.vocab_size, (batch, PROMPT), device="cuda")
    mask = torch.arange(PROMPT, device="cuda") >= 128 * torch.arange(batch, device="cuda")[:, None]

    def seconds(count: int, clock: Clock) -> float:
        start = time.perf_counter()
        config = transformers.GenerationConfig(max_new_tokens=count, pad_token_id=0, **extra)
        if way == "generate_batch":
            prompts = [row[seen].tolist() for row, seen in zip(ids, mask, strict=True)]
            model.generate_batch(prompts, generation_config=config, progress_bar=False)
        else:
            options = {"attention_mask": mask.long(), "stopping_criteria": [clock], **WAYS[way]}
            model.generate(ids, generation_config=config, **options)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    extra = SETTINGS.get(way, {})
    first, second = seconds(tokens, Clock()), seconds(tokens, clock := Clock())
    if way == "generate_batch":  # it takes no criteria, so a longer reply shows the rate
        return 1e3 * (seconds(3 * tokens, clock) - second) / (2 * tokens), first - second
    return clock.events[1].elapsed_time(clock.events[-1]) / (tokens - 2), first - second


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=36)
    parser.add_argument("--vocabulary", type=int, default=151_936)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    options = parser.parse_args()
    config = transformers.Qwen3Config(
        vocab_size=options.vocabulary,
        num_hidden_layers=options.layers,
        hidden_size=4096,
        intermediate_size=12288,
        num_key_value_heads=8,
        initializer_range=0.002,  # larger random weights amplify FP8's rounding, which is refused
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    for way in options.ways:
        for batch in options.batches:
            each, set_up = milliseconds_a_token(model, way, batch, options.tokens)
            print(
                f"{way:15} batch {batch:2}: {each:6.2f} ms a step, {1e3 * batch / each:6.0f} "
                f"tokens/s; the first call took {set_up:.1f} s longer"
            )
