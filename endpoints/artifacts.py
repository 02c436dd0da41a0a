"""Artifacts: read-only folders in the store, each named by the digest of what it holds.

Models run from a local folder. If the store is not one, each worker keeps copies in its home.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from django.conf import settings

from endpoints import staging, store
from endpoints.errors import invalid
from endpoints.names import is_model_file

SCHEMES = ("file", "gs", "hf", "s3")
MAX_FILES = 10_000
MAX_BYTES = staging.MAX_OBJECT_BYTES
EMPTY = hashlib.sha256(b"{}").hexdigest()
"""The digest of a folder with no files, as a server that is only an image has."""

_CHUNK_BYTES = 1 << 20


def _local_root() -> Path:
    return Path(settings.ARTIFACTS if store.is_local() else settings.HOME.root / "copies")


def path_of(digest: str) -> Path:
    return _local_root() / "sha256" / digest


def scratch_root() -> Path:
    """It is beside the local folders, so that a finished one joins them by one atomic rename."""
    return _local_root() / "scratch"


@contextmanager
def scratch(owner: str) -> Iterator[Path]:
    scratch_root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{owner}-", dir=scratch_root()) as folder:
        yield Path(folder)


def fetch(uri: str, folder: Path, will_edit: bool = False) -> None:
    """Copy a file, or a folder's files, into a new folder.

    The files of an upload are linked instead: a later upload replaces a name and never writes
    through it, and the import removes that name.
    """
    may_link = staging.is_upload(uri) and store.is_local() and not will_edit
    try:
        with store.opened(staging.find(uri) or unescaped(uri)) as (filesystem, root):
            if not filesystem.exists(root):
                raise invalid(f"{uri} does not exist.")
            base = PurePosixPath(root).parent if filesystem.isfile(root) else PurePosixPath(root)
            paths = [
                path
                for path in filesystem.find(root)
                if path == root or is_model_file(Path(path), Path(base))
            ]
            if not 0 < len(paths) <= MAX_FILES:
                raise invalid(
                    f"{uri} holds {len(paths):,} files; an artifact has 1 to {MAX_FILES:,}."
                )
            room = MAX_BYTES
            for path in filter(filesystem.isfile, paths):
                target = folder / PurePosixPath(path).relative_to(base)
                target.parent.mkdir(parents=True, exist_ok=True)
                if not (may_link and store.link(path, target)):
                    with filesystem.open(path, "rb") as source:
                        _copy(source, target, room)
                if (room := room - target.stat().st_size) < 0:
                    raise invalid(f"The artifact is larger than {MAX_BYTES >> 30} GB.")
    except ImportError as error:
        raise invalid(
            f"{uri} is not staged here, and reading it needs a package: {error}."
        ) from None
    except OSError as error:
        raise invalid(f"{uri} could not be copied: {error}.") from None


def unescaped(uri: str) -> str:
    return unquote(uri) if uri.startswith("file://") else uri


def _copy(source: IO[bytes], target: Path, room: int) -> None:
    """It stops once it has taken more than the room."""
    with target.open("xb") as copy:
        while copy.tell() <= room and (chunk := source.read(_CHUNK_BYTES)):
            copy.write(chunk)


def seal(folder: Path) -> str:
    """Make a scratch folder's files durable and read-only, and return its digest."""
    listing = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            listing[str(path.relative_to(folder))] = hashlib.file_digest(file, "sha256").hexdigest()
            os.fsync(file.fileno())
            is_program = os.pread(file.fileno(), 4, 0).startswith((b"#!", b"\x7fELF"))
        path.chmod(0o555 if is_program else 0o444)  # No upload keeps a file's mode.
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def publish(folder: Path, digest: str) -> None:
    """Send a sealed folder to a store that is not local. No version has it until it is whole."""
    if not store.is_local():
        with store.opened(store.url_of("sha256", digest)) as (filesystem, root):
            for file in filter(Path.is_file, folder.rglob("*")):
                filesystem.put_file(str(file), f"{root}/{file.relative_to(folder)}")


def admit(folder: Path, digest: str) -> None:
    """Move a sealed folder among the local ones, unless the same content is there already."""
    target = path_of(digest)
    target.parent.mkdir(exist_ok=True)
    try:
        folder.rename(target)
    except OSError:
        if not target.exists():
            raise
    store.sync(target.parent)


def is_at_hand(digest: str) -> bool:
    return path_of(digest).exists()


def obtain(digest: str) -> Path:
    """Its local folder, which is fetched if need be. Raises OSError if it cannot be."""
    if not is_at_hand(digest):
        with scratch("copy") as draft, store.opened(store.url_of("sha256", digest)) as (fs, root):
            (folder := draft / digest).mkdir()
            for path in fs.find(root):
                if ".." in PurePosixPath(path).relative_to(root).parts:  # A bucket allows that.
                    raise OSError(f"the artifact {digest} has a file outside its folder")
                (file := folder / PurePosixPath(path).relative_to(root)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                fs.get_file(path, str(file))
            if seal(folder) != digest:
                raise OSError(f"the artifact {digest} is missing from the store, or damaged")
            admit(folder, digest)
    return path_of(digest)


@lru_cache(maxsize=32)
def preview_of(digest: str) -> dict[str, Any]:
    """Some of a version's examples, as `instances`, and its `predictions` for them."""
    with store.opened(store.url_of("sha256", digest, ".preview.json")) as (filesystem, path):
        return dict(json.loads(filesystem.cat_file(path))) if filesystem.exists(path) else {}


def evict(digest: str) -> None:
    drop_local(digest)
    with store.opened(store.url_of("sha256", digest)) as (fs, root), suppress(FileNotFoundError):
        fs.rm(root, recursive=True)


def copies() -> list[str]:
    return [] if store.is_local() else [path.name for path in path_of("").glob("*")]


def drop_local(digest: str) -> None:
    """In one step, so that no digest ever names half of a folder."""
    if is_at_hand(digest):
        with scratch("trash") as trash:
            shutil.move(path_of(digest), trash)
