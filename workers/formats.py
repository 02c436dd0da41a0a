"""Knows a model file by its content, since people name files anything."""

import re
from pathlib import Path
from typing import NamedTuple

from workers.errors import Unservable


class Format(NamedTuple):
    description: str
    opening: bytes
    """A pattern for the first bytes."""
    loader: str
    """A module in `workers.runtimes` with `load(path, threads)`."""


COMPRESSORS = {
    rb"\x78[\x01\x5e\x9c\xda]": "zlib",
    rb"\x1f\x8b": "gzip",
    rb"BZh": "bz2",
    rb"\xfd7zXZ|\x5d\x00\x00": "lzma",
}
"""joblib's."""

_PICKLES = [rb"\x80[\x02-\x05]", rb"c(copy_?reg|sklearn|xgboost)[\w.]*\n", *COMPRESSORS]

FORMATS = {
    "pickle": Format("a pickle", b"|".join(_PICKLES), "pickled"),
    "skops": Format("a skops file", rb"PK\x03\x04.{26}(\d+\.np[yz]|schema\.json)", "pickled"),
    "xgboost": Format("an XGBoost model", rb'\s*\{.{0,200}?learner("\s*:\s*)?\{', "xgboost"),
    # A fixed block of parameters, then the objective's name after its length.
    "xgboost-binary": Format(
        "an old XGBoost model", rb"(binf)?.{136}[\x05-\x30]\0{7}[a-z]+:[a-z]", "xgboost"
    ),
    "lightgbm": Format("a LightGBM model", rb"tree\r?\nversion=v", "lightgbm"),
    # A protobuf message that opens with a small ir_version, then another of ModelProto's fields.
    "onnx": Format("an ONNX model", rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "onnx"),
    "pytorch": Format(
        "a PyTorch file", rb"PK\x03\x04.{26}[^/]+/(data|archive_|version|serial)", "pytorch"
    ),
    # These are known by the file's name.
    "huggingface": Format("a Hugging Face model", rb"(?!)", "text"),
    "predictor": Format("a predictor", rb"(?!)", "predictor"),
    "pyfunc": Format("an MLflow model", rb"(?!)", "pyfunc"),
    "tensorflow": Format("a SavedModel", rb"(?!)", "tensorflow"),
}


def opening_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def recognise(path: Path) -> str | None:
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        return "tensorflow"
    opening = opening_of(path)
    matches = (name for name, known in FORMATS.items() if re.match(known.opening, opening, re.S))
    return next(matches, None)


def find_model(artifact: Path) -> tuple[Path, str]:
    """The one model file of an artifact. Among several, one named `model.*` at the top wins."""
    files = sorted(path for path in artifact.rglob("*") if path.is_file())
    models = {path: known for path in files if (known := recognise(path))}
    if others := {path: known for path, known in models.items() if known != "pytorch"}:
        models = others  # It is often the checkpoint that they were exported from.
    if not models and any(path.suffix in (".h5", ".keras") for path in files):
        raise Unservable("Keras's own files are not served: make a SavedModel with `export`.")
    if not models:
        what = f"{files[0].name} is not" if len(files) == 1 else "No file in the folder is"
        raise Unservable(
            f"{what} a model that Roost can read: it takes a pickle or joblib file, XGBoost's and "
            "LightGBM's own files, ONNX, PyTorch's export or TorchScript, a SavedModel, a Hugging "
            "Face or MLflow folder, or a folder with predictor.py."
        )
    chosen = [path for path in models if path.parent == artifact and path.stem == "model"]
    chosen = chosen or _saved_models(models, artifact) or list(models)
    if len(chosen) > 1:
        names = ", ".join(str(path.relative_to(artifact)) for path in chosen[:5])
        raise Unservable(
            f"The folder holds several models ({names}): deploy one file, or name one `model.*`."
        )
    return chosen[0], models[chosen[0]]


def _saved_models(models: dict[Path, str], artifact: Path) -> list[Path]:
    """Their assets may look like other models. Of numbered folders the highest is meant."""
    found = {path.parent: path for path, known in models.items() if known == "tensorflow"}
    if artifact in found:
        return [found[artifact]]
    if found and all(folder.parent == artifact and folder.name.isdecimal() for folder in found):
        return [found[max(found, key=lambda folder: int(folder.name))]]
    return list(found.values()) if len(found) == len(models) else []
