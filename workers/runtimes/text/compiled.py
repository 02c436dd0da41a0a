"""An encoder as one ONNX graph, from tokens to its answer, with the tokenizer that feeds it."""

from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct, json

from workers.runtimes.base import LibraryRuntime
from workers.runtimes.onnx import open_session
from workers.runtimes.text.packing import clipped, packs, weights
from workers.signature import Signature
from workers.tensors import Tensors
from workers.texts import check_lengths

FOLDER = ".encoder"
"""In the artifact. A user's own files never start with a dot."""

_FIELDS = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}


class Settings(Struct):
    signature: Signature
    prompts: dict[str, str]
    """By method, what goes before each text."""
    max_tokens: int
    pad_id: int
    parameters: int


class CompiledEncoder(LibraryRuntime):
    name = "transformers"
    caller_errors = (ValueError,)

    def __init__(self, folder: Path, threads: int) -> None:
        from tokenizers import Tokenizer

        self._settings = json.decode((folder / "settings.json").read_bytes(), type=Settings)
        self.signature = self._settings.signature
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._whole = copy(self._tokenizer) if self.signature.task == "rerank" else None
        self._tokenizer.enable_truncation(self._settings.max_tokens)
        self.model = open_session(folder / "model.onnx", threads)
        self._inputs = [each.name for each in self.model.get_inputs()]

    def weigh(self, inputs: Tensors) -> list[float]:
        return weights(inputs, self._settings.parameters, self._settings.max_tokens)

    def run(self, method: str, inputs: Tensors) -> Tensors:
        check_lengths(inputs)
        prompt = self._settings.prompts[method]
        texts: list[Any]
        if self.signature.task == "embed":
            name, texts = "embedding", [prompt + text for text in inputs["content"]]
        else:
            pairs = zip(inputs["query"], inputs["text"], strict=True)
            name, texts = "score", [(prompt + query, text) for query, text in pairs]
            texts = clipped(texts, self._whole, self._settings.max_tokens)
        encodings = self._tokenizer.encode_batch_fast(texts)
        lengths = list(map(len, encodings))
        order, answers = [], []
        for pack in packs(lengths):
            order += pack
            for position in pack[1:]:
                encodings[position].pad(lengths[pack[0]], pad_id=self._settings.pad_id)
            feed = {
                own: np.array([getattr(encodings[at], _FIELDS[own]) for at in pack], np.int64)
                for own in self._inputs
            }
            answers += self.model.run(None, feed)
        return {
            name: np.concatenate(answers)[np.argsort(order)],
            "tokens": np.array(lengths),
            "truncated": np.array([bool(each.overflowing) for each in encodings]),
        }
