"""Embedding and reranking by sentence-transformers, whose answers are the ones to give."""

from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from workers.errors import BadRequest, Unservable
from workers.runtimes.base import LibraryRuntime
from workers.runtimes.text import compiling, images
from workers.runtimes.text.packing import MAX_ROWS, clipped, packs, weights
from workers.signature import Field, Signature
from workers.tensors import Array, Tensors
from workers.texts import Pictured, check_lengths


class _Encoder(LibraryRuntime):
    name = "transformers"
    caller_errors = (ValueError,)
    kind: Any

    def __init__(self, folder: Path, trusts_code: bool, prefixes: dict[str, str]) -> None:
        options = {"trust_remote_code": trusts_code, "model_kwargs": {"dtype": torch.float32}}
        self.model = self.kind(str(folder), device="cpu", **options).eval()
        self.prefixes = prefixes
        prompts = {name: prompt or "" for name, prompt in self.model.prompts.items()}
        self.prompts = prompts | {"predict": prompts.get(self.model.default_prompt_name, "")}
        self.takes_images = "image" in self.model.modalities
        self.parameters = sum(
            weight.numel()
            for layer in self.model.modules()
            if not isinstance(layer, torch.nn.Embedding)
            for weight in layer.parameters(recurse=False)
        )

    def whole_tokenizer(self) -> Any:
        """One that neither truncates nor pads."""
        tokenizer = copy(self.model.tokenizer.backend_tokenizer)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def weigh(self, inputs: Tensors) -> list[float]:
        return weights(inputs, self.parameters, self.model.max_seq_length)

    def _describe(self, task: Any, inputs: list[str], output: Field) -> None:
        outputs = output, Field("tokens", "int64"), Field("truncated", "bool")
        self.signature = Signature(
            interface=f"sentence_transformers.{self.kind.__name__}",
            task=task,
            layout="tensors",
            inputs=tuple(Field(name, "string") for name in inputs),
            methods=dict.fromkeys(["predict", *self.prompts], outputs),
            independent_rows=True,
            max_rows=MAX_ROWS,
            takes_images=self.takes_images,
        )

    def _answer(self, call: Any, prompt: str, *columns: Any) -> tuple[Array, Tensors]:
        first, *second = map(list, columns)
        tokens = self.model.tokenizer([prompt + text for text in first], *second, verbose=False)
        whole, most = np.array(list(map(len, tokens["input_ids"]))), self.model.max_seq_length
        lengths = np.minimum(whole, most)
        rows = list(zip(first, *second, strict=True)) if second else first
        order, answers = [], []
        for pack in packs(lengths.tolist()):
            order += pack
            own = [rows[position] for position in pack]
            answers.append(call(own, prompt=prompt, batch_size=len(own), show_progress_bar=False))
        counts = {"tokens": lengths, "truncated": whole > most}
        return np.concatenate(answers)[np.argsort(order)], counts

    def compile(self, artifact: Path) -> str:
        return compiling.compile_encoder(self, artifact)


class Embedder(_Encoder):
    kind = SentenceTransformer

    def __init__(self, folder: Path, trusts_code: bool, prefixes: dict[str, str]) -> None:
        super().__init__(folder, trusts_code, prefixes)
        self._width = len(self.model.encode("word"))
        self._describe("embed", ["content"], Field("embedding", "float32", (self._width,)))

    def forward(self, features: dict[str, Any]) -> Any:
        return self.model(features)["sentence_embedding"][:, : self._width]

    def run(self, method: str, inputs: Tensors) -> Tensors:
        check_lengths(inputs)
        contents, prompt = inputs["content"], self.prompts[method]
        texts = {
            at: each.text if type(each) is Pictured else each for at, each in enumerate(contents)
        }
        texts = {at: text for at, text in texts.items() if text is not None}
        outputs: Tensors = {
            "embedding": np.zeros((len(contents), self._width), np.float32),
            "tokens": np.zeros(len(contents), np.int64),
            "truncated": np.zeros(len(contents), bool),
        }
        if texts:
            vectors, counts = self._answer(self.model.encode, prompt, texts.values())
            for name, values in (counts | {"embedding": vectors}).items():
                outputs[name][list(texts)] = values
        pictured = [at for at, each in enumerate(contents) if type(each) is Pictured]
        if pictured and not self.takes_images:
            raise BadRequest("This model takes no images")
        if opened := [images.open_image(contents[at].image, self.prefixes) for at in pictured]:
            for at, vector in zip(pictured, self.model.encode(opened, prompt=""), strict=True):
                own = outputs["embedding"][at]
                own[:] = _unit(_unit(own) + _unit(vector)) if at in texts else vector
        return outputs


def _unit(vector: Array) -> Array:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)


class Reranker(_Encoder):
    kind = CrossEncoder

    def __init__(self, folder: Path, trusts_code: bool, prefixes: dict[str, str]) -> None:
        super().__init__(folder, trusts_code, prefixes)
        if self.model.num_labels != 1:
            raise Unservable(
                f"The model has {self.model.num_labels} labels, and a reranker has one. To serve a "
                "classifier, put a predictor.py beside it."
            )
        self._whole = self.whole_tokenizer()
        self._describe("rerank", ["query", "text"], Field("score", "float32"))

    def forward(self, features: dict[str, Any]) -> Any:
        return self.model.activation_fn(self.model(features)["scores"]).reshape(-1)

    def run(self, method: str, inputs: Tensors) -> Tensors:
        check_lengths(inputs)
        pairs = list(zip(inputs["query"], inputs["text"], strict=True))
        columns = zip(*clipped(pairs, self._whole, self.model.max_seq_length), strict=True)
        scores, counts = self._answer(self.model.predict, self.prompts[method], *columns)
        return {"score": scores, **counts}
