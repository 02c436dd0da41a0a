"""Fetches from the Hugging Face Hub, whose authors are strangers until the admin trusts them."""

import os
import re
import shutil
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from endpoints import artifacts
from endpoints.errors import invalid
from endpoints.names import is_model_file
from workers.errors import Unservable, summarise
from workers.formats import FORMATS
from workers.orders import Source

_REPOSITORY = re.compile(r"hf://(?!(?:datasets|spaces)/)([\w.-]+(?:/[\w.-]+)?)(?:@([\w.%-]+))?/?")
_OTHER_FORMATS = (".gguf", ".h5", ".mlmodel", ".msgpack", ".onnx", ".onnx_data", ".ot", ".tflite")
_OTHER_FOLDERS = ("coreml", "onnx", "openvino", "original", "runs")
_RUN_CODE = ("MLmodel", "predictor.py", "requirements.txt")
"""At the top of an artifact, each of these would have the import run its author's code."""


def is_on_hub(uri: str) -> bool:
    return uri.startswith("hf://")


def refuse_code(source: Source) -> None:
    if FORMATS[source.format].runs_code:
        raise Unservable(
            f"Loading {source.file} can run its author's code. If you trust it, deploy it with "
            "--trust-remote-code."
        )


def fetch(uri: str, folder: Path, trusts_code: bool) -> str:
    """Copy a repository, or a file or folder in one. Returns the URI for the version to record."""
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    if _REPOSITORY.fullmatch(uri):
        uri = _fetch_repository(uri, folder)
    else:
        artifacts.fetch(uri, folder)
    if not trusts_code:
        for file in filter(Path.is_file, (folder / name for name in _RUN_CODE)):
            file.unlink()
    return uri


def _fetch_repository(uri: str, folder: Path) -> str:
    """All of it from one commit, which the returned URI names."""
    import huggingface_hub as hub

    name, revision = _REPOSITORY.findall(uri)[0]
    try:
        info = hub.model_info(name, revision=unquote(revision) or None, files_metadata=True)
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
        files = needed(list(sizes))
        size = sum(sizes[file] for file in files)
        if len(files) > artifacts.MAX_FILES or size > artifacts.MAX_BYTES:
            raise ValueError("it is larger than an artifact may be")
        for file in files:
            hub.hf_hub_download(name, file, revision=info.sha, local_dir=folder)
    except Exception as error:  # Its client's errors have no class in common.
        raise invalid(
            f"{uri} could not be fetched ({summarise(error)}). A private model needs HF_TOKEN set "
            "on the workers."
        ) from None
    shutil.rmtree(folder / ".cache", ignore_errors=True)
    return f"hf://{name}@{info.sha}"


def needed(files: list[str]) -> list[str]:
    """A repository often has the same weights in several formats, and one is enough."""
    paths = [p for p in map(PurePosixPath, files) if is_model_file(p, PurePosixPath())]
    safe = {path.parent for path in paths if path.suffix == ".safetensors"}
    if not (safe or any(path.name.startswith("pytorch_model") for path in paths)):
        return list(map(str, paths))
    return [
        str(path)
        for path in paths
        if path.suffix not in _OTHER_FORMATS
        and path.parts[0] not in _OTHER_FOLDERS
        and not (path.name.startswith("pytorch_model") and path.parent in safe)
    ]
