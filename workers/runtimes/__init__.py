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
    """Load a model with its own library, or raise Unservable with what its owner can do."""
    path, file_format = artifact / source.file, FORMATS[source.format]
    # Libraries try optional imports, so a model of data alone could else run a module beside it.
    if file_format.runs_code or source.trusts_code:
        # Last on the path, so that a stray file named like a library does not hide it.
        sys.path += dict.fromkeys(map(str, (artifact / source.code, artifact, path.parent)))
    loader = import_module(f"workers.runtimes.{file_format.loader}")
    sys.dont_write_bytecode = True  # The artifact is immutable.
    try:
        runtime: LibraryRuntime = loader.load(path, threads, **_options(source, predictor))
    except Unservable:
        raise
    except Exception as error:
        cause = summarise(error).replace(f"{artifact}/", "")
        problem = f"looks like {file_format.description} but does not load ({cause})"
        raise Unservable(f"{path.name} {_missing_code(error) or problem}.") from error
    return runtime


def _options(source: Source, predictor: str | None) -> dict[str, Any]:
    """For the few loaders that take more than a path and a number of threads."""
    by_format: dict[str, dict[str, Any]] = {
        "predictor": {"predictor": predictor},
        "tensorflow": {"tags": source.tags},
        "xgboost": {"bare": source.bare},
        "huggingface": {
            "task": source.task,
            "trusts_code": source.trusts_code,
            "prefixes": source.image_prefixes,
        },
    }
    return by_format.get(source.format, {})


def _missing_code(error: Exception) -> str | None:
    """The remedy, if a model failed to load for want of code that was not deployed with it."""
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
