"""Decodes many sequences in step. Each joins when it comes and leaves when it ends.

transformers' own `generate` settles each sequence's logits processors and stopping criteria. Only
its loop is replaced, by one that shares each forward pass.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache, EncoderDecoderCache

MAX_SEQUENCES = 16


@dataclass(eq=False)
class Sequence:
    prompt: Any
    options: dict[str, Any]
    """For `generate`."""
    seed: int | None = None
    tokens: list[int] = field(default_factory=list)
    has_ended: bool = False
    """Its reader may set this too."""
    error: Exception | None = None


@dataclass(eq=False)
class _Running:
    sequence: Sequence
    ids: Any
    process: Any
    should_stop: Any
    random: Any
    """None for a greedy one."""

    def choose(self, logits: Any) -> None:
        scores = self.process(self.ids, logits.float())
        token = (
            scores.argmax(-1, keepdim=True)
            if self.random is None
            else torch.multinomial(scores.softmax(-1), 1, generator=self.random)
        )
        self.ids = torch.cat([self.ids, token], dim=1)
        self.sequence.tokens.append(int(token))
        self.sequence.has_ended |= bool(self.should_stop(self.ids, scores)[0])


class _Padded:
    """Tensors of several sequences, padded on the left of their last axis but one, with a mask."""

    def __init__(self, tensors: list[Any], length: int) -> None:
        self.tensors, self.mask = tensors, torch.ones(1, length, dtype=torch.long)

    def join(self, other: "_Padded") -> None:
        length = max(self.mask.shape[1], other.mask.shape[1])
        self.tensors = [
            torch.cat([pad(each, (0, 0, length - each.shape[-2], 0)) for each in pair])
            for pair in zip(self.tensors, other.tensors, strict=True)
        ]
        self.mask = torch.cat([pad(m, (length - m.shape[1], 0)) for m in (self.mask, other.mask)])

    def keep(self, rows: list[int]) -> None:
        start = self.mask.shape[1] - int(self.mask[rows].sum(1).max())
        self.tensors = [each[rows][..., start:, :] for each in self.tensors]
        self.mask = self.mask[rows][:, start:]


def _tensors_of(cache: Any) -> list[Any]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _cache_of(tensors: list[Any]) -> Any:
    return DynamicCache(list(zip(tensors[::2], tensors[1::2], strict=True)))


class Decoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._has_encoder = model.config.is_encoder_decoder
        self.waiting: deque[Sequence] = deque()
        self._running: list[_Running] = []
        self._past: list[_Padded] = []
        """The decoder's cache, and then the encoder's outputs and cache if there is one."""
        self._cache: Any = None
        """The same as transformers has it, for as long as no sequence joins or leaves."""

    def step(self) -> None:
        """Admit one sequence, or else give every one its next token."""
        with torch.inference_mode():
            self._let_go()
            if self.waiting and len(self._running) < MAX_SEQUENCES:
                concerned, work = [self.waiting[0]], self._admit
            else:
                concerned, work = [each.sequence for each in self._running], self._advance
            try:
                if concerned:
                    work()
            except Exception as error:
                for sequence in concerned:
                    sequence.error, sequence.has_ended = error, True

    def _settle(self) -> None:
        if self._cache is not None:
            own = self._cache.self_attention_cache if self._has_encoder else self._cache
            self._past[0].tensors, self._cache = _tensors_of(own), None

    def _let_go(self) -> None:
        rows = [row for row, each in enumerate(self._running) if not each.sequence.has_ended]
        if len(rows) < len(self._running):
            self._settle()
            self._running = [self._running[row] for row in rows]
            for past in self._past if rows else ():
                past.keep(rows)
            self._past = self._past if rows else []

    def _admit(self) -> None:
        if (sequence := self.waiting.popleft()).has_ended:
            return

        def prepared(
            _: Any,
            ids: Any,
            logits_processor: Any,
            stopping_criteria: Any,
            generation_config: Any,
            **rest: Any,
        ) -> Any:
            random = torch.Generator() if generation_config.do_sample else None
            if random is not None:
                random.seed() if sequence.seed is None else random.manual_seed(sequence.seed)
            return _Running(sequence, ids, logits_processor, stopping_criteria, random), rest

        running, rest = self._model.generate(
            sequence.prompt, custom_generate=prepared, **sequence.options
        )
        if self._has_encoder:
            encoded = rest["encoder_outputs"]
            output = self._model(
                encoder_outputs=encoded, decoder_input_ids=running.ids, use_cache=True
            )
            cache, states = output.past_key_values, encoded.last_hidden_state
            past = [
                _Padded(_tensors_of(cache.self_attention_cache), running.ids.shape[1]),
                _Padded([states, *_tensors_of(cache.cross_attention_cache)], states.shape[1]),
            ]
        else:
            last_only = {"logits_to_keep": 1} if "logits_to_keep" in rest else {}
            output = self._model(running.ids, use_cache=True, **last_only)
            past = [_Padded(_tensors_of(output.past_key_values), running.ids.shape[1])]
        running.choose(output.logits[:, -1])
        self._settle()
        for ours, theirs in zip(self._past, past, strict=False):
            ours.join(theirs)
        self._past = self._past or past
        self._running.append(running)

    def _advance(self) -> None:
        own, last = self._past[0], torch.cat([each.ids[:, -1:] for each in self._running])
        own.mask = pad(own.mask, (0, 1), value=1)
        if self._has_encoder:
            states, *crossed = (encoded := self._past[1]).tensors
            if self._cache is None:
                self._cache = EncoderDecoderCache(_cache_of(own.tensors), _cache_of(crossed))
            inputs = {"encoder_outputs": (states,), "attention_mask": encoded.mask}
            inputs |= {"decoder_input_ids": last, "decoder_attention_mask": own.mask}
        else:
            if self._cache is None:
                self._cache = _cache_of(own.tensors)
            positions = own.mask.sum(1, keepdim=True) - 1
            inputs = {"input_ids": last, "attention_mask": own.mask, "position_ids": positions}
        own.tensors = []  # The cache has them now, and they are large.
        logits = self._model(**inputs, past_key_values=self._cache, use_cache=True).logits
        for row, each in enumerate(self._running):
            try:
                each.choose(logits[row : row + 1, -1])
            except RuntimeError as error:  # Its own settings left nothing to choose from.
                each.sequence.error, each.sequence.has_ended = error, True
