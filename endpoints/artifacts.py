"""The artifact store: read-only folders, each named by the digest of what it holds."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import unquote

from django.conf import settings

from endpoints import staging
from endpoints.errors import invalid
from endpoints.names import is_model_file

SCHEMES = ("file", "gs", "hf", "s3")
MAX_FILES = 10_000
MAX_BYTES = staging.MAX_OBJECT_BYTES
_CHUNK_BYTES = 1 << 20


def path_of(digest: str) -> Path:
    return Path(settings.ARTIFACTS, "sha256", digest)


def scratch_root() -> Path:
    """It is beside the store, so that a finished folder enters by one atomic rename."""
    return Path(settings.ARTIFACTS, "scratch")


@contextmanager
def scratch(owner: str) -> Iterator[Path]:
    scratch_root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{owner}-", dir=scratch_root()) as folder:
        yield Path(folder)


def fetch(uri: str, folder: Path) -> None:
    """Copy a file, or a folder's files, into a new folder."""
    import fsspec

    try:
        staged = staging.find(uri)
        filesystem, root = fsspec.core.url_to_fs(str(staged or unescaped(uri)))
        if not filesystem.exists(root):
            raise invalid(f"{uri} does not exist.")
        base = PurePosixPath(root).parent if filesystem.isfile(root) else PurePosixPath(root)
        paths = [
            path
            for path in filesystem.find(root)
            if path == root or is_model_file(Path(path), Path(base))
        ]
        if not 0 < len(paths) <= MAX_FILES:
            raise invalid(f"{uri} holds {len(paths):,} files; an artifact has 1 to {MAX_FILES:,}.")
        room = MAX_BYTES
        for path in paths:
            if filesystem.isfile(path):
                with filesystem.open(path, "rb") as source:
                    room -= _copy(source, folder / PurePosixPath(path).relative_to(base), room)
    except ImportError as error:
        raise invalid(
            f"{uri} is not staged here, and reading it needs a package: {error}."
        ) from None
    except OSError as error:
        raise invalid(f"{uri} could not be copied: {error}.") from None


def unescaped(uri: str) -> str:
    return unquote(uri) if uri.startswith("file://") else uri


def _copy(source: IO[bytes], target: Path, room: int) -> int:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("xb") as copy:
        while chunk := source.read(_CHUNK_BYTES):
            copy.write(chunk)
            if copy.tell() > room:
                raise invalid(f"The artifact is larger than {MAX_BYTES >> 30} GB.")
        return copy.tell()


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


def admit(folder: Path, digest: str) -> None:
    """Move a sealed folder into the store, unless the same content is there already."""
    target = path_of(digest)
    target.parent.mkdir(exist_ok=True)
    if not target.exists():
        folder.rename(target)
        descriptor = os.open(target.parent, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def evict(digest: str, trash: Path) -> None:
    """Take a folder out in one step, so that no digest ever names half of one."""
    if path_of(digest).exists():
        shutil.move(path_of(digest), trash)
