"""Learns what an artifact is and which libraries it needs, without running any of it."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from msgspec.structs import replace

from workers.errors import Unservable, summarise
from workers.formats import find_model, recognise
from workers.node.scanning import libraries_of
from workers.orders import Source
from workers.signature import Declaration, DeclaredField

_PREBUILT_FILES = {
    "sklearn": ("model.joblib", "model.pkl"),
    "xgboost": ("model.bst", "model.joblib", "model.pkl"),
}
"""The files that each of Google's prebuilt images looks for, in order."""

_TASKS = {
    "ForSequenceClassification": "rerank",
    "ForCausalLM|ForConditionalGeneration|LMHeadModel|MarianMT": "generate",
    "Model$|ForMaskedLM|ForPreTraining": "embed",
}
"""A Hugging Face model's task, by a pattern for the name of its class."""

_MLFLOW_FLAVOURS = {
    "sklearn": "pickled_model",
    "xgboost": "data",
    "lightgbm": "data",
    "onnx": "data",
}
"""Those that Roost runs without MLflow, each with the key that names its file."""

_MLFLOW_DTYPES = {
    "boolean": "bool",
    "datetime": "datetime",
    "double": "float64",
    "float": "float32",
    "integer": "int32",
    "long": "int64",
    "string": "string",
}


class Survey(NamedTuple):
    source: Source
    saved_with: dict[str, str]
    """Each library that the model needs, with its version or the start of that, or ""."""
    requirements: list[str]
    """The lines of the artifact's own requirements.txt."""
    stated: Declaration = Declaration()
    """What the artifact says of its own inputs."""


def listed_in(artifact: Path) -> list[str]:
    """The lines of its requirements.txt."""
    listed = artifact / "requirements.txt"
    return listed.read_text(errors="replace").splitlines() if listed.exists() else []


def survey(artifact: Path, declaration: Declaration, framework: str = "") -> Survey:
    """With the `framework` of one of Google's images, it takes the file that the image would."""
    lines = listed_in(artifact)
    for name in () if declaration.predictor else _PREBUILT_FILES.get(framework, ()):
        if (path := artifact / name).is_file() and (known := recognise(path)):
            source = Source(name, known, bare=framework == "xgboost")
            return Survey(source, libraries_of(path, known), lines)
    if declaration.predictor or (artifact / "predictor.py").exists():
        saved_with: dict[str, str] = {}
        for path in filter(Path.is_file, sorted(artifact.rglob("*"))):
            saved_with |= libraries_of(path, recognise(path))
        return Survey(Source("predictor.py", "predictor"), saved_with, lines)
    if (artifact / "MLmodel").exists():
        return _survey_mlflow(artifact, lines)
    if config := _hugging_face_config(artifact):
        source = Source(
            config.name,
            "huggingface",
            task=declaration.task or _task_of(artifact),
            trusts_code=declaration.trust_remote_code,
            image_prefixes=declaration.image_prefixes,
        )
        return Survey(source, {}, lines)
    if declaration.task:
        raise Unservable(
            "A task is for a Hugging Face model: a folder with config.json and weights."
        )
    path, file_format = find_model(artifact)
    file = str(path.relative_to(artifact))
    source = Source(file, file_format, tags=declaration.tags, warm_up=declaration.warm_up)
    return Survey(source, libraries_of(path, file_format), lines)


def _hugging_face_config(artifact: Path) -> Path | None:
    """None if it is no Hugging Face model, or has an export to ONNX, which is served instead."""
    weights = (artifact.rglob(pattern) for pattern in ("*.safetensors", "pytorch_model*.bin"))
    if not any(map(any, weights)) or (artifact / "model.onnx").exists():
        return None
    return next(filter(Path.exists, (artifact / "config.json", artifact / "modules.json")), None)


def _task_of(artifact: Path) -> str:
    def read(name: str) -> dict[str, Any]:
        try:
            return {**json.loads(file.read_bytes())} if (file := artifact / name).exists() else {}
        except (TypeError, ValueError) as error:
            raise Unservable(f"{name} cannot be read ({summarise(error)}).") from None

    if (artifact / "modules.json").exists():
        kind = read("config_sentence_transformers.json").get("model_type", "SentenceTransformer")
        if kind not in ("CrossEncoder", "SentenceTransformer"):
            raise Unservable(f"A {kind} is served only by a predictor.py beside it.")
        return "rerank" if kind == "CrossEncoder" else "embed"
    architecture = " ".join(map(str, read("config.json").get("architectures") or ["Model"]))
    for pattern, task in _TASKS.items():
        if re.search(pattern, architecture):
            return task
    raise Unservable(
        f"{architecture[:100]} does not embed, rerank or generate. Say which with --task, or "
        "put a predictor.py beside it."
    )


def _survey_mlflow(artifact: Path, lines: list[str]) -> Survey:
    """A flavour that Roost runs by itself needs no MLflow."""
    try:
        card = yaml.safe_load((artifact / "MLmodel").read_bytes())
        stated = _stated_by_mlflow(card)
        name = next((name for name in _MLFLOW_FLAVOURS if name in card["flavors"]), None)
        if name is None:
            return Survey(Source("MLmodel", "pyfunc"), {"joblib": ""}, lines or ["mlflow"], stated)
        flavour = card["flavors"][name]
        path = artifact / flavour[_MLFLOW_FLAVOURS[name]]
        file_format = recognise(path) or "pickle"
        source = Source(str(path.relative_to(artifact)), file_format, flavour.get("code") or "")
    except (AttributeError, LookupError, OSError, TypeError, ValueError, yaml.YAMLError) as error:
        raise Unservable(f"MLmodel cannot be read ({summarise(error)}).") from None
    method = card["flavors"].get("python_function", {}).get("predict_fn")
    lines = [line for line in lines if not line.startswith("mlflow")]
    return Survey(source, libraries_of(path, file_format), lines, replace(stated, method=method))


def _stated_by_mlflow(card: dict[str, Any]) -> Declaration:
    columns = json.loads((card.get("signature") or {}).get("inputs") or "[]")
    if not all("name" in column and column["type"] != "tensor" for column in columns):
        return Declaration()
    dtypes: Any = _MLFLOW_DTYPES
    return Declaration(tuple(DeclaredField(str(c["name"]), dtypes.get(c["type"])) for c in columns))
