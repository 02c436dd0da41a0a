"""Finds the model in an artifact, by content: people name files anything."""

import re
from pathlib import Path
from typing import NamedTuple

from workers.runtimes.base import Unservable


class Format(NamedTuple):
    description: str
    opening: re.Pattern[bytes]
    loader: str
    """A module with `load(path, threads) -> LibraryRuntime`."""


_PICKLE_OPENINGS = [
    rb"\x80[\x02-\x05]",
    rb"c(copy_?reg|sklearn|xgboost)[\w.]*\n",  # Protocols 0 and 1
    rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x5d\x00\x00",  # joblib's compressors
]

FORMATS = [
    Format("a pickle", re.compile(b"|".join(_PICKLE_OPENINGS)), "workers.runtimes.pickled"),
    Format(
        "an XGBoost model",
        re.compile(rb'\s*\{.{0,200}?learner("\s*:\s*)?\{', re.DOTALL),
        "workers.runtimes.xgboost",
    ),
    # A protobuf message that opens with a small ir_version, then another of ModelProto's fields.
    Format(
        "an ONNX model",
        re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"),
        "workers.runtimes.onnx",
    ),
]


def recognise(path: Path) -> Format | None:
    with path.open("rb") as file:
        opening = file.read(256)
    return next((known for known in FORMATS if known.opening.match(opening)), None)


def find_model(artifact: Path) -> tuple[Path, Format]:
    """The one model file of an artifact. Among several, one named `model.*` at the top wins."""
    files = sorted(path for path in artifact.rglob("*") if path.is_file())
    models = {path: known for path in files if (known := recognise(path))}
    if not models:
        what = f"{files[0].name} is not" if len(files) == 1 else "No file in the folder is"
        raise Unservable(
            f"{what} a model that Roost can read: it takes a scikit-learn or XGBoost pickle "
            "(joblib too), XGBoost's JSON or UBJSON, or ONNX."
        )
    chosen = [path for path in models if path.parent == artifact and path.stem == "model"]
    chosen = chosen or list(models)
    if len(chosen) > 1:
        names = ", ".join(str(path.relative_to(artifact)) for path in chosen[:5])
        raise Unservable(
            f"The folder holds several models ({names}): deploy one file, or name one `model.*`."
        )
    return chosen[0], models[chosen[0]]
