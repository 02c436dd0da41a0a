"""The formats of model file that Roost serves: how to know each, and what runs it.

A file is known by its content, since people name files anything. Nothing here loads a model, so a
worker may use it in its own process.
"""

import platform
import re
import sys
from pathlib import Path
from typing import NamedTuple

from workers.errors import Unservable


class Format(NamedTuple):
    description: str
    loader: str
    """A module in `workers.runtimes` with `load(path, threads)`."""
    opening: bytes | None = None
    """A pattern for the file's first bytes. None where names show the format instead."""
    needs: tuple[str, ...] = ()
    """Requirements for the model's environment, if the file's own versions do not decide them."""
    runs_code: bool = True
    """Whether loading such a file can run its author's code."""


COMPRESSORS = {
    rb"\x78[\x01\x5e\x9c\xda]": "zlib",
    rb"\x1f\x8b": "gzip",
    rb"BZh": "bz2",
    rb"\xfd7zXZ|\x5d\x00\x00": "lzma",
}
"""How a pickle that joblib has compressed begins."""

_PICKLES = [rb"\x80[\x02-\x05]", rb"c(copy_?reg|sklearn|xgboost)[\w.]*\n", *COMPRESSORS]
_ZIP = rb"PK\x03\x04.{26}"
"""What follows is the name of the archive's first member."""

_HAS_CPU_WHEEL = sys.platform == "linux" and platform.machine() == "x86_64"
# Any release runs older SavedModels. The bound is for a private call, in `runtimes/tensorflow.py`.
TENSORFLOW = f"{'tensorflow-cpu' if _HAS_CPU_WHEEL else 'tensorflow'}>=2.16,<2.23"
TORCH = "torch==2.13.*"  # It reads older files. Its tracing exporter is due to go in a later one.
_TRANSFORMERS = (
    *(TORCH, "sentence-transformers>=6.3,<7", "transformers>=5.27,<6"),
    *("onnx", "onnxruntime", "pillow", "sentencepiece"),
)

FORMATS = {
    "pickle": Format("a pickle", "pickled", b"|".join(_PICKLES)),
    "skops": Format("a skops file", "pickled", _ZIP + rb"(\d+\.np[yz]|schema\.json)"),
    "xgboost": Format(
        "an XGBoost model", "xgboost", rb'\s*\{.{0,200}?learner("\s*:\s*)?\{', runs_code=False
    ),
    "xgboost-binary": Format(
        "an old XGBoost model",
        "xgboost",
        # A fixed block of parameters, then the objective's name after its length.
        rb"(binf)?.{136}[\x05-\x30]\0{7}[a-z]+:[a-z]",
        runs_code=False,
    ),
    "lightgbm": Format("a LightGBM model", "lightgbm", rb"tree\r?\nversion=v", runs_code=False),
    "onnx": Format(
        "an ONNX model",
        "onnx",
        # A protobuf message that opens with a small ir_version, then another field of ModelProto.
        rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",
        runs_code=False,
    ),
    "pytorch": Format(
        "a PyTorch file", "pytorch", _ZIP + rb"[^/]+/(data|archive_|version|serial)", (TORCH,)
    ),
    "tensorflow": Format("a SavedModel", "tensorflow", needs=("scikit-image", TENSORFLOW)),
    # Its runtime refuses a model's own code by itself, unless that is trusted.
    "huggingface": Format("a Hugging Face model", "text", needs=_TRANSFORMERS, runs_code=False),
    "pyfunc": Format("an MLflow model", "pyfunc"),
    "predictor": Format("a predictor", "predictor"),
}
"""By the name that a version records. The first whose opening matches a file is its format."""


def opening_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def recognise(path: Path) -> str | None:
    """The name of a file's format, if it is a model."""
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        return "tensorflow"
    opening = opening_of(path)
    for name, known in FORMATS.items():
        if known.opening and re.match(known.opening, opening, re.DOTALL):
            return name
    return None


def find_model(artifact: Path) -> tuple[Path, str]:
    """The one model file of an artifact. Among several, one named `model.*` at the top wins."""
    files = sorted(path for path in artifact.rglob("*") if path.is_file())
    models = {path: known for path in files if (known := recognise(path))}
    # Beside another model, a PyTorch file is most likely the checkpoint that it was exported from.
    models = {path: known for path, known in models.items() if known != "pytorch"} or models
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
    """The SavedModels that an artifact is meant to be, or none if it is meant to be something else.

    A SavedModel's assets may look like other models. Of numbered folders the highest is meant.
    """
    found = {path.parent: path for path, known in models.items() if known == "tensorflow"}
    if artifact in found:
        return [found[artifact]]
    if found and all(folder.parent == artifact and folder.name.isdecimal() for folder in found):
        return [found[max(found, key=lambda folder: int(folder.name))]]
    return list(found.values()) if len(found) == len(models) else []
