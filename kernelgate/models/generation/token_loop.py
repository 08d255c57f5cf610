"""Choosing tokens, and deciding when to stop, as `generate`'s own loop does."""

from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from kernelgate.kernels.choice.kernels import NO_TOKEN
from kernelgate.models import internals
from kernelgate.models.generation.choosing import choice_for


class TokenLoop:
    def __init__(
        self, ids: Tensor, processor: Any, criteria: Any, config: Any, streamer: Any
    ) -> None:
        from transformers import EosTokenCriteria, MaxLengthCriteria

        self.ids, self.config = ids, config
        self._processor, self._streamer = processor, streamer
        # These need only the last token, which the host gets anyway. That spares seven launches.
        on_host = EosTokenCriteria, MaxLengthCriteria
        self._host_criteria = [one for one in criteria if type(one) in on_host]
        self._device_criteria = [one for one in criteria if type(one) not in on_host]
        pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
        self._pad_token = internals.pad_token(config).to(ids.device) if pads else None
        self._is_done = torch.zeros(len(ids), dtype=torch.bool, device="cpu")
        keeps = config.return_dict_in_generate
        self._scores: tuple[Tensor, ...] | None = () if keeps and config.output_scores else None
        self._logits: tuple[Tensor, ...] | None = () if keeps and config.output_logits else None
        needs_logits = self._scores is not None or self._logits is not None
        self.choice = None if needs_logits else choice_for(processor, config.do_sample)
        self._arrival = torch.cuda.Event() if ids.is_cuda else None
        # A caller's own criterion of length takes the place of the config's.
        self._max_length = int(criteria.max_length or config.max_length)

    @property
    def tokens_left(self) -> int:
        return max(self._max_length - self.ids.shape[1], 0)

    def choose(self, logits: Tensor) -> Tensor:
        logits = logits.to(self.ids.device, torch.float32, copy=True)
        scores = self._processor(self.ids, logits)
        if self._scores is not None:
            self._scores += (scores,)
        if self._logits is not None:
            self._logits += (logits,)
        if self.config.do_sample:
            tokens = torch.multinomial(scores.softmax(-1), 1)[:, 0]
        else:
            tokens = scores.argmax(-1)
        return self.take(tokens)

    def take(self, tokens: Tensor) -> Tensor:
        """Add the chosen tokens, and give those for the next step."""
        if self._pad_token is not None and self._is_done.any():
            is_done = self._is_done.to(tokens.device, non_blocking=True)
            tokens = torch.where(is_done, self._pad_token, tokens)
        self.ids = torch.cat([self.ids, tokens[:, None]], dim=1)
        verdicts = [criterion(self.ids, self._scores) for criterion in self._device_criteria]
        self._on_host = [
            torch.as_tensor(x).to("cpu", non_blocking=True, copy=True) for x in (tokens, *verdicts)
        ]
        if self._arrival:
            self._arrival.record()
        return tokens

    def has_ended(self) -> bool:
        """Wait for one choice, and for nothing after it. Call this once for each choice."""
        if self._arrival:
            self._arrival.synchronize()
        tokens, *verdicts = self._on_host
        if NO_TOKEN.value in tokens.tolist():
            raise RuntimeError("cannot sample a token: the logits hold NaN or infinity")
        if self._streamer is not None:
            self._streamer.put(tokens)
        like_ids = tokens[:, None].expand(self.ids.shape)
        for verdict in verdicts + [criterion(like_ids, None) for criterion in self._host_criteria]:
            self._is_done = self._is_done | verdict
        return bool(self._is_done.all())

    def result(self, cache: Any) -> Any:
        from transformers.generation import GenerateDecoderOnlyOutput as Output

        if not self.config.return_dict_in_generate:
            return self.ids
        name = internals.cache_name_in({field.name: True for field in fields(Output)})
        return Output(
            sequences=self.ids, scores=self._scores, logits=self._logits, **{str(name): cache}
        )
