"""Runtimes: one for each kind of model. A library is imported only for a model that needs it."""

from importlib import import_module
from pathlib import Path

from workers.runtimes.base import LibraryRuntime, Unservable, summarise
from workers.runtimes.formats import find_model


def load(artifact: Path, threads: int) -> LibraryRuntime:
    """Load the model in an artifact's folder with its own library."""
    path, file_format = find_model(artifact)
    try:
        runtime: LibraryRuntime = import_module(file_format.loader).load(path, threads)
    except Unservable:
        raise
    except Exception as error:
        cause = summarise(error).replace(f"{artifact}/", "")
        raise Unservable(
            f"{path.name} looks like {file_format.description} but does not load ({cause})."
        ) from error
    return runtime
