"""Models in Hugging Face's layout. Only `compiled.py` runs without PyTorch."""

import json
import os
from importlib import import_module
from pathlib import Path

from workers.errors import Unservable
from workers.runtimes.base import LibraryRuntime
from workers.runtimes.text import compiled


def load(
    path: Path, threads: int, task: str, trusts_code: bool, prefixes: dict[str, str]
) -> LibraryRuntime:
    os.environ |= dict.fromkeys(["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"], "1")
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}
    os.environ["HF_MODULES_CACHE"] = str(Path.cwd() / "modules")
    if (folder := path.parent / compiled.FOLDER).exists():
        return compiled.CompiledEncoder(folder, threads)
    if not trusts_code:
        _refuse_own_code(path.parent)
    import_module("torch").set_num_threads(threads)
    if task == "generate":
        from workers.runtimes.text.generation import Generator

        return Generator(path.parent, trusts_code)
    from workers.runtimes.text.encoders import Embedder, Reranker

    kind = Embedder if task == "embed" else Reranker
    return kind(path.parent, trusts_code, prefixes)


def _refuse_own_code(folder: Path) -> None:
    """Without its code, transformers would quietly run such a model as another architecture."""
    modules = json.loads(file.read_bytes()) if (file := folder / "modules.json").exists() else []
    own = [m["type"] for m in modules if not m["type"].startswith("sentence_transformers.")]
    if (config := folder / "config.json").exists():
        settings = json.loads(config.read_bytes())
        # Many a model has since been taken into transformers, which then needs none of its code.
        classes = [*settings.get("auto_map", {}).values()]
        names = (str(each).rpartition(".")[2] for each in classes)
        own += [name for name in names if not hasattr(import_module("transformers"), name)]
    if own:
        raise Unservable(
            f"The model has code of its own ({own[0][:100]}). If you trust it, deploy it with "
            "--trust-remote-code."
        )
