"""Runtimes: one for each kind of model. A library is imported only for a model that needs it."""

import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from workers.errors import Unservable, summarise
from workers.formats import FORMATS
from workers.orders import Source
from workers.runtimes.base import LibraryRuntime


def load(artifact: Path, source: Source, threads: int, predictor: str | None) -> LibraryRuntime:
    path, file_format = artifact / source.file, FORMATS[source.format]
    # Last, so that a stray file named like a library does not hide it.
    if source.format != "huggingface" or source.trusts_code:
        sys.path += dict.fromkeys(map(str, (artifact / source.code, artifact, path.parent)))
    loader = import_module(f"workers.runtimes.{file_format.loader}")
    sys.dont_write_bytecode = True  # The artifact is immutable.
    special: dict[str, Any] = {
        "predictor": {"predictor": predictor},
        "tensorflow": {"tags": source.tags},
        "xgboost": {"bare": source.bare},
        "huggingface": {
            "task": source.task,
            "trusts_code": source.trusts_code,
            "prefixes": source.image_prefixes,
        },
    }
    options = special.get(source.format, {})
    try:
        runtime: LibraryRuntime = loader.load(path, threads, **options)
    except Unservable:
        raise
    except Exception as error:
        cause = summarise(error).replace(f"{artifact}/", "")
        problem = f"looks like {file_format.description} but does not load ({cause})"
        raise Unservable(f"{path.name} {_missing_code(error) or problem}.") from error
    return runtime


def _missing_code(error: Exception) -> str | None:
    if isinstance(error, ModuleNotFoundError):
        return (
            f"needs the module {error.name}: deploy a folder that holds it, or name its package in "
            "a requirements.txt there"
        )
    if found := re.search(
        r"attribute '([\w.]+)'.*'__main__'|'__main__'.*attribute '([\w.]+)'", str(error)
    ):
        return (
            f"needs {found[1] or found[2]}, which was defined in the training script: move it to a "
            "module, import it from there, save the model again, and deploy a folder with both"
        )
    return None
