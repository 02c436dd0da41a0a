"""The numbered folders under a base path, on any of fsspec's file systems."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import fsspec

_NUMBER = re.compile(r"[0-9]{1,18}")
_MARKS = ("size", "mtime", "ETag", "generation")


class Folder(NamedTuple):
    uri: str

    def fingerprint(self) -> int:
        """It changes for as long as the folder is being written."""
        filesystem, path = fsspec.core.url_to_fs(unquote(self.uri))
        try:
            files = filesystem.find(path, detail=True)
        except OSError:
            return 0
        return hash(str([(name, *map(files[name].get, _MARKS)) for name in sorted(files)]))


def list_folders(base_path: str) -> dict[int, Folder]:
    """Raises OSError if the base path cannot be read."""
    filesystem, root = fsspec.core.url_to_fs(base_path)
    filesystem.invalidate_cache()
    local = "://" not in base_path.removeprefix("file://")
    return {
        int(name): Folder(Path(path).as_uri() if local else f"{base_path.rstrip('/')}/{name}")
        for path in sorted(filesystem.ls(root, detail=False))
        if _NUMBER.fullmatch(name := path.rstrip("/").rpartition("/")[2]) and filesystem.isdir(path)
    }
