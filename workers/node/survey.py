"""Learns what an artifact is and which libraries it needs, without running any of it."""

import bz2
import gzip
import json
import lzma
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from msgspec.structs import replace

from workers.errors import Unservable, summarise
from workers.formats import COMPRESSORS, find_model, opening_of, recognise
from workers.orders import Source
from workers.signature import Declaration, DeclaredField

MAX_SCANNED_BYTES = 8 << 30
_CHUNK_BYTES = 1 << 22
_OVERLAP_BYTES = 512

_MARKS = {
    # Before the value come a memo opcode and a length, in each protocol's way, or skops' JSON.
    "scikit-learn": rb"_sklearn_version(?:\x94\x8c.|[qr].{1,4}X.\0\0\0|\np\d+\nV|"
    rb'".{0,250}?\\")(\d+(?:\.\d+)+(?:(?:rc|\.dev|\.post)\d+)?)',
    "xgboost": rb'version(?:\[#L\0{7}\x03i(.)i(.)i(.)|"\s*:\s*\[\s*(\d+),\s*(\d+),\s*(\d+)\s*\])',
    "lightgbm": rb"tree\r?\nversion=v(\d)",
    "numpy": rb"numpy\.(_?)core\.",
}
_MODULES = {
    "catboost": rb"catboost\.core",
    "category-encoders": rb"category_encoders\.[a-z]",
    "cloudpickle": rb"cloudpickle\.cloudpickle",
    "feature-engine": rb"feature_engine\.[a-z]",
    "imbalanced-learn": rb"imblearn\.[a-z]",
    "lightgbm": rb"lightgbm\.(?:basic|sklearn)",
    "xgboost": rb"xgboost\.(?:core|sklearn)",
}
"""The only libraries that a pickle can cause to be installed, and what shows that it uses each."""

_PREBUILT_FILES = {
    "sklearn": ("model.joblib", "model.pkl"),
    "xgboost": ("model.bst", "model.joblib", "model.pkl"),
}

_TASKS = {
    "ForSequenceClassification": "rerank",
    "ForCausalLM|ForConditionalGeneration|LMHeadModel|MarianMT": "generate",
    "Model$|ForMaskedLM|ForPreTraining": "embed",
}
"""By the name of a Hugging Face model's class."""

_MLFLOW_FLAVOURS = {
    "sklearn": "pickled_model",
    "xgboost": "data",
    "lightgbm": "data",
    "onnx": "data",
}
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
    stated: Declaration
    """What the artifact says of its own inputs."""


def listed_in(artifact: Path) -> list[str]:
    listed = artifact / "requirements.txt"
    return listed.read_text(errors="replace").splitlines() if listed.exists() else []


def survey(artifact: Path, declaration: Declaration, framework: str = "") -> Survey:
    """With the `framework` of one of Google's images, it takes the file that the image would."""
    lines = listed_in(artifact)
    for name in () if declaration.predictor else _PREBUILT_FILES.get(framework, ()):
        if (path := artifact / name).is_file() and (known := recognise(path)):
            source = Source(name, known, bare=framework == "xgboost")
            return Survey(source, _saved_with(path, known), lines, Declaration())
    if declaration.predictor or (artifact / "predictor.py").exists():
        saved_with: dict[str, str] = {}
        for path in filter(Path.is_file, sorted(artifact.rglob("*"))):
            saved_with |= _saved_with(path, recognise(path))
        return Survey(Source("predictor.py", "predictor"), saved_with, lines, Declaration())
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
        return Survey(source, {}, lines, Declaration())
    if declaration.task:
        raise Unservable(
            "A task is for a Hugging Face model: a folder with config.json and weights."
        )
    path, file_format = find_model(artifact)
    source = Source(str(path.relative_to(artifact)), file_format)
    source = replace(source, tags=declaration.tags, warm_up=declaration.warm_up)
    return Survey(source, _saved_with(path, file_format), lines, Declaration())


def _hugging_face_config(artifact: Path) -> Path | None:
    """None also where a model that was exported from it lies beside it."""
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
    return Survey(source, _saved_with(path, file_format), lines, replace(stated, method=method))


def _stated_by_mlflow(card: dict[str, Any]) -> Declaration:
    columns = json.loads((card.get("signature") or {}).get("inputs") or "[]")
    if not all("name" in column and column["type"] != "tensor" for column in columns):
        return Declaration()
    dtypes: Any = _MLFLOW_DTYPES
    return Declaration(tuple(DeclaredField(str(c["name"]), dtypes.get(c["type"])) for c in columns))


def _saved_with(path: Path, file_format: str | None) -> dict[str, str]:
    match file_format:
        case "pickle" | "skops":
            found = _scan(path, file_format, _MARKS | {f"uses {k}": v for k, v in _MODULES.items()})
            used = {name: "" for name in _MODULES if f"uses {name}" in found}
            used |= {"skops": ""} if file_format == "skops" else {}
            versions = {k: v for k, v in found.items() if k in ("scikit-learn", "numpy", *used)}
            return {"scikit-learn": ""} | used | versions
        case "xgboost" | "lightgbm":
            found = _scan(path, file_format, {file_format: _MARKS[file_format]})
            return {"scikit-learn": "", file_format: found.get(file_format, "")}
        case "xgboost-binary":
            major, minor = struct.unpack_from("<II", opening_of(path).removeprefix(b"binf"), 20)
            return {"scikit-learn": "", "xgboost": f"{major}.{minor}"}
        case "onnx":
            return {"onnxruntime": ""}
    return {}


def _scan(path: Path, file_format: str, marks: dict[str, bytes]) -> dict[str, str]:
    found, tail, size = {}, b"", 0
    # A damaged file is left for its library to describe.
    with suppress(EOFError, KeyError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error):
        for chunk in _content(path, file_format):
            window, tail = tail + chunk, chunk[-_OVERLAP_BYTES:]
            for name, mark in marks.items():
                for match in re.finditer(mark, window, re.DOTALL):
                    # One that touches the end may be cut short, and will come again.
                    if match.end() < len(window) or len(chunk) < _CHUNK_BYTES:
                        found[name] = _version(name, match)
                        break
            if (size := size + len(chunk)) > MAX_SCANNED_BYTES:
                break
    return found


def _version(name: str, match: re.Match[bytes]) -> str:
    if name == "numpy":
        return "2" if match[1] else "1"
    if name == "xgboost" and match[1]:
        return ".".join(str(ord(byte)) for byte in match.groups()[:3])
    return b".".join(filter(None, match.groups())).decode()


def _content(path: Path, file_format: str) -> Iterator[bytes]:
    opening = opening_of(path)
    compressor = next((name for mark, name in COMPRESSORS.items() if re.match(mark, opening)), "")
    openers: Any = {"gzip": gzip.open, "bz2": bz2.open, "lzma": lzma.open}
    if file_format == "skops":
        with zipfile.ZipFile(path) as archive:
            yield archive.read("schema.json")
        return
    with openers.get(compressor, open)(path, "rb") as file:
        inflater = zlib.decompressobj()
        while chunk := inflater.unconsumed_tail or file.read(_CHUNK_BYTES):
            yield inflater.decompress(chunk, _CHUNK_BYTES) if compressor == "zlib" else chunk
