"""Text generation by transformers, for causal and encoder-decoder models."""

import re
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from jinja2 import TemplateError

from workers.errors import BadRequest, summarise
from workers.runtimes.base import LibraryRuntime
from workers.runtimes.text.decoding import MAX_CACHED_TOKENS, Decoder, Sequence
from workers.signature import Field, Signature
from workers.tensors import Tensors, of_objects
from workers.texts import MAX_TEXT_CHARACTERS, Piece, Prompt

DEFAULT_NEW_TOKENS = 512
DEFAULT_CONTEXT_TOKENS = 2048
"""For a model that states no limit."""

POLL_S = 0.01
SHARES_STEPS = ".shares-steps"
"""In the artifact, if its sequences were found to give the same text together as alone."""

_PROBES = (
    "Name three birds, and say where each of them sleeps at night.",
    "Hens. " * 130,
    "2 + 2 =",
)


class Generator(LibraryRuntime):
    name = "transformers"
    caller_errors = ()

    def __init__(self, folder: Path, trusts_code: bool) -> None:
        trust = {"trust_remote_code": trusts_code}
        config = transformers.AutoConfig.from_pretrained(folder, **trust)
        self._has_encoder = config.is_encoder_decoder
        kind = "AutoModelForSeq2SeqLM" if self._has_encoder else "AutoModelForCausalLM"
        self.model = getattr(transformers, kind).from_pretrained(
            folder, dtype=torch.float32, **trust
        )
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **trust)
        transformers.logging.set_verbosity_error()  # Else it advises on every request.
        self._config = config.get_text_config()
        self._context = (
            getattr(self._config, "max_position_embeddings", 0) or DEFAULT_CONTEXT_TOKENS
        )
        ends = self.model.generation_config.eos_token_id
        self._ends = set(ends if isinstance(ends, list) else [ends])
        self._decoder = Decoder(self.model) if (folder / SHARES_STEPS).exists() else None
        self._thread = ThreadPoolExecutor(1)
        self.signature = Signature(
            interface=f"transformers.{type(self.model).__name__}",
            task="generate",
            layout="tensors",
            inputs=(Field("prompt", "string"),),
            methods={"predict": (Field("text", "string"),)},
        )

    def run(self, method: str, inputs: Tensors) -> Tensors:
        return {"pieces": of_objects([self._start(each) for each in inputs["prompt"]])}

    def _start(self, prompt: Prompt) -> Iterator[Piece]:
        """Whatever is wrong with a prompt is raised now, before a stream begins."""
        return self._pieces(self._sequence_of(prompt), prompt.stop)

    def _sequence_of(self, prompt: Prompt) -> Sequence:
        ids = torch.tensor([self._tokens_of(prompt.messages)])
        used = 1 if self._has_encoder else ids.shape[1]
        if ids.shape[1] > self._context - (not self._has_encoder):
            raise BadRequest(
                f"The prompt has {ids.shape[1]:,} tokens; the limit is {self._context:,}"
            )
        if prompt.max_length and prompt.max_length <= used:
            raise BadRequest(f"max_length counts the prompt, which has {used:,} tokens")
        own = self.model.generation_config
        wanted = prompt.max_new_tokens or (prompt.max_length and prompt.max_length - used)
        wanted = wanted or own.max_new_tokens or (own.max_length if self._has_encoder else 0)
        options: dict[str, Any] = {
            "attention_mask": torch.ones_like(ids),
            "max_new_tokens": min(wanted or DEFAULT_NEW_TOKENS, self._context - used),
            "num_beams": prompt.num_beams or own.num_beams or 1,
            "do_sample": bool(own.do_sample if prompt.do_sample is None else prompt.do_sample),
        }
        if prompt.temperature is not None and prompt.temperature < 1e-5:
            options["do_sample"] = False
        if options["do_sample"]:
            sampling = {"temperature": prompt.temperature, "top_p": prompt.top_p}
            options |= {name: float(value) for name, value in sampling.items() if value is not None}
        sequence, beams = Sequence(ids, options, prompt.seed), options["num_beams"]
        if beams > 1 and beams * sequence.most_tokens > MAX_CACHED_TOKENS:
            raise BadRequest(f"The beams may have {MAX_CACHED_TOKENS:,} tokens together")
        return sequence

    def _tokens_of(self, messages: list[dict[str, Any]]) -> list[int]:
        if sum(len(message["content"]) for message in messages) > MAX_TEXT_CHARACTERS:
            raise BadRequest(f"A prompt has at most {MAX_TEXT_CHARACTERS:,} characters")
        tokenizer = self._tokenizer
        try:
            if tokenizer.chat_template:
                found = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
            else:
                found = tokenizer("\n".join(message["content"] for message in messages))
        except (TemplateError, TypeError, ValueError) as error:
            raise BadRequest(f"The model cannot read these messages ({summarise(error)})") from None
        if not found["input_ids"]:
            raise BadRequest("The prompt is empty")
        return list(found["input_ids"])

    def _pieces(self, sequence: Sequence, stops: list[str]) -> Iterator[Piece]:
        """Each turn does one step for everyone, unless a token is waiting already."""
        decoder = self._decoder if sequence.options["num_beams"] == 1 else None
        decoder.waiting.append(sequence) if decoder else self._thread.submit(self._alone, sequence)
        seen, sent = 0, 0
        try:
            while True:
                if seen == len(sequence.tokens) and not sequence.has_ended:
                    shared = self._decoder
                    shared.step() if shared and shared.is_busy else time.sleep(POLL_S)
                has_ended, tokens = sequence.has_ended, list(sequence.tokens)
                if sequence.error:
                    raise sequence.error
                text, seen = self._tokenizer.decode(tokens, skip_special_tokens=True), len(tokens)
                cut = min((at for stop in stops if (at := text.find(stop)) >= 0), default=None)
                if has_ended or cut is not None:
                    is_whole = cut is not None or not self._ends.isdisjoint(tokens[-1:])
                    counts = sequence.prompt.shape[1], seen
                    yield Piece(text[sent:cut], "stop" if is_whole else "length", *counts)
                    return
                end = max(sent, self._settled(text, stops))
                yield Piece(text[sent : (sent := end)])
        finally:
            sequence.has_ended = True

    def _settled(self, text: str, stops: list[str]) -> int:
        """How much of a text no later token can change, or make part of a stop."""
        text = text.rstrip("\N{REPLACEMENT CHARACTER}")  # It may be half of a character.
        if self._tokenizer.clean_up_tokenization_spaces:  # It takes spaces out of " n't" and " ' ".
            text = text.rsplit(" ", 2)[0]
        return len(text) - max(map(len, stops), default=1) + 1

    def _alone(self, sequence: Sequence) -> None:
        """By transformers' own loop, in a thread. With beams, nothing is known until the end."""
        start = 1 if self._has_encoder else sequence.prompt.shape[1]

        def should_stop(ids: Any, *_: Any, **__: Any) -> Any:
            if sequence.options["num_beams"] == 1:
                sequence.tokens = ids[0, start:].tolist()
            return torch.full(ids.shape[:1], sequence.has_ended)

        try:
            if not sequence.has_ended:
                torch.seed() if sequence.seed is None else torch.manual_seed(sequence.seed)
                ids = self.model.generate(
                    sequence.prompt, stopping_criteria=[should_stop], **sequence.options
                )
                sequence.tokens = ids[0, start:].tolist()
        except Exception as error:
            sequence.error = error
        sequence.has_ended = True

    def compile(self, artifact: Path) -> str:
        """Find whether sequences that join at different times get what they would alone."""
        layers = transformers.DynamicCache(config=self.model.config).layers
        if any(type(layer) is not transformers.DynamicLayer for layer in layers):
            return "Its cache is not a plain one, so it generates one text at a time."
        if re.search("longrope|dynamic", str(getattr(self._config, "rope_parameters", ""))):
            return "Its positions scale with the longest text, so it generates one at a time."
        greedy = {"do_sample": False, "num_beams": 1, "max_new_tokens": 8}
        prompts = [Prompt(messages=[{"role": "user", "content": t}], **greedy) for t in _PROBES]  # type: ignore[arg-type]
        alone, together = (list(map(self._sequence_of, prompts)) for _ in range(2))
        decoder = Decoder(self.model)
        for one, other in zip(alone, together, strict=True):
            one.options["min_new_tokens"] = other.options["min_new_tokens"] = 8
            self._alone(one)
            decoder.waiting.append(other)
            for _ in range(3):
                decoder.step()
        while not all(each.has_ended for each in together):
            decoder.step()
        if error := next((each.error for each in alone + together if each.error), None):
            traceback.print_exception(error)
        if error or [each.tokens for each in alone] != [each.tokens for each in together]:
            return "Its texts differed when they shared steps, so it generates one at a time."
        (artifact / SHARES_STEPS).touch()
        return ""
