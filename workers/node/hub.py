"""Fetches a repository from the Hugging Face Hub, all of it from one commit."""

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


def refuse_code(source: Source) -> None:
    if FORMATS[source.format].runs_code:
        raise Unservable(
            f"Loading {source.file} can run its author's code. If you trust it, deploy it with "
            "--trust-remote-code."
        )


def is_repository(uri: str) -> bool:
    return bool(_REPOSITORY.fullmatch(uri))


def fetch(uri: str, folder: Path, trusts_code: bool) -> str:
    """Returns the URI with its commit."""
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    import huggingface_hub as hub

    name, revision = _REPOSITORY.findall(uri)[0]
    try:
        info = hub.model_info(name, revision=unquote(revision) or None, files_metadata=True)
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
        files = needed([name for name in sizes if trusts_code or name not in _RUN_CODE])
        if (
            len(files) > artifacts.MAX_FILES
            or sum(map(sizes.__getitem__, files)) > artifacts.MAX_BYTES
        ):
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
