"""Decodes many sequences in step. Each joins when it comes and leaves when it ends.

transformers' own `generate` settles each sequence's logits processors and stopping criteria. Only
its loop is replaced, by one that shares each forward pass.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache, EncoderDecoderCache

MAX_SEQUENCES = 16
MAX_CACHED_TOKENS = 32_768
"""Counting padding, and what each sequence may yet add. One sequence alone may have more."""

PROMPT_TOKENS_A_STEP = 256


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

    @property
    def most_tokens(self) -> int:
        return int(self.prompt.shape[1] + self.options["max_new_tokens"])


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
        self._reading: Iterator[bool] | None = None
        self._has_just_read = False
        self._running: list[_Running] = []
        self._past: list[_Padded] = []
        """The decoder's cache, and then the encoder's outputs and cache if there is one."""
        self._cache: Any = None
        """The same as transformers has it, for as long as no sequence joins or leaves."""

    @property
    def is_busy(self) -> bool:
        return bool(self.waiting or self._running)

    def step(self) -> None:
        """Read some of the next prompt, or else give every sequence its next token."""
        with torch.inference_mode():
            self._let_go()
            reads = self._has_room() and not (self._has_just_read and self._running)
            concerned = [self.waiting[0]] if reads else [each.sequence for each in self._running]
            try:
                if reads:
                    self._reading = self._reading or self._admit(self.waiting[0])
                    if not next(self._reading, False):
                        self._stop_reading()
                elif concerned:
                    self._advance()
            except Exception as error:
                for sequence in concerned:
                    sequence.error, sequence.has_ended = error, True
            # A long prompt takes turns with those that are running.
            self._has_just_read = reads and self._reading is not None

    def _stop_reading(self) -> None:
        self.waiting.popleft()
        self._reading = None

    def _has_room(self) -> bool:
        while self.waiting and self.waiting[0].has_ended:
            self._stop_reading()
        if not (self.waiting and self._running):
            return bool(self.waiting)
        together = [self.waiting[0], *(each.sequence for each in self._running)]
        longest = max(each.most_tokens for each in together)
        return len(together) <= MAX_SEQUENCES and len(together) * longest <= MAX_CACHED_TOKENS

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

    def _admit(self, sequence: Sequence) -> Iterator[bool]:
        """It yields after each part of a long prompt."""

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
            cache = None
            for part in running.ids.split(PROMPT_TOKENS_A_STEP, dim=1):
                if cache is not None:
                    yield True
                output = self._model(part, past_key_values=cache, use_cache=True, **last_only)
                cache = output.past_key_values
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
