"""Exports an encoder to ONNX, and keeps that only if it answers as its library does."""

import shutil
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec import json

from workers.errors import summarise
from workers.runtimes.text import compiled
from workers.tensors import Tensors, agree, join_rows, of_objects, take_rows

LEAST_COSINE = 0.9999
TOLERANCE = 1e-3
"""Of the largest value. A cosine alone would miss a wrong length."""

MAX_PROBED_TOKENS = 2048

_PROBES = (
    "",
    "a",
    "  Leading and trailing SPACE,\tand a tab\n",
    "Ünïcödé, 中文, 한국어, עברית and 🙂",
    "What does it cost to keep 12,345 hens for a year?",
    "Hens roost at dusk, on the highest perch that they can reach. " * 6,
)


def compile_encoder(library: Any, artifact: Path) -> str:
    """Why it is not compiled, or "" if it is."""
    if library.takes_images:
        return "A model of images is not compiled."
    (folder := artifact / compiled.FOLDER).mkdir()
    try:
        _export(library, folder)
        reason = _difference(library, compiled.CompiledEncoder(folder, threads=1))
    except Exception as error:
        traceback.print_exc()
        reason = f"It could not be exported to ONNX ({summarise(error)})."
    if reason:
        shutil.rmtree(folder)
    return reason


def _export(library: Any, folder: Path) -> None:
    model, texts = library.model, _PROBES[3:5]
    rows = list(texts) if library.signature.task == "embed" else [texts, texts[:1] * 2]
    features = {k: v for k, v in model.preprocess(rows).items() if isinstance(v, torch.Tensor)}

    class Whole(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            return library.forward(dict(zip(features, tensors, strict=True)))

    # The tracer takes seconds where the newer exporter takes a minute. The probes find what it
    # wrongly made constant.
    torch.onnx.export(
        Whole().eval(),
        tuple(features.values()),
        str(folder / "model.onnx"),
        input_names=list(features),
        dynamic_axes={name: {0: "texts", 1: "tokens"} for name in features},
        opset_version=17,
        dynamo=False,
    )
    library.whole_tokenizer().save(str(folder / "tokenizer.json"))
    settings = compiled.Settings(
        library.signature,
        library.prompts,
        model.max_seq_length,
        model.tokenizer.pad_token_id,
        library.parameters,
    )
    (folder / "settings.json").write_bytes(json.encode(settings))


def _difference(library: Any, candidate: compiled.CompiledEncoder) -> str:
    too_long = "hens roost " * min(library.model.max_seq_length, MAX_PROBED_TOKENS // 2)
    texts = [*_PROBES, too_long]
    inputs: Tensors = {"content": of_objects(texts)}
    if library.signature.task == "rerank":
        inputs = {
            "query": of_objects([*texts, too_long]),
            "text": of_objects([*texts[::-1], too_long]),
        }
    for method in {prompt: method for method, prompt in library.prompts.items()}.values():
        expected = library.run(method, inputs)
        alone = [take_rows(inputs, at, at + 1) for at in range(len(expected["tokens"]))]
        for found in (
            candidate.run(method, inputs),
            join_rows([candidate.run(method, row) for row in alone]),
        ):
            for name, ours in found.items():
                if not agree(ours, expected[name], TOLERANCE) or (
                    ours.ndim == 2 and _cosines(ours, expected[name]).min() < LEAST_COSINE
                ):
                    return f"As ONNX, its {name} differed from the library's."
    return ""


def _cosines(ours: Any, theirs: Any) -> Any:
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return (ours * theirs).sum(axis=1) / lengths
