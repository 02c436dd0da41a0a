"""Where a batch job's files come from and go to."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from endpoints import artifacts, staging
from endpoints.errors import invalid

MAX_FILES = 10_000


@contextmanager
def _file_system(uri: str) -> Iterator[tuple[Any, str]]:
    try:
        yield fsspec.core.url_to_fs(str(staging.locate(uri) or artifacts.unescaped(uri)))
    except ImportError as error:
        raise invalid(f"{uri} is not in a staging bucket, and needs a package: {error}.") from None
    except OSError as error:
        raise invalid(f"{uri} cannot be used: {error}.") from None


def gather(uris: Sequence[str], job_id: str) -> list[tuple[str, str]]:
    """Each input's path and URI, from folders and wildcards too. A remote file is copied."""
    found: dict[str, tuple[str, str]] = {}
    for uri in uris:
        with _file_system(uri) as (filesystem, root):
            paths = filesystem.find(root) if filesystem.exists(root) else filesystem.glob(root)
            # Spark and the like leave marks such as `_SUCCESS` beside their files.
            paths = [
                p
                for p in paths
                if p == root or (PurePosixPath(p).name[0] not in "._" and filesystem.isfile(p))
            ]
            if not paths:
                raise invalid(f"{uri} names no file.")
            if len(found) + len(paths) > MAX_FILES:
                raise invalid(f"A job has at most {MAX_FILES:,} input files.")
            for path in (path for path in sorted(paths) if path not in found):
                local = path
                if not isinstance(filesystem, LocalFileSystem):
                    (folder := artifacts.scratch_root() / f"{job_id}-inputs").mkdir(
                        parents=True, exist_ok=True
                    )
                    filesystem.get_file(path, local := str(folder / str(len(found))))
                found[path] = local, uri if path == root else f"{uri} ({PurePosixPath(path).name})"
    return list(found.values())


def check_destination(uri: str) -> None:
    with _file_system(uri) as (filesystem, root):
        filesystem.makedirs(root, exist_ok=True)


def deliver(folder: Path, uri: str) -> None:
    with _file_system(uri) as (filesystem, root):
        filesystem.makedirs(root, exist_ok=True)
        for file in folder.iterdir():
            if isinstance(filesystem, LocalFileSystem):  # It may be on another disk.
                Path(shutil.move(file, Path(root, f".{folder.name}"))).replace(
                    Path(root, file.name)
                )
            else:
                filesystem.put_file(str(file), f"{root}/{file.name}")
