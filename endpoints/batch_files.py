"""Where a batch job's files come from and go to."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from endpoints import artifacts, staging, store
from endpoints.errors import ApiError, Code, invalid

MAX_FILES = 10_000


@contextmanager
def _file_system(uri: str) -> Iterator[tuple[Any, str]]:
    try:
        with store.opened(staging.locate(uri) or artifacts.unescaped(uri)) as found:
            yield found
    except ImportError as error:
        raise invalid(f"{uri} is not in a staging bucket, and needs a package: {error}.") from None
    except OSError as error:
        raise invalid(f"{uri} cannot be used: {error}.") from None


def gather(uris: Sequence[str]) -> list[tuple[str, str]]:
    """Each input's URL, and what to call it, from folders and wildcards too."""
    found: dict[str, str] = {}
    for uri in uris:
        with _file_system(uri) as (filesystem, root):
            paths = filesystem.find(root) if filesystem.exists(root) else filesystem.glob(root)
            paths = [p for p in paths if p == root or (_is_data(p, root) and filesystem.isfile(p))]
            if not paths:
                raise invalid(f"{uri} names no file.")
            if len(found) + len(paths) > MAX_FILES:
                raise invalid(f"A job has at most {MAX_FILES:,} input files.")
            for path in sorted(paths):
                is_local = isinstance(filesystem, LocalFileSystem)
                url = path if is_local else filesystem.unstrip_protocol(path)
                name = uri if path == root else f"{uri} ({PurePosixPath(path).name})"
                found.setdefault(url, name)
    return list(found.items())


def _is_data(path: str, root: str) -> bool:
    """Spark and the like leave `_SUCCESS` and `_temporary` beside their files, and editors more."""
    pairs = zip_longest(PurePosixPath(path).parts, PurePosixPath(root).parts, fillvalue="")
    return not any(part != named and part.startswith((".", "_")) for part, named in pairs)


def obtain(url: str, job_id: str) -> str:
    """An input as a file on this host. A remote one is copied, once for each job."""
    if "://" not in url:
        return url
    copy = artifacts.scratch_root() / f"{job_id}-{hashlib.sha256(url.encode()).hexdigest()}" / "in"
    if not copy.exists():
        with artifacts.scratch(job_id) as draft:
            try:
                with store.opened(url) as (filesystem, path):
                    filesystem.get_file(path, str(draft / "in"))
            except OSError as error:
                raise ApiError(Code.INTERNAL, f"An input cannot be fetched: {error}.") from None
            copy.parent.mkdir(exist_ok=True)
            (draft / "in").replace(copy)
    return str(copy)


def check_destination(uri: str) -> None:
    with _file_system(uri) as (filesystem, root):
        filesystem.makedirs(root, exist_ok=True)


def deliver(folder: Path, uri: str) -> None:
    """Put a folder's files at a URI. Each appears there only once it is whole."""
    with _file_system(uri) as (filesystem, root):
        filesystem.makedirs(root, exist_ok=True)
        for file in folder.iterdir():
            if isinstance(filesystem, LocalFileSystem):  # It may be on another disk.
                shutil.move(file, draft := Path(root, f".{folder.name}"))
                draft.replace(Path(root, file.name))
            else:
                filesystem.put_file(str(file), f"{root}/{file.name}")
